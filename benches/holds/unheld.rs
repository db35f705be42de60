//! What Pods lose in a SIGTERM that nothing holds. That is why `install` keeps a shutdown delay,
//! although every hold lasts that much longer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use drainward_lab::{Api, Protected, Targets, WAIT_LIMIT, losses};
use serde_json::json;

/// The last is that of `install`.
const DELAYS: [&str; 3] = ["0s", "500ms", "1s"];
const STOPS: usize = 5;
const SERVICES: &str = "/api/v1/namespaces/default/services";
/// For kube-proxy to send Pods to a member that is back.
const CATCHING_UP: Duration = Duration::from_millis(2200);

pub fn compare_delays(targets: &Targets, site: &Protected) {
    site.wait_whole();
    site.stop_kubelet(0);
    let is_over = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| keep_kube_proxy_busy(&site.members[2].api(), &is_over));
        let reports = scope.spawn(|| DELAYS.map(|delay| stop_with(site, delay)));
        let reports = reports.join();
        is_over.store(true, Relaxed);
        let [.., ours] = reports.unwrap();
        targets.none_failed("Pods, with install's delay", &ours);
    });
}

fn stop_with(site: &Protected, delay: &str) -> serde_json::Value {
    let (apiserver, flag) = (
        &site.members[0].apiserver,
        format!("--shutdown-delay-duration={delay}"),
    );
    let restart = || {
        apiserver.terminate();
        apiserver.wait_exit(WAIT_LIMIT);
        apiserver.restart(&[&flag]);
        site.wait_back(0);
        sleep(CATCHING_UP);
    };
    restart();
    let pods = site.pods(&["--rate=30"]);
    (0..STOPS).for_each(|_| restart());
    let report = pods.finish();
    println!("  {STOPS} stops with {flag}: {}", losses(&report));
    report
}

/// Where Services change often, kube-proxy writes its rules only once a second.
fn keep_kube_proxy_busy(api: &Api, is_over: &AtomicBool) {
    let ports = |port: u16| json!({"ports": [{"port": port}]});
    let service = json!({"metadata": {"name": "busy"}, "spec": ports(1)});
    api.create(SERVICES, &service);
    for port in (2..).take_while(|_| !is_over.load(Relaxed)) {
        api.patch(&format!("{SERVICES}/busy"), &json!({"spec": ports(port)}));
        sleep(Duration::from_millis(300));
    }
}

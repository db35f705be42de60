//! The cases, in the order that needs the fewest changes between them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::controller::{Controller, publish};
use crate::lab::cluster_api::{CORE, INFRASTRUCTURE};
use crate::lab::{AGENT_PORT, Targets, feed, program, run};
use crate::load::{Allowed, measure};
use crate::site::Site;
use crate::timeline::HOOK;

type Case = fn(&Site, &Targets);

pub const ALL: [(&str, Case); 14] = [
    ("by-hand", crate::by_hand::leave_to_a_person),
    ("bad-image", bad_image),
    ("shut-port", shut_port),
    ("label", label),
    ("upgrade", upgrade),
    ("rollout", rollout),
    ("rollout-with-flags", rollout_with_flags),
    ("repair", repair),
    ("unlabel", unlabel),
    ("no-drainward", no_drainward),
    ("three-to-one", three_to_one),
    ("one-replica", one_replica),
    ("delete", delete_protected),
    ("from-released", crate::released::upgrade),
];

/// The suffix of the image that an upgrade starts from. It is the same build.
const EARLIER: &str = "-earlier";
/// Long enough for a controller that hooks too soon to do so.
const PATIENCE: Duration = Duration::from_secs(30);
/// A hold lasts at least 20 s with this monitor.
const MID_HOLD_SECONDS: f64 = 10.0;

/// Three members with nothing of drainward's, and a controller that would deploy this image.
fn unprotected(site: &Site, image: impl FnOnce() -> String) -> Controller<'_> {
    site.have_replicas(3);
    let controller = Controller::start(site, &image());
    controller.unlabel();
    controller
}

fn protected<'a>(site: &'a Site, replicas: usize, suffix: &str) -> Controller<'a> {
    if site.cluster().is_none() {
        site.have_replicas(replicas);
    }
    let controller = Controller::start(site, &publish(site, suffix));
    site.have_replicas(replicas);
    controller.label();
    controller.wait_until_protected();
    controller
}

fn bad_image(site: &Site, targets: &Targets) {
    let image = "lab.local/drainward:missing";
    let controller = unprotected(site, || image.to_owned());
    expect_complaint(site, targets, &controller, image);
}

fn shut_port(site: &Site, targets: &Targets) {
    struct Shut<'a>(&'a Site);
    impl Shut<'_> {
        fn on_each(&self, script: &str) {
            for server in self.0.servers() {
                feed(nft(&server).args(["-f", "-"]), script);
            }
        }
    }
    impl Drop for Shut<'_> {
        fn drop(&mut self) {
            self.on_each("delete table inet lab_group\n");
        }
    }
    let controller = unprotected(site, || publish(site, EARLIER));
    let shut = Shut(site);
    // As a security group does it.
    shut.on_each(&format!(
        "table inet lab_group {{
            chain input {{ type filter hook input priority -400; iifname eth0 tcp dport {AGENT_PORT} drop; }}
        }}\n"
    ));
    expect_complaint(site, targets, &controller, &AGENT_PORT.to_string());
    drop(shut);
    let took = controller.wait_until_protected();
    targets.at_most(
        "protected once the port is open",
        took.as_secs_f64(),
        120.0,
        " s",
    );
}

/// Labels the Cluster, whose condition must then name a cause.
fn expect_complaint(site: &Site, targets: &Targets, controller: &Controller, cause: &str) {
    let names_it = || {
        let names =
            |it: Value| it["status"] == "False" && it["message"].to_string().contains(cause);
        site.protection().is_some_and(names)
    };
    let began = Timestamp::now();
    controller.label();
    let took = Site::wait("the condition to name the cause", names_it);
    sleep(PATIENCE);
    targets.judge(
        &format!("the condition names {cause}, after {took:.0?}"),
        names_it(),
    );
    let was_hooked = site.timeline.has_seen(began, HOOK, |hook| !hook.is_empty());
    targets.judge("no Machine is hooked", !was_hooked);
}

fn label(site: &Site, targets: &Targets) {
    let controller = unprotected(site, || publish(site, EARLIER));
    without_a_stop(site, targets, || {
        controller.label();
        let took = controller.wait_until_protected();
        targets.at_most("protected", took.as_secs_f64(), 120.0, " s");
        controller.look();
    });
}

fn upgrade(site: &Site, targets: &Targets) {
    let (earlier, image) = (protected(site, 3, EARLIER), publish(site, ""));
    without_a_stop(site, targets, || {
        drop(earlier);
        let took = Controller::start(site, &image).wait_until_protected();
        println!("  the agents were replaced in {took:.0?}");
    });
}

fn unlabel(site: &Site, targets: &Targets) {
    let controller = protected(site, 3, "");
    without_a_stop(site, targets, || {
        println!("  drainward was removed in {:.0?}", controller.unlabel());
    });
    let left = leftovers(site);
    targets.judge(&format!("nothing is left: {left:?}"), left.is_empty());
}

/// Runs `act`, which must cost nothing and stop nothing.
fn without_a_stop(site: &Site, targets: &Targets, act: impl FnOnce()) {
    let (machines, apiservers) = (site.names(), site.apiservers());
    measure(site, targets, Allowed::Nothing, act);
    targets.judge("no Machine is replaced", site.names() == machines);
    targets.judge("no apiserver restarts", site.apiservers() == apiservers);
}

/// What has drainward's name in the workload cluster, and on its servers.
fn leftovers(site: &Site) -> Vec<String> {
    const KINDS: &str = "daemonsets,pods,configmaps,secrets,serviceaccounts,roles,rolebindings,\
        clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings";
    let mut all = run(site
        .kubectl()
        .args(["get", KINDS, "--all-namespaces", "--output=name"]));
    let annotations = r#"--output=jsonpath={range .items[*]}{.metadata.annotations}{"\n"}{end}"#;
    all += &run(site.kubectl().args(["get", "nodes", annotations]));
    for server in site.servers() {
        all += &run(nft(&server).args(["list", "tables"]));
        let root = Path::new(server["status"]["process"].as_str().unwrap()).join("root");
        for folder in ["var/lib/drainward", "etc/drainward"] {
            let files = root.join(folder).read_dir().into_iter().flatten();
            all.extend(files.map(|file| format!("{}\n", file.unwrap().path().display())));
        }
    }
    let is_left = |line: &&str| line.contains("drainward") && !line.ends_with("drainward-measure");
    all.lines().filter(is_left).map(String::from).collect()
}

fn nft(server: &Value) -> Command {
    let mut command = program("nsenter");
    command.arg(format!(
        "--net={}/ns/net",
        server["status"]["process"].as_str().unwrap()
    ));
    command.arg(program("nft").get_program());
    command
}

/// With the label alone. It adds the shutdown flags, and the controller is killed in the second hold.
fn rollout(site: &Site, targets: &Targets) {
    let controller = protected(site, 3, "");
    have_flags(site, &controller, false);
    let (old, mut is_killed) = (site.names(), false);
    measure(site, targets, Allowed::BrokenWatches, || {
        set_flags(site, true);
        site.wait_until_replaced(&old, || {
            let is_due = |name: &&String| site.timeline.held_for(name) > MID_HOLD_SECONDS;
            if !is_killed && old.iter().filter(is_due).count() == 2 {
                controller.kill_and_restart();
                is_killed = true;
            }
        });
    });
    targets.judge("the controller is killed in a hold", is_killed);
    expect_releases(site, targets, &controller, &old, "Drained");
    controller.wait_until_protected();
}

/// It takes the flags away again, so that the later cases have the label alone.
fn rollout_with_flags(site: &Site, targets: &Targets) {
    let controller = protected(site, 3, "");
    have_flags(site, &controller, true);
    let old = site.names();
    measure(site, targets, Allowed::Nothing, || {
        set_flags(site, false);
        site.wait_until_replaced(&old, || {});
    });
    expect_releases(site, targets, &controller, &old, "Drained");
    controller.wait_until_protected();
}

fn set_flags(site: &Site, are_wanted: bool) {
    let flags = [
        "shutdown-delay-duration",
        "shutdown-watch-termination-grace-period",
    ];
    let flags = flags.map(|name| json!({"name": name, "value": "5s"}));
    let apiserver = are_wanted.then(|| json!({"extraArgs": flags}));
    let config = json!({"clusterConfiguration": {"apiServer": apiserver}});
    site.change_control_plane(&json!({"kubeadmConfigSpec": config}));
}

/// Rolls the Machines, unless they are as wanted already.
fn have_flags(site: &Site, controller: &Controller, are_wanted: bool) {
    let config = &site.control_plane()["spec"]["kubeadmConfigSpec"]["clusterConfiguration"];
    if config["apiServer"]["extraArgs"].is_array() != are_wanted {
        let old = site.names();
        set_flags(site, are_wanted);
        site.wait_until_replaced(&old, || {});
        controller.wait_until_protected();
    }
}

/// As `clusterctl alpha rollout restart` does it.
fn restart(site: &Site, old: &BTreeSet<String>) {
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    site.change_control_plane(&json!({"rollout": {"after": now}}));
    site.wait_until_replaced(old, || {});
}

pub fn expect_releases(
    site: &Site,
    targets: &Targets,
    controller: &Controller,
    machines: &BTreeSet<String>,
    reason: &str,
) {
    for name in machines {
        let (seconds, reasons) = (site.timeline.held_for(name), controller.releases(name));
        let text = format!("{name} is released as {reason}: {reasons:?}, after {seconds:.1} s");
        targets.judge(&text, reasons == [reason]);
    }
}

/// Nothing announces a power cut, so the losses are only printed.
fn repair(site: &Site, targets: &Targets) {
    let controller = protected(site, 3, "");
    let name = site.names().pop_first().unwrap();
    let dead = BTreeSet::from([name.clone()]);
    measure(site, targets, Allowed::Anything, || {
        let server = format!("{INFRASTRUCTURE}/labmachines/{name}");
        (site.management.api).patch(&server, &json!({"spec": {"powerCut": true}}));
        site.wait_until_replaced(&dead, || {});
    });
    expect_releases(site, targets, &controller, &dead, "NodeDead");
    targets.at_most("its hold", site.timeline.held_for(&name), 5.0, " s");
    controller.wait_until_protected();
}

fn no_drainward(site: &Site, targets: &Targets) {
    site.have_replicas(3);
    if site.protection().is_some() {
        Controller::start(site, &publish(site, "")).unlabel();
    }
    measure(site, targets, Allowed::Anything, || {
        restart(site, &site.names());
    });
}

fn three_to_one(site: &Site, targets: &Targets) {
    let controller = protected(site, 3, "");
    let old = site.names();
    measure(site, targets, Allowed::BrokenWatches, || {
        site.have_replicas(1);
    });
    expect_releases(
        site,
        targets,
        &controller,
        &(&old - &site.names()),
        "Drained",
    );
    controller.wait_until_protected();
}

fn one_replica(site: &Site, targets: &Targets) {
    let controller = protected(site, 1, "");
    let old = site.names();
    measure(site, targets, Allowed::BrokenWatches, || {
        restart(site, &old);
    });
    expect_releases(site, targets, &controller, &old, "Drained");
    controller.wait_until_protected();
}

fn delete_protected(site: &Site, targets: &Targets) {
    delete(
        site,
        targets,
        &protected(site, site.names().len().max(1), ""),
    );
}

pub fn delete(site: &Site, targets: &Targets, controller: &Controller) {
    let old = site.names();
    site.management.api.delete(&format!("{CORE}/clusters/lab"));
    let took = Site::wait("the Cluster to go", || site.cluster().is_none());
    println!("  the Cluster was deleted in {took:.0?}");
    expect_releases(site, targets, controller, &old, "ClusterDeleting");
    for name in &old {
        targets.at_most("its hold", site.timeline.held_for(name), 5.0, " s");
    }
}

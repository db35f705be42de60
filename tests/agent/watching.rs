//! The watch survives whatever happens to the API, and never flaps a member back.

use std::time::Instant;

use crate::lab::{self, API_PORT, Balancer, Lab, Monitor, program, run, wait_for, wait_until};
use crate::support::{
    SECOND, causes, keeps_failing, lone, serving, transitions, wait_marks, wait_notice,
};

#[test]
fn a_silently_dead_watch_is_noticed_and_the_kubeconfigs_apiserver_takes_over() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let (member, other) = (lab.member("cp1"), lab.member("cp2"));
        // There is no balancer yet, so it is the local apiserver that is watched.
        let agent = serving(lone(member));

        // Silence every connection that is open now but the probe's, which sends as we look.
        let sockets = member
            .host
            .run("ss", &["-tinH", "-O", "dst", "127.0.0.1:6443"]);
        let sent = |line: &str| -> u32 {
            let count = line.split("data_segs_out:").nth(1).unwrap_or("0");
            count.split(' ').next().unwrap().parse().unwrap()
        };
        let port = |line: &str| {
            line.split("127.0.0.1:")
                .nth(1)
                .unwrap()
                .split(' ')
                .next()
                .unwrap()
                .to_owned()
        };
        let before: Vec<_> = sockets
            .lines()
            .map(|line| (port(line), sent(line)))
            .collect();
        let probes = || {
            agent
                .metric("drainward_probe_duration_seconds_count")
                .unwrap()
        };
        let enough = probes() + 2.0;
        wait_until("two more probes", || probes() >= enough);
        let sockets = member
            .host
            .run("ss", &["-tinH", "-O", "dst", "127.0.0.1:6443"]);
        let quiet = sockets
            .lines()
            .filter(|line| before.contains(&(port(line), sent(line))));
        let quiet: Vec<_> = quiet.map(port).collect();
        member.host.nft(&format!(
            "table inet silence {{ chain in {{ type filter hook input priority 0; \
             tcp sport 6443 tcp dport {{ {} }} drop; }}; }}",
            quiet.join(", ")
        ));
        let silenced = Instant::now();
        lab.api.cordon("cp1");
        let seen = || (causes(&agent.status()) == ["cordon"]).then_some(());
        wait_for("the cordon", 20 * SECOND, seen);
        println!(
            "a cordon behind a dead watch took {:.1?}",
            silenced.elapsed()
        );
        assert!(
            silenced.elapsed() > 2 * SECOND,
            "the watch was not silenced"
        );

        // With no API at all, the marks stand. The peer's is reachable only through the balancer.
        member.host.nft(&format!(
            "table inet wall {{ chain out {{ type filter hook output priority 0; \
             ip daddr {} tcp dport 6443 reject with tcp reset; }}; }}",
            other.ip
        ));
        member.apiserver.kill();
        wait_notice(&agent, "node", "the marks already known stand");
        other.api().uncordon("cp1");
        keeps_failing(&agent, 2 * SECOND);
        assert_eq!(causes(&agent.status()), ["cordon"]);

        let _balancer = lab.balancer(Monitor::Readyz).start();
        agent.wait_status("no mark", |status| causes(status).is_empty());
        other.api().cordon("cp1");
        agent.wait_status("the cordon", |status| causes(status) == ["cordon"]);
    });
}

#[test]
fn a_watch_that_is_too_old_reads_again_with_no_flap() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        // After a restart, the apiserver has no history of the time before.
        member.apiserver.restart(&[]);
        // This proxy makes every watch start from a version that the apiserver has dropped.
        let pem = lab::scratch("proxy").join("proxy.pem");
        std::fs::write(&pem, member.serving_certificate(&lab.ca).combined()).unwrap();
        let proxy = Balancer::from_config(&format!(
            "defaults\n mode http\n timeout connect 5s\n timeout client 50s\n timeout server 50s
listen api
  bind :{API_PORT} ssl crt {}
  log stdout format raw local0 notice
  log-format %HU
  http-request set-log-level notice
  http-request set-header Authorization \"Bearer {}\"
  http-request set-query %[query,regsub(resourceVersion=[0-9]+,resourceVersion=1)]
  server cp1 {} check ssl verify none\n",
            pem.display(),
            member.kubelet_token(),
            member.address(API_PORT),
        ));
        let old = lab.api.request(
            "GET",
            "/api/v1/nodes?watch=true&resourceVersion=1",
            &().into(),
        );
        assert!(old.1.contains("\"code\":410"), "{old:?}");

        lab.api.cordon("cp1");
        let agent = lone(member)
            .args(&["--apiserver", "https://192.0.2.1:6443"])
            .start();
        wait_marks(&agent, &["cordon"]);
        let (before, watches) = (transitions(&agent).len(), || {
            proxy.log().matches("watch=true").count()
        });
        let enough = watches() + 4;
        // Sound watches would need 40 s for these.
        wait_for("four more watches", 20 * SECOND, || {
            (watches() >= enough).then_some(())
        });
        assert!(
            transitions(&agent)[before..]
                .iter()
                .all(|to| to != "serving")
        );
        lab.api.uncordon("cp1");
        wait_marks(&agent, &[]);
    });
}

#[test]
fn a_fresh_read_is_believed_after_etcd_is_restored() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        let backup = lab::scratch("backup").join("data");
        member.etcd.freeze();
        run(program("cp").arg("-a").arg(&member.etcd.data).arg(&backup));
        member.etcd.thaw();

        let version = || {
            let node = lab.api.get(&member.node_path());
            node["metadata"]["resourceVersion"]
                .as_str()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        for _ in 0..100 {
            lab.api.uncordon("cp1");
            lab.api.cordon("cp1");
        }
        let cordoned = version();
        agent.wait_phase("drained");

        member.apiserver.kill();
        member.etcd.kill();
        std::fs::remove_dir_all(&member.etcd.data).unwrap();
        run(program("cp").arg("-a").arg(&backup).arg(&member.etcd.data));
        member.etcd.start();
        member.apiserver.start();
        assert!(version() < cordoned);
        wait_marks(&agent, &[]);
    });
}

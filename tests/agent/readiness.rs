//! The check follows the local /readyz, without being jumpy.

use std::time::{Instant, SystemTime};

use crate::lab::{self, Ca, Key, Lab, wait_for};
use crate::support::{
    SECOND, assert_has, keeps_failing, keeps_passing, lone, passes, serving, transitions,
    wait_notice, wait_well,
};

#[test]
fn a_short_stall_removes_nobody_and_a_dead_etcd_fails_the_check_within_ten_seconds() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));

        member.etcd.freeze();
        keeps_passing(&agent, 3 * SECOND);
        member.etcd.thaw();
        wait_well(&agent);
        member.apiserver.freeze();
        keeps_passing(&agent, 3 * SECOND);
        member.apiserver.thaw();
        keeps_passing(&agent, 2 * SECOND);
        assert_eq!(transitions(&agent), ["serving"]);
        let quick = agent.metric("drainward_probe_duration_seconds_bucket{le=\"1\"}");
        assert!(
            quick < agent.metric("drainward_probe_duration_seconds_count"),
            "no probe was slow"
        );

        member.etcd.kill();
        let killed = Instant::now();
        wait_for("the check to fail", 10 * SECOND, || {
            (!passes(&agent)).then_some(())
        });
        println!(
            "a dead etcd failed the check after {:.1?}",
            killed.elapsed()
        );
        assert_eq!(agent.phase(), "unready");
        assert_eq!(agent.get("/upstream/readyz").0, 503);
        assert_eq!(agent.get("/livez").0, 200);
        wait_notice(&agent, "readiness", "etcd");
        member.etcd.start();
        agent.wait_phase("serving");
    });
}

#[test]
fn shutdown_and_a_refused_connection_fail_the_check_without_a_debounce() {
    lab::isolated(|| {
        let lab = Lab::builder()
            .apiserver_flag("--shutdown-delay-duration=60s")
            .start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        // Errors are debounced for 7 s.
        let fails_at_once = |why: &str| {
            wait_for("the check to fail", 4 * SECOND, || {
                (!passes(&agent)).then_some(())
            });
            assert_has(&agent.get("/readyz").1, &["unready", why]);
        };

        member.apiserver.terminate();
        fails_at_once("shutting-down");
        assert!(
            member.api().find(&member.node_path()).is_some(),
            "it still serves"
        );
        member.apiserver.restart(&[]);
        agent.wait_phase("serving");
        member.apiserver.kill();
        fails_at_once("refused");
    });
}

#[test]
fn an_apiserver_that_will_not_say_is_loud_and_ejects_nobody() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        let yesterday = SystemTime::now() - 86_400 * SECOND;
        let expired = lab
            .ca
            .client_with("system:node:cp1", "system:nodes", Key::Ec, yesterday);
        let notices = |agent: &lab::Agent| agent.status()["notices"].clone();

        // With anonymous auth, readiness needs no credential.
        member.rotate_kubelet_certificate(&expired);
        wait_notice(&agent, "credential", "expired");
        keeps_passing(&agent, 2 * SECOND);
        assert_eq!(notices(&agent).get("readiness"), None);

        // Without it, one that was not ready is let in after a while.
        member.apiserver.kill();
        agent.wait_phase("unready");
        member.apiserver.spawn(&["--anonymous-auth=false"]);
        wait_notice(&agent, "readiness", "401");
        keeps_failing(&agent, 2 * SECOND);
        agent.wait_phase("serving");
        assert_eq!(
            agent.metric("drainward_notice{topic=\"readiness\"}"),
            Some(1.0)
        );
        assert_eq!(
            agent.status()["pool"],
            "unproven",
            "peers must not count on it"
        );

        member.rotate_kubelet_certificate(&member.kubelet_certificate(&lab.ca, Key::Ec));
        wait_well(&agent);
        // One that was ready stays, for longer than any debounce.
        member.rotate_kubelet_certificate(&expired);
        wait_notice(&agent, "readiness", "401");
        keeps_passing(&agent, 8 * SECOND);
    });
}

#[test]
fn bootstrap_needs_no_balancer_name_node_or_credential_but_a_ca_is_obeyed() {
    lab::isolated(|| {
        let lab = Lab::builder().stopped("cp1").start();
        let member = lab.member("cp1");
        std::fs::remove_file(&member.kubeconfig).unwrap();
        let agent = member.agent().start();
        assert_eq!(agent.phase(), "starting");
        assert!(!passes(&agent));

        member.apiserver.start();
        agent.wait_phase("serving");
        wait_notice(&agent, "readiness", "not verified");
        wait_notice(&agent, "credential", "cannot read");
        wait_notice(&agent, "node", "no credential yet");

        member.write_kubeconfig("https://not-resolvable.invalid:6443", &lab.ca.cert);
        member.create_node();
        wait_well(&agent);
        drop(agent);

        let fresh = |name| member.agent().flag("--state-dir", lab::scratch(name));
        let agent = fresh("name").args(&["--apiserver-name", "another"]).start();
        wait_notice(&agent, "readiness", "not valid for name");
        keeps_failing(&agent, SECOND);
        drop(agent);
        member.write_kubeconfig("https://192.0.2.1:6443", &Ca::new("another").cert);
        let agent = fresh("ca").start();
        wait_notice(&agent, "readiness", "not trusted");
        keeps_failing(&agent, SECOND);
    });
}

#[test]
fn a_restart_between_two_probes_fails_the_check_while_the_new_apiserver_refuses_all() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        agent.freeze();
        member.apiserver.kill();
        // Its own certificate is no CA, so it knows no client, as one that is starting.
        let flags = ["--anonymous-auth=false", "--client-ca-file=apiserver.crt"];
        member.apiserver.spawn(&flags);
        member.apiserver.wait_log("Serving securely");
        agent.thaw();
        agent.wait_phase("unready");
    });
}

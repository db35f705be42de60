//! What the agent says when its apiserver goes away, on purpose or not.

use crate::lab::{self, Agent, Lab, Monitor, WAIT_LIMIT, stays};
use crate::support::{SECOND, assert_has, lone, serving, wait_notice, wait_well};

/// A busy test machine can stall the agent, which rightly warns of that.
fn warnings(agent: &Agent) -> Vec<String> {
    let is_warning = |line: &&str| line.contains("WARN") && !line.contains("did not run");
    let log = agent.log();
    log.lines().filter(is_warning).map(Into::into).collect()
}

#[test]
fn a_clean_restart_logs_no_warning_and_a_crash_logs_one() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let _balancer = lab.balancer(Monitor::Http).start();
        let agent = serving(lone(member));

        agent.cli(&["prestop"]).ok();
        member.apiserver.terminate();
        member.apiserver.wait_exit(WAIT_LIMIT);
        wait_notice(&agent, "node", "cannot watch");
        member.apiserver.start();
        wait_well(&agent);
        // For longer than the agent excuses failures after a restart.
        stays("no warning", 11 * SECOND, || warnings(&agent).is_empty());
        let events = lab.api.get("/api/v1/events?fieldSelector=source=drainward");
        assert_has(&events.to_string(), &["MemberWithdrawing"]);
        assert!(!events.to_string().contains("Warning"), "{events:#}");

        member.apiserver.kill();
        wait_notice(&agent, "readiness", "connection refused");
        wait_notice(&agent, "node", "cannot watch");
        wait_notice(&agent, "events", "cannot post");
        let (warned, status) = (warnings(&agent), agent.cli(&["status"]).ok());
        assert_eq!(warned.len(), 1, "{warned:#?}");
        assert_has(&warned[0], &["is not ready"]);
        assert_eq!(status.matches("NOTICE").count(), 1, "{status}");
        assert_has(&status, &["NOTICE readiness", "also affects: ", "node"]);
        assert_eq!(agent.status()["settings"]["min-peers"], 0);
    });
}

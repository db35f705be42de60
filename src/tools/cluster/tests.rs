use jiff::Timestamp;
use serde_json::json;

use super::judge::judge;
use super::survey::{Asked, SurveyedNode};
use super::verdict::{AgentState, Verdict};
use crate::protocol::installer::Installer;
use crate::protocol::problem::{Check, Level, Problem};

fn well(name: &str) -> SurveyedNode {
    let held = json!({"restart": true, "drain": true, "shutdown": false});
    let report =
        json!({"version": "0.2.0", "phase": "serving", "pool": "in", "held": held, "findings": []});
    SurveyedNode {
        name: name.into(),
        address: Some([192, 0, 2, 10 + name.as_bytes()[2] - b'0'].into()),
        installer: Installer::Host,
        is_cordoned: false,
        is_machine: false,
        is_heard: true,
        has_phase: true,
        report: serde_json::from_value(report).unwrap(),
        asked: Asked::Answered,
        agent_pod_runs: Some(true),
        guard_runs: Some(true),
    }
}

/// The verdict on a well member and a changed one, an hour after the epoch.
fn beside_a_well_one(change: impl FnOnce(&mut SurveyedNode)) -> Verdict {
    let mut nodes = [well("cp1"), well("cp2")];
    change(&mut nodes[1]);
    let now = Timestamp::from_second(3600).unwrap();
    judge(&nodes, now, "30m".parse().unwrap())
}

fn with_finding(finding: Problem) -> Verdict {
    beside_a_well_one(|node| node.report.as_mut().unwrap().findings = Some(vec![finding]))
}

#[test]
fn only_an_answer_or_a_running_pod_makes_a_report_believed() {
    use AgentState::{Absent, Answers, Stale, Stored};
    use Asked::{Answered, Forbidden, Unanswered};
    for (asked, has_report, pod_runs, wanted) in [
        (Answered, true, false, Answers),
        (Unanswered, true, true, Stale),
        (Unanswered, true, false, Absent),
        (Unanswered, false, true, Stale),
        (Unanswered, false, false, Absent),
        (Forbidden, true, true, Stored),
        (Forbidden, true, false, Absent),
    ] {
        let verdict = beside_a_well_one(|node| {
            node.report.take_if(|_| !has_report);
            (node.asked, node.agent_pod_runs) = (asked, Some(pod_runs));
        });
        assert_eq!(verdict.members[1].agent, wanted);
        assert_eq!(verdict.protected, matches!(wanted, Answers | Stored));
        assert_eq!(verdict.asked, asked != Forbidden);
    }
}

#[test]
fn a_missing_guard_is_a_fault_unless_the_node_is_cordoned_or_a_machine() {
    for (is_cordoned, is_machine) in [(false, false), (true, false), (false, true)] {
        let verdict = beside_a_well_one(|node| {
            node.guard_runs = Some(false);
            (node.is_cordoned, node.is_machine) = (is_cordoned, is_machine);
        });
        assert_eq!(verdict.protected, is_cordoned || is_machine);
    }
}

#[test]
fn a_dead_node_is_no_member_only_if_cluster_api_has_drained_it() {
    for (is_cordoned, is_machine) in [(true, true), (true, false), (false, true)] {
        let verdict = beside_a_well_one(|node| {
            (node.is_heard, node.asked) = (false, Asked::Unanswered);
            (node.is_cordoned, node.is_machine) = (is_cordoned, is_machine);
        });
        assert_eq!(verdict.protected, is_cordoned && is_machine);
        assert_eq!(verdict.members.len() == 1, verdict.protected);
        assert_eq!(verdict.problems.0[0].symptoms[0].nodes, ["cp2"]);
    }
}

#[test]
fn a_mark_is_a_fault_only_when_it_is_old() {
    for (since, protected) in [(1800, false), (1801, true), (9000, true)] {
        let verdict = beside_a_well_one(|node| {
            node.report.as_mut().unwrap().marked_since = Timestamp::from_second(since).ok();
        });
        assert_eq!(verdict.protected, protected, "{verdict}");
    }
}

#[test]
fn what_version_0_2_0_graded_too_mildly_is_still_a_fault() {
    assert!(!with_finding(Check::Service.warning("a", "b")).protected);
    assert!(!with_finding(Check::Hold.warning("a", "b")).protected);
    assert_eq!(
        with_finding(Check::Credential.warning("a", "b")).level,
        Level::Warning
    );
    let unsure = with_finding(Check::Balancer.unknown("a", "b")).to_string();
    assert!(!unsure.contains("is protected"), "{unsure}");
    assert!(!judge(&[], Timestamp::MIN, "1s".parse().unwrap()).protected);
}

#[test]
fn a_finding_is_left_out_only_where_a_fault_explains_it() {
    let blocked = Check::Rights.unknown("a", "b").caused_by(Check::Credential);
    for (cause, shown) in [
        (Check::Credential.fault("c", "d"), 1),
        (Check::Credential.warning("c", "d"), 2),
        (Check::Port.fault("c", "d"), 2),
    ] {
        let findings = Some(vec![cause, blocked.clone()]);
        let verdict = beside_a_well_one(|node| node.report.as_mut().unwrap().findings = findings);
        assert_eq!(verdict.problems.0.len(), shown, "{verdict}");
    }
}

#[test]
fn fixes_that_differ_in_a_number_are_both_given() {
    let closed = |port| Check::Peers.fault("a", &format!("open port {port}"));
    let findings = Some(vec![closed(6440), closed(7000)]);
    let verdict = beside_a_well_one(|node| node.report.as_mut().unwrap().findings = findings);
    assert!(verdict.to_string().contains("open port 7000"), "{verdict}");
}

/// An agent writes its phase at once, and its report a second later.
#[test]
fn an_agent_with_no_report_yet_is_given_no_version() {
    for asked in [Asked::Unanswered, Asked::Forbidden] {
        let verdict = beside_a_well_one(|node| (node.report, node.asked) = (None, asked));
        assert_eq!(verdict.members[1].version, None, "{verdict}");
        assert_eq!(verdict.problems.0.len(), 1, "{verdict}");
    }
}

#[test]
fn a_reports_text_stays_text() {
    let verdict = beside_a_well_one(|node| {
        let (report, text) = (node.report.as_mut().unwrap(), "a\x1b[2J\nb");
        let finding = json!([{"check": text, "level": text, "detail": text, "fix": text}]);
        report.findings = serde_json::from_value(finding).unwrap();
        (report.version, report.marks) = (text.into(), vec![text.into()]);
        report.marked_since = Some(Timestamp::MIN);
    });
    let text = verdict.to_string();
    assert!(!text.contains('\x1b') && !text.contains("\nb"), "{text}");
}

#[test]
fn the_fixes_for_the_charts_agent_need_no_root_and_leave_its_objects_to_helm() {
    let fix = |change: fn(&mut SurveyedNode)| {
        let mut verdict = beside_a_well_one(|node| {
            node.installer = Installer::Chart;
            change(node);
        });
        verdict.problems.0.remove(0).fix
    };
    assert!(fix(|node| node.guard_runs = Some(false)).contains("guard.members=2"));
    assert!(fix(|node| node.asked = Asked::Unanswered).contains("DaemonSet"));
    assert!(
        fix(|node| node.report.as_mut().unwrap().version = "0.1.9".into()).contains("DaemonSet")
    );
    let unprotected = fix(|node| {
        let mut finding = Check::Service.fault("Pods are unprotected", "run `drainward install`");
        Installer::Chart.fit(&mut finding);
        node.report.as_mut().unwrap().findings = Some(vec![finding]);
    });
    assert!(
        unprotected.contains("--may-leave cp1=192.0.2.11 --may-leave cp2=192.0.2.12 |"),
        "{unprotected}"
    );
}

#[test]
fn a_member_that_is_known_by_its_address_is_named() {
    let detail = "192.0.2.11:6440, 192.0.2.99:6440 cannot be reached";
    let verdict = with_finding(Check::Peers.fault(detail, "open the port"));
    let named = &verdict.problems.0[0].symptoms[0].detail;
    assert_eq!(
        named,
        "cp1 (192.0.2.11:6440), 192.0.2.99:6440 cannot be reached"
    );
}

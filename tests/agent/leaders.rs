//! A drain moves the leadership of a real controller-manager and scheduler.

use std::time::Duration;

use serde_json::json;

use crate::lab::{self, API_PORT, Lab, Member, Process, program, stays, wait_until};
use crate::support::{SECOND, assert_has, wait_all_in};

const COMPONENTS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

/// Runs what follows on a host that has the member's name.
fn named(member: &Member) -> [&str; 6] {
    let script = r#"hostname "$0" && exec "$@""#;
    ["unshare", "--uts", "sh", "-c", script, &member.name]
}

fn start(lab: &Lab, member: &Member, component: &str) -> Process {
    let mut command = member.host.command("env");
    command
        .args(named(member))
        .arg(program(component).get_program());
    // An expiry then takes longer than any wait in this test.
    command.args(["--secure-port=0", "--leader-elect-lease-duration=10m"]);
    command.args((component == COMPONENTS[0]).then_some("--controllers=replicaset"));
    command
        .arg("--kubeconfig")
        .arg(lab.admin_kubeconfig(member.address(API_PORT)));
    Process::spawn(&format!("{}-{component}", member.name), &mut command)
}

fn lead_on(lab: &Lab, member: &str) -> bool {
    COMPONENTS.iter().all(|name| {
        let lease = lab
            .api
            .find(&format!("{LEASES}/{name}"))
            .unwrap_or_default();
        let holder = lease["spec"]["holderIdentity"].as_str();
        holder.is_some_and(|holder| holder.starts_with(&format!("{member}_")))
    })
}

fn may(lab: &Lab, user: &str, right: &serde_json::Value) -> bool {
    let review = json!({"spec": {"user": user, "resourceAttributes": right}});
    let reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    lab.api.create(reviews, &review)["status"]["allowed"] == true
}

#[test]
fn a_stop_moves_the_leaders_if_the_member_has_the_right() {
    lab::isolated_for(Duration::from_mins(4), || {
        let lab = Lab::builder().members(2).start();
        let run_on = |member| COMPONENTS.map(|name| start(&lab, lab.member(member), name));
        let leaders = run_on("cp1");
        wait_until("cp1 to lead", || lead_on(&lab, "cp1"));
        let standbys = run_on("cp2");
        let agents = lab
            .members
            .iter()
            .map(|one| one.agent().through(&named(one)).start());
        let agents: Vec<_> = agents.collect();
        wait_all_in(&agents);
        for standby in &standbys {
            standby.wait_log("to acquire leader lease");
        }
        let drain = |index: usize| {
            let said = agents[index].cli(&["drain", "--wait"]).ok();
            agents[index].cli(&["resume", "--wait"]).ok();
            said
        };

        assert_has(
            &drain(0),
            &["kube-scheduler leads here", "no right to its Lease"],
        );
        assert!(leaders.iter().all(Process::is_running));

        lab.apply_service_policy();
        lab.members.iter().for_each(|one| lab.allow_leaving(one));
        let user = json!({"verb": "impersonate", "resource": "users", "name": "drainward:leaders"});
        let lease = |name| {
            json!({"verb": "patch", "group": "coordination.k8s.io", "resource": "leases",
                "namespace": "kube-system", "name": name})
        };
        wait_until("the rights to be loaded", || {
            may(&lab, "system:node:cp2", &user)
        });
        assert!(!may(&lab, "system:node:worker", &user));
        assert!(!may(&lab, "drainward:leaders", &lease("drainward-install")));

        // Neither a standby nor a bare mark is a reason to kill.
        drain(1);
        wait_all_in(&agents);
        lab.api.cordon("cp1");
        agents[0].wait_phase("handing-off");
        stays("all four run", SECOND, || {
            leaders.iter().chain(&standbys).all(Process::is_running)
        });

        agents[0].cli(&["drain", "--wait"]).ok();
        assert!(lead_on(&lab, "cp2") && !leaders.iter().any(Process::is_running));
    });
}

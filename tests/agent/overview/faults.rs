//! Each fault that `drainward cluster` must name, planted in a cluster that is otherwise well.

use std::fs;

use serde_json::{Value, json};

use super::scene::Scene;
use crate::kubelet;
use crate::lab::{self, Cli, Monitor, drainward, program, run, wait_until};
use crate::support::{assert_has, wait_all_in};

fn report(scene: &Scene, node: &str) -> Value {
    let node = scene.lab.api.get(&format!("/api/v1/nodes/{node}"));
    let text = node["metadata"]["annotations"]["drainward.io/report"].as_str();
    text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

fn as_a_plugin(scene: &Scene) {
    let folder = lab::scratch("plugins");
    let link = folder.join("kubectl-drainward");
    std::os::unix::fs::symlink(drainward().get_program(), link).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    for args in [&[][..], &["--strict"], &["cluster"]] {
        let mut command = program("kubectl");
        command.arg("drainward").args(args).env("PATH", &path);
        let said = Cli::spawn(scene.kubectl.aim(&mut command)).wait().ok();
        let version = env!("CARGO_PKG_VERSION");
        let row = format!("cp2    {version}   serving   in     restart,drain\n");
        assert_has(&said, &[&row, "The cluster is protected."]);
    }
}

fn as_a_user_who_only_reads(scene: &Scene) {
    let kubectl = &scene.kubectl;
    let token = scene.lab.api.service_account_token("default", "viewer");
    let mut config: Value =
        serde_json::from_slice(&fs::read(&kubectl.kubeconfig).unwrap()).unwrap();
    config["users"][0]["user"] = json!({"token": token});
    let file = lab::scratch("viewer").join("config");
    fs::write(&file, config.to_string()).unwrap();
    let viewer = ["--kubeconfig", file.to_str().unwrap()];
    let refused = scene.cluster(&viewer);
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, &["may not list Nodes"]);

    let role = "create clusterrole viewer --verb=get,list --resource=nodes,pods";
    kubectl.run(role).ok();
    let binding = "create clusterrolebinding viewer --clusterrole=viewer";
    (kubectl.run(&format!("{binding} --serviceaccount=default:viewer"))).ok();
    let verdict = scene.names(&viewer, 0, &[]);
    assert_eq!(verdict["asked"], false);
    assert_eq!(verdict["members"][0]["agent"], "stored");
}

/// Nobody asks, so the agent has to find it by itself. Until then it writes nothing.
fn a_lost_hook(scene: &Scene) {
    let (lab, member) = (&scene.lab, scene.lab.member("cp2"));
    let version = || lab.api.get("/api/v1/nodes/cp1")["metadata"]["resourceVersion"].take();
    let held = || scene.agents[1].metric("drainward_stop_held{stop=\"restart\"}");
    let idle = version();
    assert_eq!(held(), Some(1.0));
    kubelet::mirror(lab, member, kubelet::without_hook);
    member.apiserver.restart(&[]);
    wait_until("the agent to miss its hook", || held() == Some(0.0));
    wait_until("its report to say so", || {
        report(scene, "cp2")["held"]["restart"] == false
    });
    assert_eq!(version(), idle, "the other agent wrote with no news");

    let verdict = scene.names(&[], 1, &[("hold", "cp2", "no preStop hook")]);
    assert_has(&verdict.to_string(), &["`drainward install`", "--patches"]);
    assert_eq!(verdict["members"][1]["held"]["drain"], true);
    kubelet::mirror(lab, member, |_| {});
}

/// Each verdict is asked for at once, before the agents' own polls could have noticed.
fn a_shut_port(scene: &Scene) {
    let host = &scene.lab.member("cp2").host;
    host.nft("table inet site { chain in { type filter hook input priority 0; ip saddr 192.0.2.11 tcp dport 6440 drop; }; }");
    let shut = "FAULT    cp1: cp2 (192.0.2.12:6440) cannot be reached";
    assert_has(&scene.cluster(&[]).stdout, &[shut]);
    host.nft("delete table inet site");
    assert!(!scene.cluster(&[]).stdout.contains("6440"));
    wait_all_in(&scene.agents);
}

fn a_drained_member_whose_apiserver_is_away(scene: &Scene) {
    let (agent, apiserver) = (&scene.agents[1], &scene.lab.member("cp2").apiserver);
    agent.cli(&["drain"]).ok();
    agent.wait_status("a withdrawal", |status| status["passing"] == false);
    apiserver.kill();
    let said = agent.cli(&["doctor"]).stdout;
    assert_has(&said, &["restarting or stopped"]);
    assert!(!said.contains("FAULT"), "{said}");
    apiserver.start();
    agent.cli(&["resume", "--wait"]).ok();
}

fn members_cordoned_for_good(scene: &Scene) {
    scene.lab.api.cordon("cp2");
    scene.agents[1].wait_status("a withdrawal", |status| status["passing"] == false);
    scene.names(&[], 0, &[("withdrawn", "cp2", "marked by cordon")]);
    scene.lab.api.cordon("cp1");
    let marked = [
        ("withdrawn", "cp1", "since it cannot be spared"),
        ("withdrawn", "cp2", "with no stop, and withdrawn"),
    ];
    let before = scene.names(&["--max-withdrawn=1s"], 1, &marked);
    scene.agents[1].restart();
    let after = scene.names(&["--max-withdrawn=1s"], 1, &marked);
    let since = |verdict: &Value| verdict["members"][1]["marked_since"].clone();
    assert_eq!(since(&after), since(&before));
    scene.lab.api.uncordon("cp1");
    scene.lab.api.uncordon("cp2");
}

/// The other version is this binary with another number in it.
fn mixed_versions(scene: &Scene) {
    let (ours, theirs) = (env!("CARGO_PKG_VERSION"), "9.9.9");
    let copy = lab::scratch("later").join("drainward");
    fs::copy(drainward().get_program(), &copy).unwrap();
    let renumber = format!("s/{}/{theirs}/g", ours.replace('.', "\\."));
    run(program("sed")
        .env("LC_ALL", "C")
        .args(["-i", &renumber])
        .arg(&copy));
    scene.agents[1].kill();
    let instead = [
        "sh",
        "-c",
        "shift; exec \"$0\" \"$@\"",
        copy.to_str().unwrap(),
    ];
    let _later = scene.lab.member("cp2").agent().through(&instead).start();
    let mixed = format!("{ours} on cp1; {theirs} on cp2");
    scene.names(&[], 0, &[("versions", "", &mixed)]);
    assert_eq!(scene.cluster(&["--strict"]).code, Some(1));
}

#[test]
fn the_cluster_command_names_each_planted_fault_and_none_in_a_good_cluster() {
    lab::isolated(|| {
        let scene = Scene::start();
        let (lab, second) = (&scene.lab, scene.lab.member("cp2"));
        let balancer = lab.balancer(Monitor::Http).start();
        let unapplied = [
            ("service", "cp1 cp2", "has no Service policy"),
            ("guard", "cp1 cp2", "no guard runs"),
        ];
        let verdict = scene.names(&[], 1, &unapplied);
        assert_eq!(verdict["problems"].as_array().unwrap().len(), 1, "one fix");

        let waiting = scene.spawn(&["--wait"]);
        waiting.wait_log("not protected yet");
        scene.kubectl.apply_manifest(&["service-policy"]);
        for member in &lab.members {
            kubelet::show(lab, member, "drainward-guard");
        }
        waiting.wait().ok();
        as_a_plugin(&scene);
        as_a_user_who_only_reads(&scene);
        a_lost_hook(&scene);
        a_shut_port(&scene);
        a_drained_member_whose_apiserver_is_away(&scene);
        members_cordoned_for_good(&scene);

        scene.agents[1].freeze();
        let verdict = scene.names(&[], 1, &[("agent", "cp2", "its report is stale")]);
        assert_eq!(verdict["members"][1]["pool"], Value::Null);
        mixed_versions(&scene);

        // `kubeadm reset` removes the static Pods, and the Node may or may not be made anew.
        let absent = ("agent", "cp2", "no agent runs");
        kubelet::remove(lab, "drainward-cp2");
        scene.names(&[], 1, &[absent]);
        second.delete_node();
        second.create_node();
        scene.names(&[], 1, &[absent]);

        drop(balancer);
        let _blind = lab.balancer(Monitor::Tcp).start();
        let unchecked = ("balancer", "cp1", "no check has been seen");
        scene.names(&[], 1, &[unchecked, absent]);
    });
}

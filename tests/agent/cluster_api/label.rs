//! What the label does to a fleet, whose workload clusters are stand-ins.

use serde_json::{Value, json};

use super::scene::Scene;
use super::stage::tenants::{DAEMON_SET, NODES, Tenants};
use super::stage::{Controller, HOLD, Machine, PRE_TERMINATE, PROTECT, RELEASED};
use crate::lab::{Cli, Outcome, drainward, scratch, stays, wait_until};
use crate::support::{SECOND, assert_has};

const OLD_RIGHT: &str =
    "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings/drainward-leave:old";
const UPGRADE: &str = "drainward.io/upgrade";

/// A labelled Cluster of three.
fn labelled(scene: &Scene, tenants: &Tenants, name: &str) -> Vec<Machine> {
    let machines = (scene.management).kubeadm_cluster(name, &tenants.add(name), &NODES);
    scene.management.label(name, Some("true"));
    machines
}

fn hooked(machines: &[Machine]) -> usize {
    machines.iter().filter(|one| one.is_hooked()).count()
}

fn fleet(scene: &Scene, flags: &[&str]) -> Outcome {
    let (mut command, file) = (drainward(), scratch("user").join("config"));
    std::fs::write(&file, scene.admin.to_string()).unwrap();
    command.args(["fleet", "--namespace", &scene.management.namespace]);
    Cli::spawn(command.args(flags).env("KUBECONFIG", file)).wait()
}

/// Ends the controller, and starts one that deploys this image.
fn replace(scene: &Scene, old: &Controller, image: &str) -> Controller {
    old.terminate();
    scene.start(&[&format!("--agent-image={image}"), "--wave-size=2"])
}

pub fn a_namespace_gives_the_default_and_a_cluster_overrides_it(scene: &Scene) {
    let (management, tenants) = (&scene.management, Tenants::start(scene.lab));
    let [follows, declines, mistyped, hosted] = ["follows", "declines", "mistyped", "hosted"]
        .map(|name| management.kubeadm_cluster(name, &tenants.add(name), &NODES));
    management.label("declines", Some("false"));
    management.label("mistyped", Some("yes"));
    let kamaji = json!({"spec": {"controlPlaneRef": {"kind": "KamajiControlPlane"}}});
    management
        .api
        .patch(&management.cluster_path("hosted"), &kamaji);
    // One member has the static Pod and the user's own hook, and one Node has outlived its Machine.
    follows[0].patch_metadata(&json!({"annotations": {PRE_TERMINATE: ""}}));
    tenants.with("follows", |one| {
        one.other_agents = vec!["cp1"];
        one.add_node("old");
        let ours = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": "drainward-controller"}}});
        one.objects.insert(OLD_RIGHT.into(), ours);
    });
    let set_default = |value: Value| {
        let path = format!("/api/v1/namespaces/{}", management.namespace);
        management
            .api
            .patch(&path, &json!({"metadata": {"labels": {PROTECT: value}}}));
    };
    set_default("true".into());
    let controller = scene.start(&[]);

    let message = management.wait_reason("follows", "Protected");
    assert_has(&message, &["3 members", "not counted as members: old"]);
    assert_has(
        &management.wait_reason("mistyped", "InvalidLabel"),
        &["`yes`"],
    );
    let message = management.wait_reason("hosted", "UnsupportedControlPlane");
    assert_has(&message, &["KamajiControlPlane"]);
    assert_eq!(
        [&follows, &declines, &mistyped, &hosted].map(|all| hooked(all)),
        [3, 0, 0, 0]
    );
    assert!(management.condition("declines").is_null());
    let selected = |node| {
        tenants.with("follows", |one| {
            one.node(node)["metadata"]["labels"].is_object()
        })
    };
    assert_eq!(
        ["cp1", "cp2", "cp3", "old"].map(selected),
        [false, true, true, false]
    );
    assert_eq!(
        tenants.with("follows", |one| one.writes.len()),
        tenants.writes()
    );

    wait_until("the old member's right to go", || {
        tenants.with("follows", |one| !one.objects.contains_key(OLD_RIGHT))
    });
    let series = format!(
        "cluster_protected{{name=\"{}/follows\"}}",
        management.namespace
    );
    wait_until("the metric", || controller.metric(&series) == "1");
    assert_eq!(controller.metric("clusters{reason=\"InvalidLabel\"}"), "1");
    let shown = fleet(scene, &[]);
    assert_eq!(shown.code, Some(1));
    assert_has(
        &shown.stdout,
        &[
            "3/3",
            "NotLabelled",
            "/mistyped: The label",
            "1 of 3 labelled",
        ],
    );

    set_default(Value::Null);
    management.label("mistyped", None);
    for name in ["follows", "hosted", "mistyped"] {
        management.wait_unmanaged(name);
    }
    assert!(follows[0].is_hooked() && hooked(&follows) == 1);
    tenants.with("follows", |one| {
        assert_eq!(
            one.objects.len(),
            4,
            "only Nodes are left: {:?}",
            one.objects.keys()
        );
        assert_eq!(one.node("cp2")["metadata"]["annotations"], json!({}));
        assert!(one.node("cp1")["metadata"]["annotations"]["drainward.io/report"].is_string());
    });
    let shown: Value = serde_json::from_str(&fleet(scene, &["--json"]).ok()).unwrap();
    assert_eq!(
        [&shown["protected"], &shown["controller_runs"]],
        [true, true]
    );
}

pub fn the_condition_names_the_cause_and_no_machine_is_hooked_meanwhile(scene: &Scene) {
    let (management, tenants) = (&scene.management, Tenants::start(scene.lab));
    let [pull, refused, shut] =
        ["pull", "refused", "shut"].map(|name| labelled(scene, &tenants, name));
    let (_port, nowhere) = scene.silent_cluster();
    management.kubeadm_cluster("dark", &nowhere, &NODES);
    management.label("dark", Some("true"));
    management.create(&json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1",
        "kind": "OpenStackCluster",
        "metadata": {"namespace": management.namespace, "name": "cloud"},
        "spec": {"apiServerLoadBalancer": {"provider": "ovn"}, "managedSecurityGroups": {}},
    }));
    let cloud =
        json!({"spec": {"infrastructureRef": {"kind": "OpenStackCluster", "name": "cloud"}}});
    management
        .api
        .patch(&management.cluster_path("shut"), &cloud);
    management.create(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": "drainward-system", "name": "login"},
        "stringData": {".dockerconfigjson": "{}", "other": "hush"},
    }));
    tenants.with("pull", |one| one.missing_image = Some("mirror.example/d:1"));
    tenants.with("refused", |one| one.refusal = Some("violates PodSecurity"));
    let finding =
        json!({"check": "peers", "level": "fault", "cause": "port", "detail": "", "fix": ""});
    tenants.with("shut", |one| one.findings = vec![finding]);
    let _controller = scene.start(&[
        "--agent-image=origin.example/drainward:1",
        "--agent-mirror=mirror.example/d",
        "--agent-pull-secret=login",
    ]);

    for (name, reason, words) in [
        (
            "pull",
            "ImagePullFailed",
            ["mirror.example/d:1", "ErrImagePull"],
        ),
        ("refused", "PodRefused", ["Exempt", "violates PodSecurity"]),
        (
            "shut",
            "PeersUnreachable",
            ["OpenStackCluster cloud", "portRangeMin: 6440"],
        ),
        ("dark", "Unreachable", ["kubeconfig", "no answer in time"]),
    ] {
        assert_has(&management.wait_reason(name, reason), &words);
    }
    assert_eq!(management.condition("dark")["status"], "Unknown");
    tenants.with("shut", |one| {
        assert_eq!(
            one.pod_spec()["containers"][0]["args"],
            json!(["run", "--gate", "--passthrough"])
        );
        let name = one.pod_spec()["imagePullSecrets"][0]["name"]
            .as_str()
            .unwrap();
        let copy = &one.objects[&format!("/api/v1/namespaces/kube-system/secrets/{name}")];
        assert_eq!(copy["data"], json!({".dockerconfigjson": "e30="}));
    });
    let before = management.condition("pull");
    stays("no hook, and no write for a new error", 6 * SECOND, || {
        hooked(&pull) + hooked(&refused) + hooked(&shut) == 0
            && management.condition("pull") == before
    });

    tenants.with("pull", |one| one.missing_image = None);
    tenants.with("refused", |one| one.refusal = None);
    tenants.with("shut", |one| one.findings.clear());
    for name in ["pull", "refused", "shut"] {
        management.wait_reason(name, "Protected");
    }
    assert_eq!(hooked(&pull) + hooked(&refused) + hooked(&shut), 9);
    // A hook with no agent behind it would delay a deletion for nothing.
    tenants.with("refused", |one| one.refusal = Some("a new policy"));
    management.wait_reason("refused", "PodRefused");
    assert_eq!(hooked(&refused), 0);
}

pub fn with_hooks_only_nothing_is_deployed(scene: &Scene) {
    let (management, tenants) = (&scene.management, Tenants::start(scene.lab));
    let machines = labelled(scene, &tenants, "flux");
    tenants.with("flux", |one| one.other_agents = vec!["cp1", "cp2"]);
    let _controller = scene.start(&["--hooks-only"]);
    wait_until("the two agents' hooks", || hooked(&machines) == 2);
    assert_has(
        &management.wait_reason("flux", "AgentDown"),
        &["cp3: ", "--hooks-only"],
    );
    tenants.with("flux", |one| one.other_agents.push("cp3"));
    management.wait_reason("flux", "Protected");
    assert_eq!(hooked(&machines), 3);
    management.label("flux", None);
    management.wait_unmanaged("flux");
    assert_eq!(hooked(&machines), 0);
    let mut writes = tenants.with("flux", |one| one.writes.clone());
    writes.retain(|write| !write.starts_with("PATCH /api/v1/nodes/"));
    assert_eq!(writes, [""; 0]);
    assert!(tenants.with("flux", |one| {
        one.node("cp1")["metadata"]["labels"].is_null()
    }));
}

/// `clusterctl move` pauses the Cluster, copies the objects without their status, deletes the
/// originals, and unpauses the copy. Each namespace here is a management cluster.
pub fn a_moved_cluster_is_adopted_as_it_is(source: &Scene) {
    let target = &Scene::new(source.lab, "move-target");
    let tenants = Tenants::start(source.lab);
    let kubeconfig = tenants.add("moving");
    let old = source
        .management
        .kubeadm_cluster("moving", &kubeconfig, &NODES);
    source.management.label("moving", Some("true"));
    let _controllers = [source.start(&[]), target.start(&[])];
    source.management.wait_reason("moving", "Protected");
    wait_until("the last right", || {
        tenants.with("moving", |one| one.has_every_right())
    });
    let pause = |scene: &Scene, paused: bool| {
        let path = scene.management.cluster_path("moving");
        scene
            .management
            .api
            .patch(&path, &json!({"spec": {"paused": paused}}));
    };
    pause(source, true);
    let new = target
        .management
        .kubeadm_cluster("moving", &kubeconfig, &NODES);
    pause(target, true);
    target.management.label("moving", Some("true"));
    let writes = tenants.writes();
    for (old, new) in old.iter().zip(&new) {
        new.set_status(&json!({"nodeRef": null}));
        new.patch_metadata(&json!({"annotations": old.annotations()}));
        old.patch_metadata(&json!({"finalizers": null}));
        old.delete();
    }
    let original = source.management.cluster_path("moving");
    (source.management.api).patch(&original, &json!({"metadata": {"finalizers": null}}));
    source.management.api.delete(&original);

    // Cluster API fills in the Machines' status one by one.
    new[0].clone().on("cp1");
    pause(target, false);
    target.management.wait_reason("moving", "Starting");
    for (machine, node) in new.iter().zip(NODES) {
        machine.clone().on(node);
    }
    target.management.wait_reason("moving", "Protected");
    assert_eq!((hooked(&new), tenants.writes()), (3, writes));
    target.management.label("moving", None);
    target.management.wait_unmanaged("moving");
    assert_eq!(
        (
            hooked(&new),
            tenants.with("moving", |one| one.objects.len())
        ),
        (0, 3)
    );
}

pub fn upgrades_go_in_waves_and_stop_at_a_cluster_that_gets_worse(scene: &Scene) {
    let (management, tenants) = (&scene.management, Tenants::start(scene.lab));
    let names = ["a", "b", "c", "d"];
    for name in names {
        labelled(scene, &tenants, name);
        tenants.with(name, |one| one.is_slow = true);
    }
    let with_image = |image: &str| {
        let has = |name: &&str| tenants.with(name, |one| one.image().as_deref() == Some(image));
        names.into_iter().filter(has).collect::<Vec<_>>()
    };
    let is_upgrading = |name: &str| {
        let cluster = management.api.get(&management.cluster_path(name));
        cluster["metadata"]["annotations"][UPGRADE].is_string()
    };
    let controller = scene.start(&["--agent-image=d:1"]);
    for name in names {
        management.wait_reason(name, "Protected");
    }

    let controller = replace(scene, &controller, "d:2");
    wait_until("the first wave", || with_image("d:2").len() == 2);
    let [good, bad] = with_image("d:2").try_into().unwrap();
    tenants.with(bad, |one| one.missing_image = Some("d:2"));
    management.wait_reason(bad, "ImagePullFailed");
    tenants.with(good, |one| one.is_slow = false);
    wait_until("the good one to finish", || !is_upgrading(good));
    // There is room in the wave now, and a new leader knows only what the objects say.
    let controller = replace(scene, &controller, "d:2");
    wait_until("the metric", || {
        controller.metric("worsened_clusters") == "1"
    });
    stays("the rest wait", 6 * SECOND, || with_image("d:2").len() == 2);
    assert_has(&fleet(scene, &[]).stdout, &[&format!("/{bad} got worse")]);

    for name in names {
        tenants.with(name, |one| one.is_slow = false);
    }
    let _controller = replace(scene, &controller, "d:3");
    wait_until("every upgrade", || {
        with_image("d:3") == names && !names.into_iter().any(is_upgrading)
    });
}

pub fn no_agent_is_replaced_or_removed_while_a_machine_is_deleted(scene: &Scene) {
    let (management, tenants) = (&scene.management, Tenants::start(scene.lab));
    let machines = labelled(scene, &tenants, "busy");
    tenants.with("busy", |one| one.is_slow = true);
    let image = || tenants.with("busy", |one| one.image());
    let strategy = || {
        tenants.with("busy", |one| {
            one.objects[DAEMON_SET]["spec"]["updateStrategy"]["type"].clone()
        })
    };
    let finish = |machine: &Machine| machine.patch_metadata(&json!({"finalizers": null}));
    let controller = scene.start(&["--agent-image=d:1"]);
    management.wait_reason("busy", "Protected");

    machines[0].delete_up_to_the_hook();
    let _controller = replace(scene, &controller, "d:2");
    stays("the upgrade waits", 5 * SECOND, || {
        image().unwrap() == "d:1"
    });
    finish(&machines[0]);
    wait_until("the upgrade", || image().unwrap() == "d:2");
    assert_eq!(strategy(), "RollingUpdate");
    machines[1].delete_up_to_the_hook();
    wait_until("the upgrade to pause", || strategy() == "OnDelete");

    management.label("busy", None);
    assert_has(&management.wait_reason("busy", "Removing"), &["busy-cp2"]);
    assert!(machines[1].is_hooked() && !machines[2].is_hooked());
    wait_until("the hold to end", || {
        tenants.with("busy", |one| {
            let annotations = &mut one.node("cp2")["metadata"]["annotations"];
            annotations[RELEASED] = annotations[HOLD].clone();
        });
        !machines[1].is_hooked()
    });
    stays("the agents stay", 3 * SECOND, || image().is_some());
    finish(&machines[1]);
    management.wait_unmanaged("busy");
    assert_eq!(image(), None);
}

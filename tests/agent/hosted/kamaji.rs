//! The Kamaji recipe's commands, on a real apiserver. Kamaji's controllers are not run.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::kubectl::{Kubectl, object_in};
use crate::lab::{self, Cli, Lab, Outcome, block, feed, program, wait_until};
use crate::support::assert_has;

const PAGE: &str = "docs/hosted.md";
const HELPERS: [&str; 2] = ["kine", "konnectivity-server"];

/// An object of deploy/kamaji.yaml, or what deploy/kamaji.jq gives a tenant that has no settings.
pub fn recipe(kind: &str) -> Value {
    if kind != "TenantControlPlane" {
        return object_in(include_str!("../../../deploy/kamaji.yaml"), kind);
    }
    let tenant = json!({"kind": kind, "metadata": {"name": "tenant-a"}});
    patch_for(&tenant, &deployment(lab::API_PORT, &[]))
}

fn patch_for(tenant: &Value, deployment: &Value) -> Value {
    let image = concat!("localhost/drainward:", env!("CARGO_PKG_VERSION"));
    let mut jq = program("jq");
    jq.args(["--arg", "image", image, "-f", "deploy/kamaji.jq"]);
    let input = json!({"items": [tenant, deployment]}).to_string();
    serde_json::from_str(&feed(jq.current_dir(env!("CARGO_MANIFEST_DIR")), &input)).unwrap()
}

/// The parts of Kamaji's Deployment that the recipe reads or patches.
fn deployment(port: u16, helpers: &[&str]) -> Value {
    let names = ["kube-apiserver"].iter().chain(helpers);
    let mut containers: Vec<_> = names.map(|name| container(name)).collect();
    containers[0]["readinessProbe"] = json!({"httpGet": {"port": port}});
    let labels = json!({"kamaji.clastix.io/name": "tenant-a"});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "tenant-a", "namespace": "tenant-a"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
        },
    })
}

fn container(name: &str) -> Value {
    json!({"name": name, "image": name})
}

fn shell(kubectl: &Kubectl, script: &str) -> Outcome {
    let mut bash = program("bash");
    Cli::spawn(kubectl.aim(bash.args(["-e", "-o", "pipefail", "-c", script]))).wait()
}

fn get(kubectl: &Kubectl, kind: &str) -> Value {
    let line = format!("-n tenant-a get {kind} tenant-a -o json");
    serde_json::from_str(&kubectl.run(&line).ok()).unwrap()
}

/// Applies a tenant, with a Deployment that has kine and Konnectivity and serves on port 7443.
fn start_tenant(kubectl: &Kubectl, tenant: &Value) {
    kubectl.run("create namespace tenant-a").ok();
    wait_until("the kind to be served", || {
        let kind = tenant["kind"].as_str().unwrap();
        kubectl.run(&format!("get {kind}")).success()
    });
    kubectl.with_file("apply -f", tenant).ok();
    let deployment = deployment(7443, &HELPERS);
    kubectl.with_file("create -f", &deployment).ok();
}

/// Runs the page's first two steps. `lists` are the JSON pointers of the tenant's containers, init
/// containers, volumes, mounts and flags. Each must gain our entries, and nothing else may change.
fn assert_only_adds(kubectl: &Kubectl, kind: &str, lists: [String; 5]) {
    let step = block(PAGE, "kamaji.jq").replace("=tenantcontrolplane/", &format!("={kind}/"));
    let before = get(kubectl, kind);
    let too_early = shell(kubectl, &step);
    assert_eq!(get(kubectl, kind)["spec"], before["spec"]);
    assert_has(&too_early.stderr, &["for kine and konnectivity-server"]);

    shell(kubectl, &block(PAGE, "file deploy/kamaji-kine.yaml")).ok();
    let patched = shell(kubectl, &step);
    // The apiserver warns of each field that the schema lacks.
    assert!(!patched.stderr.contains("unknown field"), "{patched:?}");
    patched.ok();
    let after = get(kubectl, kind);
    shell(kubectl, &step).ok();
    assert_eq!(get(kubectl, kind), after, "a second run changed it");

    let mut rest = after;
    let [containers, init, volumes, mounts, flags] = lists.map(|path| {
        let own = before.pointer(&path).unwrap().as_array().unwrap().len();
        let list = rest.pointer_mut(&path).unwrap().as_array_mut().unwrap();
        Value::from(list.split_off(own))
    });
    assert_eq!(rest["spec"], before["spec"]);
    // `kubectl apply` would delete whatever was added to its annotation.
    let annotations = |object: &Value| object["metadata"]["annotations"].clone();
    assert_eq!(annotations(&rest), annotations(&before));
    assert_has(&containers.to_string(), &["https://127.0.0.1:7443"]);
    assert_eq!(init[0]["name"], "drainward-copy");
    assert_eq!(volumes[1]["secret"]["secretName"], "tenant-a-ca");
    assert_eq!(mounts[0]["mountPath"], "/opt/drainward");
    // The tenant has its own value for the other flag.
    assert_eq!(flags, json!(["--shutdown-delay-duration=15s"]));
}

fn own_flags() -> Value {
    json!(["--v=2", "--shutdown-watch-termination-grace-period=3s"])
}

#[test]
#[ignore = "needs Kamaji's CRD: set DRAINWARD_TEST_CRDS, and pass --include-ignored"]
fn a_live_tenant_keeps_all_its_settings_under_the_published_schema() {
    let folder = std::env::var_os("DRAINWARD_TEST_CRDS").expect("DRAINWARD_TEST_CRDS is not set");
    lab::isolated(|| {
        let lab = Lab::start();
        let kubectl = Kubectl::of(&lab);
        let schema = PathBuf::from(folder).join("kamaji-tenantcontrolplanes.yaml");
        kubectl.run(&format!("create -f {}", schema.display())).ok();
        let mut tenant = json!({
            "apiVersion": "kamaji.clastix.io/v1alpha1", "kind": "TenantControlPlane",
            "metadata": {"name": "tenant-a", "namespace": "tenant-a"},
            "spec": {
                "kubernetes": {"version": "v1.33.1", "kubelet": {}},
                "networkProfile": {"port": 7443},
                "addons": {"konnectivity": {}},
                "controlPlane": {
                    "service": {"serviceType": "NodePort"},
                    "deployment": {
                        "replicas": 5,
                        "serviceAccountName": "own",
                        "extraArgs": {"apiServer": own_flags(), "scheduler": ["--v=3"]},
                        "additionalContainers": [container("audit")],
                        "additionalInitContainers": [container("setup")],
                        "additionalVolumes": [{"name": "logs", "emptyDir": {}}],
                        "additionalVolumeMounts": {"apiServer": [{"name": "logs", "mountPath": "/logs"}]},
                    },
                },
            },
        });
        start_tenant(&kubectl, &tenant);
        let lists = [
            "additionalContainers",
            "additionalInitContainers",
            "additionalVolumes",
            "additionalVolumeMounts/apiServer",
            "extraArgs/apiServer",
        ];
        let lists = lists.map(|list| format!("/spec/controlPlane/deployment/{list}"));
        assert_only_adds(&kubectl, "tenantcontrolplane", lists);

        // Kamaji has no such field, which is why the hook is a patch of the Deployment.
        tenant["spec"]["controlPlane"]["deployment"]["terminationGracePeriodSeconds"] = 60.into();
        let refused = kubectl.with_file("create --validate=strict -f", &tenant);
        assert_has(
            &refused.stderr,
            &["unknown field", "terminationGracePeriodSeconds"],
        );

        let owner =
            json!({"apiVersion": "a/v1", "kind": "KamajiControlPlane", "name": "a", "uid": "a"});
        let adoption = json!({"metadata": {"ownerReferences": [owner]}});
        let patch = "-n tenant-a patch tenantcontrolplane tenant-a --type merge --patch-file";
        kubectl.with_file(patch, &adoption).ok();
        let refused = shell(&kubectl, &block(PAGE, "kamaji.jq"));
        assert_has(&refused.stderr, &["patch this tenant's KamajiControlPlane"]);
    });
}

/// The kind has no schema, unless `DRAINWARD_TEST_CRDS` has the provider's CRD.
#[test]
fn a_kamaji_control_plane_keeps_all_its_settings() {
    lab::isolated(|| {
        let lab = Lab::start();
        let kubectl = Kubectl::of(&lab);
        let group = "controlplane.cluster.x-k8s.io";
        let published = std::env::var_os("DRAINWARD_TEST_CRDS")
            .map(|folder| Path::new(&folder).join("kamaji-controlplanes.yaml"));
        if let Some(schema) = published.filter(|file| file.exists()) {
            kubectl.run(&format!("create -f {}", schema.display())).ok();
        } else {
            let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            let definition = json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("kamajicontrolplanes.{group}")},
                "spec": {
                    "group": group, "scope": "Namespaced",
                    "names": {"kind": "KamajiControlPlane", "plural": "kamajicontrolplanes"},
                    "versions": [{"name": "v1alpha2", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
                },
            });
            kubectl.with_file("create -f", &definition).ok();
        }
        let tenant = json!({
            "apiVersion": format!("{group}/v1alpha2"), "kind": "KamajiControlPlane",
            "metadata": {"name": "tenant-a", "namespace": "tenant-a"},
            "spec": {
                "version": "v1.33.1", "replicas": 5, "network": {"serviceType": "NodePort"},
                "apiServer": {
                    "extraArgs": own_flags(),
                    "extraVolumeMounts": [{"name": "logs", "mountPath": "/logs"}],
                },
                "deployment": {
                    "serviceAccountName": "own",
                    "extraContainers": [container("audit")],
                    "extraInitContainers": [container("setup")],
                    "extraVolumes": [{"name": "logs", "emptyDir": {}}],
                },
            },
        });
        start_tenant(&kubectl, &tenant);
        let lists = [
            "deployment/extraContainers",
            "deployment/extraInitContainers",
            "deployment/extraVolumes",
            "apiServer/extraVolumeMounts",
            "apiServer/extraArgs",
        ];
        let lists = lists.map(|list| format!("/spec/{list}"));
        assert_only_adds(&kubectl, "kamajicontrolplane", lists);
    });
}

#[test]
fn no_rollout_has_the_hook_with_helpers_that_exit_before_the_apiserver() {
    lab::isolated(|| {
        let lab = Lab::start();
        let kubectl = Kubectl::of(&lab);
        kubectl.run("create namespace tenant-a").ok();
        let created = deployment(lab::API_PORT, &HELPERS);
        kubectl.with_file("create -f", &created).ok();
        shell(&kubectl, &block(PAGE, "file deploy/kamaji-kine.yaml")).ok();

        let mut rolled_out = Vec::new();
        for line in block(PAGE, "kamaji-prestop.yaml").lines() {
            shell(&kubectl, line).ok();
            let mut spec = get(&kubectl, "deployment")["spec"].take();
            if spec["paused"] != true {
                rolled_out.push(spec["template"]["spec"].take());
            }
        }
        let [pod] = &rolled_out[..] else {
            panic!("{} rollouts", rolled_out.len());
        };
        assert_eq!(pod["terminationGracePeriodSeconds"], 75);
        // The order matters: Kamaji drops any container that comes before the apiserver.
        let hook = |index: usize| &pod["containers"][index]["lifecycle"]["preStop"];
        assert_eq!(hook(0)["exec"]["command"][1], "prestop");
        assert_eq!(hook(1)["sleep"]["seconds"], 72);
        assert_eq!(hook(2)["sleep"]["seconds"], 72);
    });
}

/// That is how a tenant overrides kine's image. Kamaji then undoes a patch of the Deployment.
#[test]
fn a_kine_that_the_tenant_lists_gets_its_sleep_in_that_list() {
    let fields = json!({"additionalContainers": [container("kine")]});
    let tenant =
        json!({"kind": "TenantControlPlane", "spec": {"controlPlane": {"deployment": fields}}});
    let patch = patch_for(&tenant, &deployment(lab::API_PORT, &["kine"]));
    let mut kine = container("kine");
    kine["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 27}}});
    let fields = &patch["spec"]["controlPlane"]["deployment"];
    assert_eq!(fields["additionalContainers"][0], kine);
}

/// The Pod is made here as Kamaji's source makes it, with the fields that every version has.
#[test]
fn the_apiservers_helpers_outlast_it_and_get_no_management_token() {
    lab::isolated(|| {
        let lab = Lab::start();
        let kubectl = Kubectl::of(&lab);
        kubectl.run("create namespace tenant-a").ok();
        kubectl
            .with_file("create -f", &recipe("ServiceAccount"))
            .ok();
        let fields = recipe("TenantControlPlane")["spec"]["controlPlane"]["deployment"].take();
        let containers = ["kube-apiserver", "kine", "konnectivity-server"];
        let containers = containers.map(|name| json!({"name": name, "image": name}));
        let pod =
            json!({"serviceAccountName": fields["serviceAccountName"], "containers": containers});
        let metadata = json!({"name": "tenant-a", "namespace": "tenant-a"});
        let mut deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
            "spec": {"template": {"spec": pod}},
        });
        for helper in ["kine", "konnectivity"] {
            let patch =
                format!("patch --local -o json --patch-file deploy/kamaji-{helper}.yaml -f");
            deployment =
                serde_json::from_str(&kubectl.with_file(&patch, &deployment).ok()).unwrap();
        }
        let pod = json!({"metadata": metadata, "spec": deployment["spec"]["template"]["spec"]});
        let pods = "/api/v1/namespaces/tenant-a/pods?fieldValidation=Strict";
        let pod = lab.api.create(pods, &pod)["spec"].take();

        let flags = fields["extraArgs"]["apiServer"].as_array().unwrap().iter();
        let seconds = |flag: &Value| {
            let (_, time) = flag.as_str().unwrap().split_once('=').unwrap();
            time.trim_end_matches('s').parse::<u64>().unwrap()
        };
        let shutdown: u64 = flags.map(seconds).sum();
        let containers = pod["containers"].as_array().unwrap();
        assert_eq!(containers.len(), 3);
        for container in containers {
            assert_eq!(container["volumeMounts"], Value::Null, "it has a token");
            let sleep = container["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64();
            assert_eq!(
                sleep > Some(shutdown),
                container["name"] != "kube-apiserver"
            );
        }
    });
}

#[test]
fn the_recipe_mounts_no_key() {
    let control_plane = recipe("TenantControlPlane");
    let deployment = &control_plane["spec"]["controlPlane"]["deployment"];
    let list = |value: &Value| value.as_array().unwrap().clone();
    let volumes = list(&deployment["additionalVolumes"]);
    let containers = ["additionalContainers", "additionalInitContainers"];
    let containers = containers.iter().flat_map(|key| list(&deployment[key]));
    let mut keys = Vec::new();
    for mount in containers.flat_map(|container| list(&container["volumeMounts"])) {
        let volume = volumes
            .iter()
            .find(|volume| volume["name"] == mount["name"]);
        let volume = volume.expect("Kamaji's own volumes hold keys");
        assert!(!volume["projected"].to_string().contains("secret"));
        if volume["secret"].is_object() {
            keys.extend(
                list(&volume["secret"]["items"])
                    .iter()
                    .map(|item| item["key"].clone()),
            );
        }
    }
    assert_eq!(keys, ["ca.crt"]);
}

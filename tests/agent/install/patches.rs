//! What the real kubeadm makes of our patch among those of others.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{self, Host, drainward, run, scratch};

/// The apiserver's Pod, with these patches and a long shutdown delay.
fn made_by_kubeadm(host: &Host, patches: &[(&str, &str)]) -> Value {
    let (folder, output) = (scratch("patches"), scratch("kubeadm"));
    for (name, text) in patches {
        fs::write(folder.join(name), text).unwrap();
    }
    let mut kubeadm = host.command("kubeadm");
    let version = run(lab::program("kubeadm").args(["version", "-o", "short"]));
    kubeadm.args(["init", "phase", "control-plane", "apiserver", "--dry-run"]);
    let api = "kubeadm.k8s.io/v1beta4";
    let init = json!({
        "apiVersion": api, "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": host.v4},
        "patches": {"directory": folder},
    });
    let cluster = json!({
        "apiVersion": api, "kind": "ClusterConfiguration",
        "kubernetesVersion": version.trim(),
        "apiServer": {"extraArgs": [{"name": "shutdown-delay-duration", "value": "70s"}]},
    });
    let config = scratch("config").join("kubeadm.yaml");
    fs::write(&config, format!("---\n{init}\n---\n{cluster}\n")).unwrap();
    kubeadm.arg("--config").arg(config);
    run(kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", &output));
    let found = run(lab::program("find")
        .arg(output)
        .args(["-name", "kube-apiserver.yaml"]));
    serde_saphyr::from_str(&fs::read_to_string(found.trim()).unwrap()).unwrap()
}

fn apiserver(pod: &Value) -> &Value {
    let mut containers = pod["spec"]["containers"].as_array().unwrap().iter();
    containers
        .find(|one| one["name"] == "kube-apiserver")
        .unwrap()
}

#[test]
fn our_patch_and_the_operators_both_apply_whatever_its_name() {
    lab::isolated(|| {
        let host = Host::add(11);
        let ours = run(drainward().args(["manifest", "kubeadm-patch", "--json"]));
        let name = ours
            .split([' ', ','])
            .find(|word| word.ends_with("+json.yaml"))
            .unwrap();
        let strategic = run(drainward().args(["manifest", "kubeadm-patch"]));
        let strategic: Value = serde_saphyr::from_str(&strategic).unwrap();
        let theirs = json!({"spec": {"terminationGracePeriodSeconds": 600, "containers": [
            {"name": "helper", "image": "a"},
            {"name": "kube-apiserver", "args": ["--v=4"], "lifecycle": {"postStart": {"sleep": {"seconds": 1}}}},
        ]}});
        for suffix in ["", "+strategic", "0+strategic", "-a+strategic", "z"] {
            let other = format!("kube-apiserver{suffix}.yaml");
            let pod = made_by_kubeadm(&host, &[(name, &ours), (&other, &theirs.to_string())]);
            let (made, wanted) = (apiserver(&pod), apiserver(&strategic));
            assert_eq!(made["args"], json!(["--v=4"]), "{other}");
            assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 600);
            assert!(made["lifecycle"]["postStart"].is_object());

            // Both forms of our patch add the same.
            let ends_with = |made: &Value, ours: &Value| {
                made.as_array().unwrap().ends_with(ours.as_array().unwrap())
            };
            let words = made["command"].as_array().unwrap();
            assert!(
                wanted["args"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|flag| words.contains(flag))
            );
            let is_delay = |word: &&Value| word.to_string().contains("--shutdown-delay");
            assert_eq!(
                words.iter().rfind(is_delay).unwrap(),
                "--shutdown-delay-duration=70s"
            );
            assert!(ends_with(&made["volumeMounts"], &wanted["volumeMounts"]));
            assert!(ends_with(
                &pod["spec"]["volumes"],
                &strategic["spec"]["volumes"]
            ));
            assert_eq!(made["lifecycle"]["preStop"], wanted["lifecycle"]["preStop"]);
        }
    });
}

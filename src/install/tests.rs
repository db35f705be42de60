//! Plans and patches, on a folder that stands for a node's root.

mod editing;
mod hazards;
mod patching;

use std::fs;
use std::time::Duration;

use super::files::Content;
use super::host::{APISERVER, Host, PATCHES, SETTINGS, STATIC_POD};
use super::image::Image;
use super::manifest::Manifest;
use super::plan::{self, Running, Step};
use super::{settings, uninstall};
use crate::config::{Config, Span};
use crate::tools::manifest::{IMAGE, static_pod};

const KUBEADMS: &str = "# The operator's comment.
apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: null
  labels: {on: 'no', number: '010'}
  name: kube-apiserver
spec:
  containers:
  - command:
    - kube-apiserver
    - --advertise-address=192.0.2.11
    - --secure-port=6443
    name: kube-apiserver
    volumeMounts:
    - {mountPath: /etc/ssl/certs, name: ca-certs}
  volumes:
  - {hostPath: {path: /etc/ssl/certs}, name: ca-certs}
status: {}
";

/// [`KUBEADMS`], with one more field in the container.
fn with(field: &str) -> String {
    KUBEADMS.replace(
        "    volumeMounts:",
        &format!("    {field}\n    volumeMounts:"),
    )
}

/// The text as `install` leaves it.
fn patched(text: &str) -> Result<String, String> {
    let (present, mut config) = (Manifest::parse(text)?, Config::default());
    settings::follow(&mut config, &present);
    let new = present.patched(&plan::additions(&config, Some(&present), true))?;
    Ok(new.unwrap_or_else(|| text.into()))
}

fn container(text: &str) -> serde_json::Value {
    Manifest::parse(text).unwrap().pod()["spec"]["containers"][0].clone()
}

struct Node {
    host: Host,
    image: Image,
    running: Running,
    _root: tempfile::TempDir,
}

impl Node {
    fn with(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let node = Self {
            host: Host(root.path().into()),
            image: Image::of(b"program".into()).unwrap(),
            running: Running::default(),
            _root: root,
        };
        for (path, text) in files {
            node.write(path, text);
        }
        node
    }

    fn write(&self, path: &str, text: &str) {
        Content::private(text).put(&self.host.path(path)).unwrap();
    }

    fn apiserver(&self) -> Option<Manifest> {
        let text = self.host.read(APISERVER).unwrap()?;
        Some(Manifest::parse(&text).unwrap())
    }

    fn config(&self, flags: &[&str]) -> Result<Config, String> {
        let parser = Config::flags(clap::Command::new("").no_binary_name(true));
        let config = settings::wanted(&self.host, None, &parser.get_matches_from(flags));
        config.map_err(|error| error.to_string())
    }

    fn plan(&self, flags: &[&str]) -> Result<Vec<Step>, String> {
        let (config, apiserver) = (self.config(flags)?, self.apiserver());
        plan::steps(
            &self.host,
            &config,
            &self.image,
            apiserver.as_ref(),
            &self.running,
        )
        .map_err(|error| error.to_string())
    }

    /// Leaves the node as the step would.
    fn take(&mut self, step: &Step) {
        match step {
            Step::ImportImage(name) => self.running.images = vec![IMAGE.into(), name.clone()],
            Step::Write(path, content) => content.put(path).unwrap(),
            Step::StartAgent { pod, .. } => {
                self.write(STATIC_POD, pod.as_ref().unwrap());
                self.running.agent_is_current = Some(true);
            }
            Step::RestartAgent => self.running.mount_is_stale = false,
            Step::MakeFolder(path) => fs::create_dir_all(path).unwrap(),
            Step::PatchApiserver => {
                self.write(
                    APISERVER,
                    &patched(self.apiserver().unwrap().text()).unwrap(),
                );
            }
            Step::FinishRestart => self.running.restart_is_unfinished = false,
            Step::Grant => self.running.lacks_rights = false,
        }
    }

    fn install(&mut self, flags: &[&str]) -> String {
        let steps = self.plan(flags).unwrap();
        for step in &steps {
            self.take(step);
        }
        steps
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
            .join("\n")
    }
}

#[test]
fn a_run_that_is_cut_off_after_any_step_is_finished_by_the_next() {
    let mut node = Node::with(&[(APISERVER, KUBEADMS)]);
    let all = node.plan(&[]).unwrap();
    assert_eq!((all.len(), all.last()), (7, Some(&Step::PatchApiserver)));
    for (done, step) in all.iter().enumerate() {
        let mut rest = node.plan(&[]).unwrap();
        // The import is repeated until the Pod is written.
        rest.retain(|one| done == 0 || *one != all[0]);
        assert_eq!(rest, all[done..]);
        node.take(step);
    }
    assert_eq!(node.plan(&[]), Ok(vec![]));

    node.running.mount_is_stale = true;
    assert_eq!(node.plan(&[]), Ok(vec![Step::RestartAgent]));

    node.running.restart_is_unfinished = true;
    node.running.agent_is_current = Some(false);
    let awaited = Step::StartAgent {
        pod: None,
        replaces: true,
    };
    assert_eq!(node.plan(&[]), Ok(vec![awaited, Step::FinishRestart]));
}

#[test]
fn another_build_or_setting_replaces_the_agent_and_not_the_apiserver() {
    let mut node = Node::with(&[(APISERVER, KUBEADMS)]);
    node.install(&[]);
    node.write(SETTINGS, "# Mine.\ngate: true\n");
    node.image = Image::of(b"another build".into()).unwrap();
    let upgrade = node.install(&[]);
    assert!(upgrade.contains("replace the agent") && !upgrade.contains("apiserver"));
    assert_eq!(
        node.host.read(SETTINGS).unwrap().unwrap(),
        "# Mine.\ngate: true\n"
    );

    assert!(
        node.install(&["--gate=false"])
            .contains("replace the agent")
    );
    assert_eq!(node.config(&[]), Ok(Config::default()));
    assert!(
        node.plan(&["--state-dir=/var/lib/other"])
            .unwrap_err()
            .contains("uninstall")
    );
    assert!(
        node.plan(&["--check-fall=0"])
            .unwrap_err()
            .contains("check-fall")
    );
}

#[test]
fn before_kubeadm_only_files_are_written_and_shadow_mode_leaves_the_apiserver() {
    let steps = Node::with(&[]).plan(&[]).unwrap();
    assert_eq!(steps.len(), 6);
    assert!(
        steps[1..]
            .iter()
            .all(|step| matches!(step, Step::Write(..)))
    );

    let mut node = Node::with(&[(APISERVER, KUBEADMS)]);
    assert!(!node.install(&["--shadow"]).contains("apiserver"));
    assert!(node.host.has(PATCHES));
    assert!(
        node.install(&["--shadow=false"])
            .contains("restart its apiserver")
    );
}

#[test]
fn the_settings_of_a_pod_that_was_written_by_hand_are_taken_over() {
    let config = Config {
        check_interval: Some(Span(Duration::from_secs(2))),
        tls_cert: Some("/etc/$(A) b.pem".into()),
        ..Config::default()
    };
    let pod = static_pod(&config, "localhost/drainward:0.2.0", "/nowhere".as_ref()).unwrap();
    let mut node = Node::with(&[(APISERVER, KUBEADMS), (STATIC_POD, &pod)]);
    node.install(&[]);
    assert_eq!(settings::stored(&node.host).unwrap(), Some(config));

    let odd = Node::with(&[(STATIC_POD, &pod.replace("--check-interval", "--config"))]);
    assert!(odd.config(&[]).unwrap_err().contains(SETTINGS));
}

#[test]
fn other_hosts_and_other_agents_are_refused() {
    for (sign, name) in [("/var/lib/rancher/rke2/a", "RKE2"), ("/opt/kops/a", "kOps")] {
        let refusal = Node::with(&[(sign, "")]).host.check_layout().unwrap_err();
        assert!(refusal.contains(name) && refusal.contains("#other-distributions"));
        assert_eq!(
            Node::with(&[(sign, ""), (APISERVER, "")])
                .host
                .check_layout(),
            Ok(())
        );
    }
    let mut node = Node::with(&[("/etc/kubernetes/kubelet.conf", "")]);
    assert!(
        node.host
            .check_not_a_worker()
            .unwrap_err()
            .contains("worker")
    );
    node.write(APISERVER, KUBEADMS);
    assert_eq!(node.host.check_not_a_worker(), Ok(()));
    node.running.agent_is_current = Some(false);
    assert!(node.plan(&[]).unwrap_err().contains("DaemonSet"));
    for text in ["", "[", "a: 1", "spec: {containers: 1}", "a: 1\n---\nb: 2"] {
        assert!(
            Manifest::parse(text).unwrap_err().contains(APISERVER),
            "{text}"
        );
    }
}

#[test]
fn uninstalling_restores_the_apiserver_first_and_spares_what_is_not_ours() {
    let mut node = Node::with(&[(APISERVER, KUBEADMS)]);
    let config = Config::default();
    let steps = |node: &Node| {
        let images = [
            node.running.images.clone(),
            vec!["registry.k8s.io/pause:3".into()],
        ]
        .concat();
        uninstall::steps(
            &node.host,
            &config,
            node.apiserver().as_ref(),
            images,
            false,
        )
    };
    assert_eq!(steps(&node), []);
    node.install(&[]);
    for name in [
        "state.json",
        "state.json.staged",
        "bin/drainward",
        "tls.pem",
    ] {
        node.write(&format!("/var/lib/drainward/{name}"), "");
    }
    let all = steps(&node);
    assert_eq!(all.len(), 10, "{all:?}");
    assert_eq!(all[0], uninstall::Step::RestoreApiserver);
    assert_eq!(all[2], uninstall::Step::StopAgent);
    assert_eq!(
        all[9],
        uninstall::Step::Remove(node.host.path("/usr/local/bin/drainward"))
    );

    uninstall::remove_state(&node.host, &config).unwrap();
    let left = fs::read_dir(node.host.path(&config.state_dir)).unwrap();
    assert_eq!(
        left.map(|one| one.unwrap().file_name()).collect::<Vec<_>>(),
        ["tls.pem"]
    );

    let tcp = node.config(&["--tcp-listen=6441"]).unwrap();
    assert!(
        uninstall::check_balancer(&tcp, None)
            .unwrap_err()
            .contains("tcp-listen")
    );
}

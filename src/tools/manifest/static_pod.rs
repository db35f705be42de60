//! The agent as a static Pod.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use super::credential_mounts::{Mount, credential_mounts};
use super::needs::{self, KUBELET_PKI};
use super::quote::{argument, lines, yaml, yaml_path};
use crate::api::KUBELET_CONF;
use crate::config::{Config, ConfigError, Handoff};

/// For both containers. It ends inside `capabilities`, so that `add` can follow.
const RESOURCES_AND_SECURITY: &str = "resources:
        requests: { cpu: 10m, memory: 32Mi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]";

/// The paths of the host that the agent reads at the same place, each with a name and a type.
fn mounts(config: &Config, mut all: BTreeSet<Mount>) -> Vec<(String, String, &'static str)> {
    let folder = |name: &str, path: &str| (name.into(), yaml(path), "DirectoryOrCreate");
    let kubelets = Mount::Folder(KUBELET_PKI.into());
    for file in needs::files(config) {
        let rotates = file.starts_with(KUBELET_PKI);
        all.extend((rotates || file == Path::new(KUBELET_CONF)).then(|| kubelets.clone()));
        all.extend((!rotates).then(|| Mount::File(file.into())));
    }
    let mut mounts = Vec::from_iter(
        all.remove(&kubelets)
            .then(|| folder("kubelet-pki", KUBELET_PKI)),
    );
    mounts.extend(all.iter().zip(1..).map(|(mount, number)| match mount {
        Mount::File(path) => (format!("file-{number}"), yaml_path(path), "File"),
        Mount::Folder(path) => (format!("folder-{number}"), yaml_path(path), "Directory"),
    }));
    mounts.extend(config.logind.then(|| folder("system-bus", "/run/dbus")));
    mounts
}

/// With the files that the kubeconfig names, on the host whose file system is at `root`.
pub fn for_host(config: &Config, image: &str, root: &Path) -> Result<String, ConfigError> {
    Ok(render(config, image, credential_mounts(config, root)?))
}

pub fn render(config: &Config, image: &str, more: BTreeSet<Mount>) -> String {
    let (flags, mounts) = (needs::flags(config), mounts(config, more));
    let args = lines(&flags, |flag| format!("        - {}", argument(flag)));
    let mut added = lines(&needs::capabilities(config), |(name, why)| {
        format!("            - {name} # For {why}.")
    });
    if !added.is_empty() {
        added.insert_str(0, "\n          add:");
    }
    let mounted = lines(&mounts, |(name, path, _)| {
        format!("        - {{ name: {name}, mountPath: {path}, readOnly: true }}")
    });
    let volumes = lines(&mounts, |(name, path, kind)| {
        format!("    - name: {name}\n      hostPath: {{ path: {path}, type: {kind} }}")
    });
    let host_pid = match config.handoff {
        Handoff::Restart => "\n  # To signal the apiserver for the handoff.\n  hostPID: true",
        _ => "",
    };
    // The annotation is for kubelets before 1.30, which do not know the field.
    let (annotations, unconfined) = if needs::is_unconfined(config) {
        (
            "\n  annotations:\n    container.apparmor.security.beta.kubernetes.io/drainward: unconfined",
            "\n        # The default profile allows no signal to a Pod's sandbox, and no D-Bus message.\n        appArmorProfile: { type: Unconfined }",
        )
    } else {
        ("", "")
    };
    let host = config.listen.ip.filter(|ip| !ip.is_unspecified());
    let host = yaml(&host.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST)).to_string());
    let (port, image, hook) = (config.listen.port, yaml(image), needs::hook_folder(config));
    let (hook_argument, hook) = (argument(&hook.to_string_lossy()), yaml_path(&hook));
    let state = yaml_path(&config.state_dir);
    format!(
        "# From `drainward manifest static-pod`, for /etc/kubernetes/manifests/drainward.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: drainward
  namespace: kube-system
  labels:
    app.kubernetes.io/name: drainward
    tier: control-plane{annotations}
spec:
  hostNetwork: true{host_pid}
  priorityClassName: system-node-critical
  # A static Pod's priority is not filled in from its class.
  priority: 2000001000
  securityContext:
    # The kubelet's credential is readable by root alone.
    runAsUser: 0
    # SELinux keeps an ordinary container from the host's files and processes.
    seLinuxOptions: {{ type: spc_t }}
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    # The copy that the apiserver's preStop hook runs. A full disk must not keep the agent down.
    - name: copy
      image: {image}
      imagePullPolicy: IfNotPresent
      args: [copy-to, --or-warn, {hook_argument}]
      {RESOURCES_AND_SECURITY}
      volumeMounts:
        - {{ name: hook, mountPath: {hook} }}
  containers:
    - name: drainward
      image: {image}
      imagePullPolicy: IfNotPresent
      args:
        - run{args}
      ports:
        - {{ name: health, containerPort: {port} }}
      # No readiness probe: a withdrawn member's Pod must stay Ready, or Cluster API waits for it.
      livenessProbe:
        httpGet: {{ host: {host}, port: {port}, path: /livez }}
        periodSeconds: 5
        timeoutSeconds: 5
      {RESOURCES_AND_SECURITY}{added}{unconfined}
        # In root's group, it could open the files of a root process that has no more capabilities.
        runAsGroup: 65532
      volumeMounts:
        - {{ name: state, mountPath: {state} }}
        # What runs in the apiserver's container is not the agent's to change.
        - {{ name: hook, mountPath: {hook}, readOnly: true }}{mounted}
  # Single files, since their folders hold the cluster's keys. Never FileOrCreate: an empty
  # kubelet.conf would stop `kubeadm join`.
  volumes:
    - name: state
      hostPath: {{ path: {state}, type: DirectoryOrCreate }}
    - name: hook
      hostPath: {{ path: {hook}, type: DirectoryOrCreate }}{volumes}
"
    )
}

//! kubeadm's configuration for a cluster with stacked etcd.

use crate::kubeadm::KUBELET_SETTINGS;
use crate::{API_PORT, Host, SERVICE_RANGE, VIP};

pub const PATCHES: &str = "/etc/kubernetes/patches";
const TOKEN: &str = "lablab.0123456789abcdef";

/// The packaged etcd may be older than the /livez and /readyz that kubeadm probes.
pub const ETCD_PATCH: &str = "spec:
  containers:
    - name: etcd
      livenessProbe: {httpGet: {path: /metrics}}
      readinessProbe: {httpGet: {path: /health}}
      startupProbe: {httpGet: {path: /health}}
";

pub fn init(host: &Host, kubernetes_version: &str, etcd_version: &str) -> String {
    let address = host.v4;
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{{token: {TOKEN}}}]
localAPIEndpoint: {{advertiseAddress: {address}}}
patches: {{directory: {PATCHES}}}
skipPhases: [preflight, addon]
timeouts: {{kubernetesAPICall: 3m}}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {kubernetes_version}
imageRepository: lab.local
controlPlaneEndpoint: {VIP}:{API_PORT}
networking: {{serviceSubnet: {SERVICE_RANGE}}}
dns: {{disabled: true}}
proxy: {{disabled: true}}
etcd: {{local: {{imageTag: {etcd_version}}}}}
---
{KUBELET_SETTINGS}"
    )
}

pub fn join_as_worker() -> String {
    format!(
        "apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken:
    apiServerEndpoint: {VIP}:{API_PORT}
    token: {TOKEN}
    unsafeSkipCAVerification: true
skipPhases: [preflight]
timeouts: {{kubernetesAPICall: 3m}}
"
    )
}

pub fn join_as_member(host: &Host) -> String {
    let (common, address) = (join_as_worker(), host.v4);
    format!(
        "{common}controlPlane: {{localAPIEndpoint: {{advertiseAddress: {address}}}}}
patches: {{directory: {PATCHES}}}
"
    )
}

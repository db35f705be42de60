//! What makes a kubelet wait: the apiserver's preStop hook, and the guard.

use std::time::Duration;

use super::needs;
use super::quote::{argument, time, yaml, yaml_path};
use crate::config::{Config, Span};

/// For the query of the peers before a withdrawal, and the apiserver's exit after it.
const MARGIN: Duration = Duration::from_secs(15);
/// For another member's apiserver to exit, be started again and pass /readyz.
const RESTART: Duration = Duration::from_mins(1);
/// kubeadm rolls an upgrade back unless the new apiserver runs within 5 minutes of the change of
/// its manifest. This leaves 90 s for it to start.
const MAX_GRACE: Duration = Duration::from_secs(210);
/// A member that leaves the Service first needs a delay only for a SIGTERM that no hook held. This
/// covers a kube-proxy that keeps up: it writes its rules at once, unless it did in the last second.
const SHORT_DELAY: Duration = Duration::from_secs(1);
/// The gate refuses the Nodes' proxies once the margin is over, and must do so before the port
/// closes. A connection that is accepted in that instant gets no GOAWAY, and no answer but "retry".
const TO_REFUSE_NODES: Duration = Duration::from_secs(1);

fn seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

/// The time for one withdrawal, with no wait before it.
fn withdrawal(config: &Config) -> Duration {
    config.detection_time() + MARGIN
}

pub fn patch_warning(config: &Config) -> Option<String> {
    (withdrawal(config) > MAX_GRACE).then(|| {
        format!(
            "the hook cannot wait for a detection time of {} within kubeadm's 5 minutes; \
             make the monitor faster, or run `drainward drain --wait` before each stop",
            Span(config.detection_time())
        )
    })
}

/// How long the apiserver is to serve after SIGTERM. Every hold lasts that much longer.
pub fn shutdown_delay(config: &Config, may_leave: bool) -> Duration {
    let margin = config.service_margin.0;
    if may_leave {
        margin.min(SHORT_DELAY)
    } else if config.node_proxies {
        margin + TO_REFUSE_NODES
    } else {
        margin
    }
}

/// The grace period of the apiserver's Pod, in seconds.
pub fn hook_grace(config: &Config) -> u64 {
    // When several members must stop at once, this one may have to wait for one turn: until
    // another has withdrawn, restarted and been admitted to the pool again.
    let turn = config.detection_time() + RESTART + config.rise_time();
    seconds((turn + withdrawal(config)).min(MAX_GRACE))
}

/// The additions as a strategic patch, for `kubectl patch` and other tools that take only those.
pub fn patch(config: &Config, delay: Duration) -> String {
    let grace = hook_grace(config);
    let (state, delay) = (yaml_path(&config.state_dir), time(delay));
    // Unlike a container's arguments, a hook's are not expanded.
    let program = yaml_path(&needs::hook_folder(config).join("drainward"));
    let state_flag = yaml(&format!("--state-dir={}", config.state_dir.display()));
    format!(
        "# From `drainward manifest kubeadm-patch`. In kubeadm's folder of patches, its name must be
# kube-apiserver-drainward+strategic.yaml. It replaces `args`; with --json it would only add.
spec:
  # An upper limit, with room to wait for another member's restart. The hook ends once drained.
  terminationGracePeriodSeconds: {grace}
  containers:
    - name: kube-apiserver
      # kubeadm's own flags are all in `command`, which a patch could only replace.
      args:
        - --shutdown-watch-termination-grace-period=5s
        # It leaves the `kubernetes` Service at SIGTERM, and serves until kube-proxy knows that.
        - --shutdown-delay-duration={delay}
      lifecycle:
        preStop:
          exec:
            command:
              - {program}
              - prestop
              - --grace-period={grace}s
              - {state_flag}
      volumeMounts:
        - {{ name: drainward, mountPath: {state}, readOnly: true }}
  volumes:
    # A folder that is made if need be, so that the apiserver starts with no drainward.
    - name: drainward
      hostPath: {{ path: {state}, type: DirectoryOrCreate }}
"
    )
}

pub fn undo_patch(config: &Config) -> String {
    let state = yaml_path(&config.state_dir);
    format!(
        "# From `drainward manifest kubeadm-patch --undo`.
spec:
  terminationGracePeriodSeconds: null
  containers:
    - name: kube-apiserver
      args: null
      lifecycle: null
      volumeMounts:
        - {{ mountPath: {state}, $patch: delete }}
  volumes:
    - {{ name: drainward, $patch: delete }}
"
    )
}

pub fn guard(config: &Config, image: &str, members: usize) -> String {
    let grace = seconds(config.hold_timeout.0.max(withdrawal(config)));
    let (image, state) = (yaml(image), yaml_path(&config.state_dir));
    let state_flag = argument(&format!("--state-dir={}", config.state_dir.display()));
    format!(
        "# From `drainward manifest guard`.
# One guard on each control-plane node. Evicting it waits until that member is drained, which
# holds `kubectl drain` and Cluster API's drain. Neither of them waits for a DaemonSet's Pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drainward-guard
  namespace: kube-system
spec:
  # One for each member. An evicted guard's successor is Pending until a member has room for it.
  replicas: {members}
  selector:
    matchLabels:
      app.kubernetes.io/name: drainward-guard
  strategy:
    type: Recreate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drainward-guard
    spec:
      # The same as --grace-period below.
      terminationGracePeriodSeconds: {grace}
      priorityClassName: system-cluster-critical
      automountServiceAccountToken: false
      # It must not tolerate a cordon, or its replacement would come back to the drained node.
      tolerations:
        - {{ key: node-role.kubernetes.io/control-plane, effect: NoSchedule }}
      affinity:
        # The label is empty with kubeadm, and \"true\" with k3s, RKE2 and k0s.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {{ key: node-role.kubernetes.io/control-plane, operator: Exists }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: drainward-guard
      containers:
        - name: guard
          image: {image}
          imagePullPolicy: IfNotPresent
          args:
            - guard
            - --grace-period={grace}s
            - {state_flag}
          # Proves that it reaches the agent, which the doctor reads from its readiness.
          readinessProbe:
            exec:
              command: [/drainward, status, {state_flag}]
            timeoutSeconds: 5
          resources:
            requests: {{ cpu: 1m, memory: 16Mi }}
          securityContext:
            # The agent's socket is root's.
            runAsUser: 0
            # SELinux keeps an ordinary container from that socket.
            seLinuxOptions: {{ type: spc_t }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {{ name: state, mountPath: {state}, readOnly: true }}
      volumes:
        - name: state
          hostPath: {{ path: {state}, type: Directory }}
"
    )
}

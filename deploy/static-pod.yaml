# From `drainward manifest static-pod`, for /etc/kubernetes/manifests/drainward.yaml.
apiVersion: v1
kind: Pod
metadata:
  name: drainward
  namespace: kube-system
  labels:
    app.kubernetes.io/name: drainward
    tier: control-plane
  annotations:
    container.apparmor.security.beta.kubernetes.io/drainward: unconfined
spec:
  hostNetwork: true
  # To signal the apiserver for the handoff.
  hostPID: true
  priorityClassName: system-node-critical
  # A static Pod's priority is not filled in from its class.
  priority: 2000001000
  securityContext:
    # The kubelet's credential is readable by root alone.
    runAsUser: 0
    # SELinux keeps an ordinary container from the host's files and processes.
    seLinuxOptions: { type: spc_t }
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    # The copy that the apiserver's preStop hook runs. A full disk must not keep the agent down.
    - name: copy
      image: localhost/drainward:0.3.0
      imagePullPolicy: IfNotPresent
      args: [copy-to, --or-warn, /var/lib/drainward/bin]
      resources:
        requests: { cpu: 10m, memory: 32Mi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - { name: hook, mountPath: /var/lib/drainward/bin }
  containers:
    - name: drainward
      image: localhost/drainward:0.3.0
      imagePullPolicy: IfNotPresent
      args:
        - run
      ports:
        - { name: health, containerPort: 6440 }
      # No readiness probe: a withdrawn member's Pod must stay Ready, or Cluster API waits for it.
      livenessProbe:
        httpGet: { host: "127.0.0.1", port: 6440, path: /livez }
        periodSeconds: 5
        timeoutSeconds: 5
      resources:
        requests: { cpu: 10m, memory: 32Mi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          add:
            - NET_ADMIN # For the gate, or resetting connections.
            - NET_RAW # For ending the connections to a floating address that has moved.
            - KILL # For signalling another user's apiserver.
        # The default profile allows no signal to a Pod's sandbox, and no D-Bus message.
        appArmorProfile: { type: Unconfined }
        # In root's group, it could open the files of a root process that has no more capabilities.
        runAsGroup: 65532
      volumeMounts:
        - { name: state, mountPath: /var/lib/drainward }
        # What runs in the apiserver's container is not the agent's to change.
        - { name: hook, mountPath: /var/lib/drainward/bin, readOnly: true }
        - { name: kubelet-pki, mountPath: /var/lib/kubelet/pki, readOnly: true }
        - { name: file-1, mountPath: /etc/kubernetes/kubelet.conf, readOnly: true }
  # Single files, since their folders hold the cluster's keys. Never FileOrCreate: an empty
  # kubelet.conf would stop `kubeadm join`.
  volumes:
    - name: state
      hostPath: { path: /var/lib/drainward, type: DirectoryOrCreate }
    - name: hook
      hostPath: { path: /var/lib/drainward/bin, type: DirectoryOrCreate }
    - name: kubelet-pki
      hostPath: { path: /var/lib/kubelet/pki, type: DirectoryOrCreate }
    - name: file-1
      hostPath: { path: /etc/kubernetes/kubelet.conf, type: File }

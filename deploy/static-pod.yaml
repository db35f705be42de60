# Copy to /etc/kubernetes/manifests/drainward.yaml on each control-plane node.
apiVersion: v1
kind: Pod
metadata:
  name: drainward
  namespace: kube-system
  labels:
    app.kubernetes.io/name: drainward
    tier: control-plane
spec:
  hostNetwork: true
  # To find the apiserver's process for the handoff.
  hostPID: true
  priorityClassName: system-node-critical
  # A static Pod's priority is not filled in from its class.
  priority: 2000001000
  containers:
    - name: drainward
      # Build it from deploy/Containerfile, and name your copy here.
      image: localhost/drainward:0.1.0
      imagePullPolicy: IfNotPresent
      args:
        - run
        # Copy these four from the balancer's monitor.
        - --check-interval=10s
        - --check-fall=3
        - --check-rise=5
        - --check-timeout=5s
        # For a TCP monitor on the API port, add --gate.
      # No readiness probe: a withdrawn member's Pod must stay Ready, or Cluster API waits for it.
      livenessProbe:
        httpGet:
          host: 127.0.0.1
          port: 6440
          path: /livez
        periodSeconds: 5
        timeoutSeconds: 5
      resources:
        requests:
          cpu: 10m
          memory: 32Mi
      securityContext:
        # The kubelet's credential is readable by root alone.
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile:
          type: RuntimeDefault
        capabilities:
          drop: [ALL]
          # The first is for the gate and for resets, the second to see who has the API port.
          add: [NET_ADMIN, SYS_PTRACE]
      volumeMounts:
        - { name: kubeconfig, mountPath: /etc/kubernetes/kubelet.conf, readOnly: true }
        - { name: kubelet-pki, mountPath: /var/lib/kubelet/pki, readOnly: true }
        - { name: state, mountPath: /var/lib/drainward }
  volumes:
    # Not the whole folder, which holds the cluster's keys. Never FileOrCreate: an empty
    # kubelet.conf would stop `kubeadm join`.
    - name: kubeconfig
      hostPath: { path: /etc/kubernetes/kubelet.conf, type: File }
    - name: kubelet-pki
      hostPath: { path: /var/lib/kubelet/pki, type: DirectoryOrCreate }
    - name: state
      hostPath: { path: /var/lib/drainward, type: DirectoryOrCreate }

# From `drainward manifest kubeadm-patch`. In kubeadm's folder of patches, its name must be
# kube-apiserver-drainward+strategic.yaml. It replaces `args`; with --json it would only add.
spec:
  # An upper limit, with room to wait for another member's restart. The hook ends once drained.
  terminationGracePeriodSeconds: 197
  containers:
    - name: kube-apiserver
      # kubeadm's own flags are all in `command`, which a patch could only replace.
      args:
        - --shutdown-watch-termination-grace-period=5s
        # It leaves the `kubernetes` Service at SIGTERM, and serves until kube-proxy knows that.
        - --shutdown-delay-duration=5s
      lifecycle:
        preStop:
          exec:
            command:
              - /var/lib/drainward/bin/drainward
              - prestop
              - --grace-period=197s
              - --state-dir=/var/lib/drainward
      volumeMounts:
        - { name: drainward, mountPath: /var/lib/drainward, readOnly: true }
  volumes:
    # A folder that is made if need be, so that the apiserver starts with no drainward.
    - name: drainward
      hostPath: { path: /var/lib/drainward, type: DirectoryOrCreate }

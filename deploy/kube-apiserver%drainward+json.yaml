# From `drainward manifest kubeadm-patch --json`. In kubeadm's folder of patches, its name must be
# kube-apiserver%drainward+json.yaml, by which it is applied first.
- op: add
  path: /spec/containers/0/command/1
  value: --shutdown-watch-termination-grace-period=5s
- op: add
  path: /spec/containers/0/command/1
  value: --shutdown-delay-duration=5s
- op: add
  path: /spec/terminationGracePeriodSeconds
  value: 197
- op: add
  path: /spec/containers/0/lifecycle
  value:
    preStop:
      exec:
        command:
        - /var/lib/drainward/bin/drainward
        - prestop
        - --grace-period=197s
        - --state-dir=/var/lib/drainward
- op: add
  path: /spec/containers/0/volumeMounts/-
  value:
    mountPath: /var/lib/drainward
    name: drainward
    readOnly: true
- op: add
  path: /spec/volumes/-
  value:
    hostPath:
      path: /var/lib/drainward
      type: DirectoryOrCreate
    name: drainward
- op: add
  path: "/metadata/annotations/drainward.io~1added"
  value: "--shutdown-watch-termination-grace-period=5s --shutdown-delay-duration=5s terminationGracePeriodSeconds=197"

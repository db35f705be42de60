# The rights of drainward's sidecar in a Kamaji tenant's namespace. Change `tenant-a` wherever it
# appears. kamaji.jq adds the sidecar itself, and docs/hosted.md has the steps.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainward
  namespace: tenant-a
# kamaji.jq puts this account in place of `default`. If that has imagePullSecrets, list them here.
# Only the sidecar gets a token for the management cluster, from its own volume.
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainward
  namespace: tenant-a
rules:
  # Add `patch` if something waits for the annotations drainward.io/phase or /released.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward
  namespace: tenant-a
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: drainward
subjects:
  # If the tenant has a service account of its own, name that one.
  - kind: ServiceAccount
    name: drainward
    namespace: tenant-a

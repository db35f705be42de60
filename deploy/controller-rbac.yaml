# The controller's namespace and rights, in the management cluster. Apply it before controller.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: drainward-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainward-controller
  namespace: drainward-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainward-controller
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get]
  # It reads only CLUSTER-kubeconfig, but RBAC cannot match a part of a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
# With --namespace, make this a RoleBinding in that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drainward-controller
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainward-controller }
subjects:
  - { kind: ServiceAccount, name: drainward-controller, namespace: drainward-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainward-controller
  namespace: drainward-system
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [drainward-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward-controller
  namespace: drainward-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward-controller }
subjects:
  - { kind: ServiceAccount, name: drainward-controller, namespace: drainward-system }

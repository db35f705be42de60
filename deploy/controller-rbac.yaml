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
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters/status]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [openstackclusters]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list]
  # For the finalizers that let it remove its hooks when it is deleted. No patch can widen a role
  # beyond the rights of whoever sends it.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [drainward-controller]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [drainward-controller]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [drainward-controller]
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
  # For its own image, and the agents' pull secret.
  - apiGroups: [""]
    resources: [pods, secrets]
    verbs: [get]
  # For `controller uninstall`.
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [drainward-controller]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward-controller
  namespace: drainward-system
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward-controller }
subjects:
  - { kind: ServiceAccount, name: drainward-controller, namespace: drainward-system }

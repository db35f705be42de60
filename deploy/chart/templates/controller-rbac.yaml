{{- if .Values.controller.enabled }}
{{- $part := list . "drainward-controller" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "drainward.clusterMetadata" $part | nindent 2 }}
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
apiVersion: rbac.authorization.k8s.io/v1
{{- with .Values.controller.watchNamespace }}
kind: RoleBinding
metadata:
  # Not the name of the Lease's binding, which may be in the same namespace.
  name: drainward-controller-machines
  namespace: {{ toJson . }}
  labels:
    {{- include "drainward.selector" $part | nindent 4 }}
{{- else }}
kind: ClusterRoleBinding
metadata:
  {{- include "drainward.clusterMetadata" $part | nindent 2 }}
{{- end }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainward-controller }
{{ include "drainward.subjects" $part }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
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
  {{- include "drainward.metadata" $part | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward-controller }
{{ include "drainward.subjects" $part }}
{{- end }}

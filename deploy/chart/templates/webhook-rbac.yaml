{{- if .Values.webhook.enabled }}
{{- $part := list . "drainward-webhook" }}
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
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "drainward.clusterMetadata" $part | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainward-webhook }
{{ include "drainward.subjects" $part }}
{{- end }}

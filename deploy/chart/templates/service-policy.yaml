{{- $enabled := (.Values.servicePolicy | default dict).enabled }}
{{- $admission := "admissionregistration.k8s.io/v1" }}
{{- $hasPolicies := .Capabilities.APIVersions.Has (print $admission "/ValidatingAdmissionPolicy") }}
{{- if eq (toString $enabled) "auto" }}
  {{- $enabled = and .Values.agent.enabled $hasPolicies }}
{{- end }}
{{- if $enabled }}
{{- /* Helm would refuse objects that were applied with kubectl. */}}
{{- $present := dict }}
{{- if $hasPolicies }}
  {{- $present = lookup $admission "ValidatingAdmissionPolicy" "" "drainward-service" }}
{{- end }}
{{- if or (not $present) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $present) .Release.Name) }}
{{ .Files.Get "files/service-policy.yaml" }}
{{- end }}

{{- /* The rights of `drainward manifest service-policy --may-leave`, for today's members. */}}
{{- $rbac := "rbac.authorization.k8s.io" }}
{{- $members := list }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $addresses := list }}
{{- range dig "status" "addresses" list . }}
  {{- if has .type (list "InternalIP" "ExternalIP") }}
    {{- $addresses = append $addresses .address }}
  {{- end }}
{{- end }}
{{- /* A rule with no names would allow every address. */}}
{{- if and $addresses (hasKey (dig "metadata" "labels" dict .) "node-role.kubernetes.io/control-plane") }}
{{- $user := dict "apiGroup" $rbac "kind" "User" "name" (print "system:node:" .metadata.name) }}
{{- $members = append $members $user }}
{{- $name := print "drainward-chart-addresses:" .metadata.name | toJson }}
---
apiVersion: {{ $rbac }}/v1
kind: Role
metadata: { name: {{ $name }}, namespace: default }
rules:
  - { apiGroups: [drainward.io], resources: [addresses], resourceNames: {{ toJson $addresses }}, verbs: [remove] }
---
apiVersion: {{ $rbac }}/v1
kind: RoleBinding
metadata: { name: {{ $name }}, namespace: default }
roleRef: { apiGroup: {{ $rbac }}, kind: Role, name: {{ $name }} }
subjects: [{{ toJson $user }}]
{{- end }}
{{- end }}

{{- if $members }}
---
apiVersion: {{ $rbac }}/v1
kind: ClusterRoleBinding
metadata: { name: drainward-chart-leaders }
roleRef: { apiGroup: {{ $rbac }}, kind: ClusterRole, name: drainward-leaders }
subjects: {{ toJson $members }}
---
# A hook, since Helm makes bindings before policies, and this right must not come before its limit.
apiVersion: {{ $rbac }}/v1
kind: RoleBinding
metadata:
  name: drainward-chart-leave
  namespace: default
  annotations:
    helm.sh/hook: post-install,post-upgrade
roleRef: { apiGroup: {{ $rbac }}, kind: ClusterRole, name: drainward-leave }
subjects: {{ toJson $members }}
---
# Helm deletes a hook only as it runs one of that name.
apiVersion: {{ $rbac }}/v1
kind: RoleBinding
metadata:
  name: drainward-chart-leave
  namespace: default
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
roleRef: { apiGroup: {{ $rbac }}, kind: ClusterRole, name: drainward-leave }
{{- end }}
{{- end }}

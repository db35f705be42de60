{{/* These take a list: the root, and a part's name. */}}

{{- define "drainward.selector" -}}
app.kubernetes.io/name: {{ index . 1 }}
app.kubernetes.io/instance: {{ toJson (first .).Release.Name }}
{{- end }}

{{- define "drainward.metadata" -}}
name: {{ index . 1 }}
namespace: {{ toJson (first .).Release.Namespace }}
labels:
  {{- include "drainward.selector" . | nindent 2 }}
{{- end }}

{{- define "drainward.clusterMetadata" -}}
name: {{ index . 1 }}
labels:
  {{- include "drainward.selector" . | nindent 2 }}
{{- end }}

{{- define "drainward.subjects" -}}
subjects:
  - { kind: ServiceAccount, name: {{ index . 1 }}, namespace: {{ toJson (first .).Release.Namespace }} }
{{- end }}

{{/* Not minAvailable, which could block the drain of a Node. */}}
{{- define "drainward.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "drainward.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "drainward.selector" . | nindent 6 }}
{{- end }}

{{/* The third item is the part's values. */}}
{{- define "drainward.placement" -}}
{{- with (last .).nodeSelector -}}
nodeSelector: {{ toJson . }}
{{ end }}
{{- with (last .).tolerations -}}
tolerations: {{ toJson . }}
{{ end -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "drainward.selector" . | nindent 8 }}
{{- end }}

{{/* These take the root. */}}

{{- define "drainward.image" -}}
{{- $name := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
{{- /* A released chart knows the digest of the release's own image. */ -}}
{{- $released := index .Chart.Annotations "drainward.io/image" | default "" -}}
image: {{ hasPrefix (print $name "@") $released | ternary $released $name | toJson }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "drainward.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "drainward.stateDir" -}}
{{- $state := get .Values.agent.settings "state-dir" | default "/var/lib/drainward" }}
{{- /* The folders that hold a node's keys, as `drainward manifest` knows them. */}}
{{- range list
  "/etc/kubernetes/pki/etcd" "/etc/kubernetes/manifests" "/etc/kubernetes/ssl" "/etc/rancher/k3s"
  "/etc/rancher/rke2" "/etc/ssh" "/etc/ssl/etcd/ssl" "/root/.kube" "/root/.ssh"
  "/srv/kubernetes/kube-apiserver" "/system/secrets/kubernetes" "/var/lib/etcd" "/var/lib/k0s/pki"
  "/var/lib/kubelet/pki" "/var/lib/kubelet/pods" "/var/lib/rancher/k3s/server/tls"
  "/var/lib/rancher/rke2/server/tls"
}}
  {{- if hasPrefix (printf "%s/" $state) (printf "%s/" .) }}
    {{- fail (printf "agent.settings.state-dir contains %s, which the agent could then read and change; give it a folder of its own" .) }}
  {{- end }}
{{- end }}
{{- $state }}
{{- end }}

{{/*
agent.nodeSelector, as JSON with the keys nodeSelector and nodeAffinity. The control-plane label is empty
with kubeadm, and "true" with k3s, RKE2 and k0s, so an empty value for it matches any.
*/}}
{{- define "drainward.members" -}}
{{- $label := "node-role.kubernetes.io/control-plane" }}
{{- $selector := .Values.agent.nodeSelector }}
{{- if and (hasKey $selector $label) (not (get $selector $label)) }}
  {{- $term := dict "matchExpressions" (list (dict "key" $label "operator" "Exists")) }}
  {{- $required := dict "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" (list $term)) }}
  {{- dict "nodeSelector" (omit $selector $label) "nodeAffinity" $required | toJson }}
{{- else }}
  {{- dict "nodeSelector" $selector | toJson }}
{{- end }}
{{- end }}

{{/* A time such as 1m30s, in milliseconds. */}}
{{- define "drainward.milliseconds" -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 }}
{{- $sum := 0 }}
{{- range regexFindAll "[0-9]+[a-z]+" . -1 }}
  {{- $sum = add $sum (mul (regexFind "[0-9]+" . | atoi) (get $units (regexFind "[a-z]+" .))) }}
{{- end }}
{{- $sum }}
{{- end }}

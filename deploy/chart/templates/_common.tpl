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
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | toJson }}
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
{{ get .Values.agent.settings "state-dir" | default "/var/lib/drainward" }}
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

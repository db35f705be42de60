{{- $own := .Values.monitoring }}
{{- $watched := dict "agent" (or .Values.agent.enabled $own.staticPods) "controller" .Values.controller.enabled "webhook" .Values.webhook.enabled }}
{{- $ports := dict "agent" "health" "controller" "metrics" "webhook" "https" }}

{{- range $kind, $on := $watched }}
{{- if $on }}
{{- $name := printf "drainward-%s" $kind | trimSuffix "-agent" }}
{{- $metadata := include "drainward.metadata" (list $ $name) | fromYaml }}
{{- $_ := merge $metadata.labels $own.labels }}

{{- if $own.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $metadata }}
spec:
  # The rules expect these names for the jobs.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ $name }}
  {{- if and (eq $kind "agent") $own.staticPods }}
  namespaceSelector:
    matchNames: {{ list "kube-system" $.Release.Namespace | uniq | toJson }}
  {{- end }}
  podMetricsEndpoints:
    - port: {{ get $ports $kind }}
      {{- if eq $kind "webhook" }}
      scheme: https
      tlsConfig:
        serverName: {{ printf "drainward-webhook.%s.svc" $.Release.Namespace | toJson }}
        ca:
          secret: { name: drainward-webhook, key: tls.crt }
      {{- end }}
      relabelings:
        - action: replace
          sourceLabels: [{{ eq $kind "agent" | ternary "__meta_kubernetes_pod_node_name" "__meta_kubernetes_pod_name" }}]
          targetLabel: instance
{{- end }}

{{- if $own.prometheusRule }}
{{- $rules := printf "rules/%s.yaml" $kind | $.Files.Get | fromYaml }}
{{- with $own.runbookBase }}
  {{- $base := trimSuffix "/" . }}
  {{- range (first $rules.groups).rules }}
    {{- $_ := printf "%s/%s" $base .annotations.runbook_url | set .annotations "runbook_url" }}
  {{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $metadata }}
spec:
  {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

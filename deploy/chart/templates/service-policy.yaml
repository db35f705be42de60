{{- if (.Values.servicePolicy | default dict).enabled }}
{{ .Files.Get "files/service-policy.yaml" }}
{{- end }}

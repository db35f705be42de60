{{- define "drainward.controllerSecurity" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile:
    type: RuntimeDefault
  capabilities:
    drop: [ALL]
{{- end }}

{{- if .Values.controller.enabled }}
{{- $part := list . "drainward-controller" }}
{{- $own := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels:
      {{- include "drainward.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "drainward.selector" $part | nindent 8 }}
    spec:
      {{- include "drainward.pullSecrets" . | nindent 6 }}
      serviceAccountName: drainward-controller
      priorityClassName: system-cluster-critical
      # For an uninstall. Otherwise it exits at once.
      terminationGracePeriodSeconds: 60
      {{- include "drainward.placement" (append $part $own) | nindent 6 }}
      containers:
        - name: controller
          {{- include "drainward.image" . | nindent 10 }}
          args:
            - controller
            - --hold-timeout={{ $own.holdTimeout }}
            - --answer-timeout={{ $own.answerTimeout }}
            {{- with $own.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- range $flag, $value := dict "image" $own.agentImage "mirror" $own.agentMirror "pull-secret" $own.agentPullSecret }}
            {{- if and $value $own.hooksOnly }}
              {{- fail "controller.hooksOnly deploys no agent; unset agentImage, agentMirror and agentPullSecret" }}
            {{- else if $value }}
            - {{ printf "--agent-%s=%s" $flag $value | toJson }}
            {{- end }}
            {{- end }}
            {{- if ne (int ($own.waveSize | default 3)) 3 }}
            - --wave-size={{ $own.waveSize }}
            {{- end }}
            {{- if $own.hooksOnly }}
            - --hooks-only
            {{- end }}
            {{- if eq $own.logFormat "json" }}
            - --log-format=json
            {{- end }}
            {{- if ne ($own.logLevel | default "info") "info" }}
            - --log-level={{ $own.logLevel }}
            {{- end }}
          ports:
            - { name: metrics, containerPort: 8080 }
          livenessProbe:
            httpGet: { port: metrics, path: /livez }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { port: metrics, path: /readyz }
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          {{- include "drainward.controllerSecurity" . | nindent 10 }}
---
{{ include "drainward.budget" $part }}
---
# Helm did not make the Lease, and deletes it only as one of its hooks.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
---
# Removes the hooks and the agents while the rights are still there, even if no replica runs.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "drainward.metadata" (list . "drainward-uninstall") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 1
  template:
    spec:
      {{- include "drainward.pullSecrets" . | nindent 6 }}
      serviceAccountName: drainward-controller
      restartPolicy: Never
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      containers:
        - name: uninstall
          {{- include "drainward.image" . | nindent 10 }}
          args:
            - controller
            - uninstall
            {{- with $own.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
          resources: {{ toJson $own.resources }}
          {{- include "drainward.controllerSecurity" . | nindent 10 }}
{{- end }}

{{- if .Values.guard.enabled }}
{{- $part := list . "drainward-guard" }}
{{- $settings := .Values.agent.settings }}
{{- $state := include "drainward.stateDir" . }}
{{- $members := include "drainward.members" . | fromJson }}

{{- /* The hold's timeout, and at least the detection time and 15 s. */}}
{{- $interval := get $settings "check-interval" | default "10s" | include "drainward.milliseconds" }}
{{- $timeout := get $settings "check-timeout" | default "5s" | include "drainward.milliseconds" }}
{{- $hold := get $settings "hold-timeout" | default "5m" | include "drainward.milliseconds" }}
{{- $least := add (mul $interval (get $settings "check-fall" | default 3)) $timeout 15000 }}
{{- $grace := div (add (max $hold $least) 999) 1000 }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.guard.members }}
  selector:
    matchLabels:
      {{- include "drainward.selector" $part | nindent 6 }}
  strategy:
    type: Recreate
  template:
    metadata:
      labels:
        {{- include "drainward.selector" $part | nindent 8 }}
    spec:
      {{- include "drainward.pullSecrets" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ $grace }}
      priorityClassName: system-cluster-critical
      automountServiceAccountToken: false
      {{- with $members.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
        {{- range .Values.guard.extraTolerations }}
        {{- if has (.key | default "") (list "" "node.kubernetes.io/unschedulable") }}
          {{- fail "guard.extraTolerations must not cover a cordon, or an evicted guard would come back; name each taint's key" }}
        {{- end }}
        - {{ toJson . }}
        {{- end }}
      affinity:
        {{- with $members.nodeAffinity }}
        nodeAffinity: {{ toJson . }}
        {{- end }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "drainward.selector" $part | nindent 18 }}
      containers:
        - name: guard
          {{- include "drainward.image" . | nindent 10 }}
          args:
            - guard
            - --grace-period={{ $grace }}s
            - {{ printf "--state-dir=%s" $state | toJson }}
          # Proves that it reaches the agent, which the doctor reads from its readiness.
          readinessProbe:
            exec:
              command: [/drainward, status, {{ printf "--state-dir=%s" $state | toJson }}]
            timeoutSeconds: 5
          resources: {{ toJson .Values.guard.resources }}
          securityContext:
            # The agent's socket is root's.
            runAsUser: 0
            # SELinux keeps an ordinary container from that socket.
            seLinuxOptions: { type: spc_t }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: state, mountPath: {{ toJson $state }}, readOnly: true }
      volumes:
        - name: state
          hostPath: { path: {{ toJson $state }}, type: Directory }
{{- end }}

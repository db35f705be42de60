{{- if .Values.agent.enabled }}
{{- $part := list . "drainward" }}
{{- $settings := .Values.agent.settings }}
{{- $state := include "drainward.stateDir" . }}
{{- $members := include "drainward.members" . | fromJson }}
{{- $hook := printf "%s/bin" $state }}
{{- $port := $settings.listen | default 6440 | int }}
{{- $handoff := $settings.handoff | default "restart" }}

{{- $capabilities := list }}
{{- if or $settings.gate (ne $handoff "none") }}
  {{- $capabilities = append $capabilities "NET_ADMIN" }}
{{- end }}
{{- if ne $handoff "none" }}
  {{- $capabilities = append $capabilities "NET_RAW" }}
{{- end }}
{{- range pick $settings "listen" "tcp-listen" "agent-check-listen" }}
  {{- if lt (int .) 1024 }}
    {{- $capabilities = append $capabilities "NET_BIND_SERVICE" | uniq }}
  {{- end }}
{{- end }}
{{- if eq $handoff "restart" }}
  {{- $capabilities = append $capabilities "KILL" }}
{{- end }}
{{- $isUnconfined := or $settings.logind (eq $handoff "restart") }}
{{- $hasAppArmorField := semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "drainward.selector" $part | nindent 6 }}
  # With no readiness probe, this is what stops the rollout of an agent that cannot start.
  minReadySeconds: 15
  template:
    metadata:
      labels:
        {{- include "drainward.selector" $part | nindent 8 }}
      {{- if and $isUnconfined (not $hasAppArmorField) }}
      annotations:
        container.apparmor.security.beta.kubernetes.io/drainward: unconfined
      {{- end }}
    spec:
      {{- include "drainward.pullSecrets" . | nindent 6 }}
      hostNetwork: true
      {{- if eq $handoff "restart" }}
      # To signal the apiserver for the handoff.
      hostPID: true
      {{- end }}
      priorityClassName: system-node-critical
      # It has the kubelet's credential, which may change no other Node.
      automountServiceAccountToken: false
      {{- with $members.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with $members.nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      # A taint can be a mark, and must not evict the agent that is to act on it.
      tolerations:
        - operator: Exists
      securityContext:
        # The kubelet's credential is readable by root alone.
        runAsUser: 0
        # SELinux keeps an ordinary container from the host's files and processes.
        seLinuxOptions: { type: spc_t }
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        # The copy that an apiserver's preStop hook runs, and that gives the node the commands.
        - name: copy
          {{- include "drainward.image" . | nindent 10 }}
          args: [copy-to, --or-warn, {{ toJson $hook }}]
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: hook, mountPath: {{ toJson $hook }} }
      containers:
        - name: drainward
          {{- include "drainward.image" . | nindent 10 }}
          args:
            - run
            {{- range $key, $value := $settings }}
            {{- range kindIs "slice" $value | ternary $value (list $value) }}
            {{- /* A kubelet would expand $(NAME) and $$. */}}
            - {{ printf "--%s=%v" $key . | replace "$" "$$" | toJson }}
            {{- end }}
            {{- end }}
          ports:
            - { name: health, containerPort: {{ $port }} }
          # No readiness probe: a withdrawn member's Pod must stay Ready.
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: {{ $port }}, path: /livez }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- with $capabilities }}
              add: {{ toJson . }}
              {{- end }}
            {{- if and $isUnconfined $hasAppArmorField }}
            # The default profile allows no signal to a Pod's sandbox, and no D-Bus message.
            appArmorProfile: { type: Unconfined }
            {{- end }}
            # In root's group, it could open the files of a root process that has no more capabilities.
            runAsGroup: 65532
          volumeMounts:
            - { name: state, mountPath: {{ toJson $state }} }
            - { name: hook, mountPath: {{ toJson $hook }}, readOnly: true }
            - { name: kubelet-pki, mountPath: /var/lib/kubelet/pki, readOnly: true }
            - { name: file-1, mountPath: /etc/kubernetes/kubelet.conf, readOnly: true }
            {{- if $settings.logind }}
            - { name: system-bus, mountPath: /run/dbus, readOnly: true }
            {{- end }}
      volumes:
        - name: state
          hostPath: { path: {{ toJson $state }}, type: DirectoryOrCreate }
        - name: hook
          hostPath: { path: {{ toJson $hook }}, type: DirectoryOrCreate }
        - name: kubelet-pki
          hostPath: { path: /var/lib/kubelet/pki, type: DirectoryOrCreate }
        # Not its folder, which holds the cluster's keys.
        - name: file-1
          hostPath: { path: /etc/kubernetes/kubelet.conf, type: File }
        {{- if $settings.logind }}
        - name: system-bus
          hostPath: { path: /run/dbus, type: DirectoryOrCreate }
        {{- end }}
{{- end }}

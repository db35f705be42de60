{{- if .Values.agent.enabled }}
{{- $part := list . "drainward-clean-up" }}
{{- $settings := .Values.agent.settings }}
{{- $state := include "drainward.stateDir" . }}
{{- $members := include "drainward.members" . | fromJson }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $confined := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
# After `helm uninstall`, this removes what each agent has left on its node.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
  annotations: {{ toJson $hook }}
spec:
  selector:
    matchLabels:
      {{- include "drainward.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "drainward.selector" $part | nindent 8 }}
    spec:
      {{- include "drainward.pullSecrets" . | nindent 6 }}
      hostNetwork: true
      automountServiceAccountToken: false
      {{- with $members.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with $members.nodeAffinity }}
      affinity:
        nodeAffinity: {{ toJson . }}
      {{- end }}
      tolerations:
        - operator: Exists
      securityContext:
        runAsUser: 0
        seLinuxOptions: { type: spc_t }
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: clean-up
          {{- include "drainward.image" . | nindent 10 }}
          args:
            - clean-up
            {{- range $key, $value := pick $settings "state-dir" "apiserver" "apiserver-name" }}
            - {{ printf "--%s=%v" $key $value | replace "$" "$$" | toJson }}
            {{- end }}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if $settings.gate }}
              add: [NET_ADMIN]
              {{- end }}
          volumeMounts:
            - { name: state, mountPath: {{ toJson $state }} }
            - { name: kubelet-pki, mountPath: /var/lib/kubelet/pki, readOnly: true }
            - { name: file-1, mountPath: /etc/kubernetes/kubelet.conf, readOnly: true }
      containers:
        # A DaemonSet's Pod must go on running. A guard with no state folder only waits for SIGTERM.
        - name: done
          {{- include "drainward.image" . | nindent 10 }}
          args: [guard]
          resources: {{ toJson .Values.guard.resources }}
          securityContext: {{ toJson $confined }}
      volumes:
        - name: state
          hostPath: { path: {{ toJson $state }}, type: DirectoryOrCreate }
        - name: kubelet-pki
          hostPath: { path: /var/lib/kubelet/pki, type: DirectoryOrCreate }
        - name: file-1
          hostPath: { path: /etc/kubernetes/kubelet.conf, type: File }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
  annotations: {{ toJson $hook }}
rules:
  - { apiGroups: [apps], resources: [daemonsets], resourceNames: [drainward-clean-up], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
  annotations: {{ toJson $hook }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward-clean-up }
{{ include "drainward.subjects" $part }}
---
# Helm waits for a Job, but not for a DaemonSet.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "drainward.metadata" $part | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  activeDeadlineSeconds: 180
  template:
    spec:
      {{- include "drainward.pullSecrets" . | nindent 6 }}
      serviceAccountName: drainward-clean-up
      restartPolicy: OnFailure
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: wait
          {{- include "drainward.image" . | nindent 10 }}
          args: [clean-up, --wait-for=drainward-clean-up]
          resources: {{ toJson .Values.agent.resources }}
          securityContext: {{ toJson $confined }}
{{- end }}

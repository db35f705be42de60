# Runs `drainward measure` against the `kubernetes` Service, which is the path that Pods use.
# Follow the Pod's log, and delete the Pod to end the measurement and get the report.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainward-measure
  namespace: default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainward-measure
  namespace: default
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, get, patch, watch, deletecollection]
  # To time the controller-manager and the scheduler. A ReplicaSet can run any Pod in this
  # namespace, so delete all this afterwards, or leave these two rules out.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [create, deletecollection]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward-measure
  namespace: default
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward-measure }
subjects:
  - { kind: ServiceAccount, name: drainward-measure, namespace: default }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainward-measure
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drainward-measure
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainward-measure }
subjects:
  - { kind: ServiceAccount, name: drainward-measure, namespace: default }
---
# It tolerates no taint, so it runs on a worker and outlives the members.
apiVersion: v1
kind: Pod
metadata:
  name: drainward-measure
  namespace: default
spec:
  serviceAccountName: drainward-measure
  restartPolicy: Never
  # It needs up to 45 s to end.
  terminationGracePeriodSeconds: 60
  containers:
    - name: measure
      image: localhost/drainward:0.3.0
      imagePullPolicy: IfNotPresent
      args: [measure, --json, --duration=2h]
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile:
          type: RuntimeDefault
        capabilities:
          drop: [ALL]

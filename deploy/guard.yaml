# From `drainward manifest guard`.
# One guard on each control-plane node. Evicting it waits until that member is drained, which
# holds `kubectl drain` and Cluster API's drain. Neither of them waits for a DaemonSet's Pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drainward-guard
  namespace: kube-system
spec:
  # One for each member. An evicted guard's successor is Pending until a member has room for it.
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: drainward-guard
  strategy:
    type: Recreate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drainward-guard
    spec:
      # The same as --grace-period below.
      terminationGracePeriodSeconds: 300
      priorityClassName: system-cluster-critical
      automountServiceAccountToken: false
      # It must not tolerate a cordon, or its replacement would come back to the drained node.
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
      affinity:
        # The label is empty with kubeadm, and "true" with k3s, RKE2 and k0s.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: drainward-guard
      containers:
        - name: guard
          image: localhost/drainward:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - guard
            - --grace-period=300s
            - --state-dir=/var/lib/drainward
          # Proves that it reaches the agent, which the doctor reads from its readiness.
          readinessProbe:
            exec:
              command: [/drainward, status, --state-dir=/var/lib/drainward]
            timeoutSeconds: 5
          resources:
            requests: { cpu: 1m, memory: 16Mi }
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
            - { name: state, mountPath: /var/lib/drainward, readOnly: true }
      volumes:
        - name: state
          hostPath: { path: /var/lib/drainward, type: Directory }

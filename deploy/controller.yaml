# The controller, in the management cluster. Apply controller-rbac.yaml first.
# Deleting it removes the hooks and agents that the label brought. If you wrote a hook yourself, first
# run `drainward controller remove-hooks`, or that Machine cannot be deleted.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drainward-controller
  namespace: drainward-system
  labels:
    app.kubernetes.io/name: drainward-controller
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: drainward-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drainward-controller
    spec:
      serviceAccountName: drainward-controller
      priorityClassName: system-cluster-critical
      # For an uninstall. Otherwise it exits at once.
      terminationGracePeriodSeconds: 60
      # Wherever Cluster API's own controllers may run.
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: drainward-controller
      containers:
        - name: controller
          # Build it with scripts/image, and name your copy here.
          image: localhost/drainward:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - controller
            - --hold-timeout=5m
            - --answer-timeout=1m
          ports:
            - { name: metrics, containerPort: 8080 }
          livenessProbe:
            httpGet: { port: metrics, path: /livez }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { port: metrics, path: /readyz }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 256Mi }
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
---
# Not minAvailable: in a cluster that manages itself, that could block the drain of a Node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drainward-controller
  namespace: drainward-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: drainward-controller

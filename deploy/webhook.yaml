# The finalizer probe's webhook. docs/hosted.md has the commands that make its Secret, fill in
# the two capitalised values at the end, and apply this file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainward-webhook
  namespace: drainward
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainward-webhook
rules:
  # To tell a Pod to stop taking work, and to count those of its budget that have been told.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  # A lost Node's Pods pass, and so do those of a namespace that is being deleted.
  - apiGroups: [""]
    resources: [nodes, namespaces]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drainward-webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drainward-webhook
subjects:
  - kind: ServiceAccount
    name: drainward-webhook
    namespace: drainward
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drainward-webhook
  namespace: drainward
spec:
  # While none answers, deletions are not held.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: drainward-webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drainward-webhook
    spec:
      serviceAccountName: drainward-webhook
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: drainward-webhook
      containers:
        - name: webhook
          # Build it with scripts/image, and name your copy here.
          image: localhost/drainward:0.3.0
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --tls-cert=/run/secrets/drainward/tls.crt
            - --tls-key=/run/secrets/drainward/tls.key
            - --token-file=/run/secrets/drainward/token
            # With `all`, ordinary deletes and evictions wait for the probe too.
            - --hold=forced
            - --hold-timeout=5m
          ports:
            - { name: https, containerPort: 8443 }
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /readyz }
            periodSeconds: 5
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /livez }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 10m, memory: 32Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: secret, mountPath: /run/secrets/drainward, readOnly: true }
      volumes:
        - name: secret
          secret: { secretName: drainward-webhook }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drainward-webhook
  namespace: drainward
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: drainward-webhook
---
apiVersion: v1
kind: Service
metadata:
  name: drainward-webhook
  namespace: drainward
spec:
  selector:
    app.kubernetes.io/name: drainward-webhook
  ports:
    - { name: https, port: 443, targetPort: https }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: drainward-webhook
webhooks:
  - name: delete.finalizer-probe.drainward.io
    rules:
      - { apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods] }
    objectSelector:
      matchLabels:
        drainward.io/finalizer-probe: "true"
    # A webhook that is down must never keep a Pod.
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 10
    admissionReviewVersions: [v1]
    clientConfig:
      caBundle: CA_BUNDLE
      service: { namespace: drainward, name: drainward-webhook, path: /admit/TOKEN }
  # An Eviction does not have its Pod's labels, so this one is asked about all of them.
  - name: evict.finalizer-probe.drainward.io
    rules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction] }
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    # Cluster API's drain has 10 s for all the evictions of one pass. If the webhook is silent,
    # this must run out well before that, or the drain never gets past its first Pod.
    timeoutSeconds: 3
    admissionReviewVersions: [v1]
    clientConfig:
      caBundle: CA_BUNDLE
      service: { namespace: drainward, name: drainward-webhook, path: /admit/TOKEN }

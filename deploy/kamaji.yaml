# A Kamaji control plane with drainward as its sidecar. Change `tenant-a` wherever it appears.
# docs/hosted.md explains it.
#
# If the datastore is not etcd, also apply kamaji-kine.yaml. With Konnectivity, also apply
# kamaji-konnectivity.yaml. Without them, the shutdown delay below does harm.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainward
  namespace: tenant-a
# Only the sidecar gets a token for the management cluster, from its own volume.
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainward
  namespace: tenant-a
rules:
  # Add `patch` if something waits for the annotations drainward.io/phase or /released.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward
  namespace: tenant-a
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: drainward
subjects:
  - kind: ServiceAccount
    name: drainward
    namespace: tenant-a
---
apiVersion: kamaji.clastix.io/v1alpha1
kind: TenantControlPlane
metadata:
  name: tenant-a
  namespace: tenant-a
spec:
  kubernetes:
    version: v1.34.3
    kubelet: {}
  networkProfile:
    port: 6443
  controlPlane:
    service:
      serviceType: LoadBalancer
    deployment:
      replicas: 2
      serviceAccountName: drainward
      extraArgs:
        apiServer:
          # It goes on serving after SIGTERM. Both must fit in Kamaji's grace period of 30 s.
          - --shutdown-delay-duration=15s
          - --shutdown-watch-termination-grace-period=5s
      additionalContainers:
        - name: drainward
          # Build it with scripts/image, and name your copy here and below.
          image: localhost/drainward:0.2.0
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --pod=$(POD_NAMESPACE)/$(POD_NAME)
            - --apiserver=https://127.0.0.1:6443
            - --ca-cert=/etc/drainward/ca.crt
            # The Deployment keeps the pool filled, and the apiserver's own stop moves its clients.
            - --min-peers=0
            - --handoff=none
            # A withdrawal lasts 2 s x 3 + 4 s, and then for as long as new connections arrive.
            - --check-interval=2s
            - --check-fall=3
            - --check-timeout=4s
          env:
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
          ports:
            - { name: drainward, containerPort: 6440 }
          # It takes a Pod that is marked, and not yet deleted, out of the Service.
          readinessProbe:
            httpGet: { port: drainward, path: /healthz }
            periodSeconds: 2
            failureThreshold: 3
            timeoutSeconds: 4
          livenessProbe:
            httpGet: { port: drainward, path: /livez }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 10m, memory: 32Mi }
          securityContext: &restricted
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: drainward-state, mountPath: /var/lib/drainward }
            - { name: drainward-ca, mountPath: /etc/drainward, readOnly: true }
            - name: drainward-token
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
      additionalVolumes:
        - name: drainward-state
          emptyDir: {}
        # The certificate alone. This Secret and Kamaji's own volumes also hold the CA's key.
        - name: drainward-ca
          secret:
            secretName: tenant-a-ca
            items:
              - { key: ca.crt, path: ca.crt }
        - name: drainward-token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
        # From here on, all is for the optional hook of kamaji-prestop.yaml.
        - name: drainward-bin
          emptyDir: {}
      additionalInitContainers:
        - name: drainward-copy
          image: localhost/drainward:0.2.0
          imagePullPolicy: IfNotPresent
          args: [copy-to, /opt/drainward]
          securityContext: *restricted
          volumeMounts:
            - { name: drainward-bin, mountPath: /opt/drainward }
      additionalVolumeMounts:
        apiServer:
          - { name: drainward-bin, mountPath: /opt/drainward, readOnly: true }
          - { name: drainward-state, mountPath: /var/lib/drainward, readOnly: true }

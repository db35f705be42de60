# Reads a tenant and its Deployment, and prints a merge patch that adds drainward to the tenant.
# The tenant is a TenantControlPlane or a KamajiControlPlane. docs/hosted.md has the command.
#
# A fixed patch cannot do this: Kamaji's lists have no merge keys, so it would replace them.

# The apiserver goes on serving after SIGTERM. Both must fit in Kamaji's grace period of 30 s.
def shutdown_flags: [
  "--shutdown-delay-duration=15s",
  "--shutdown-watch-termination-grace-period=5s"
];

def restricted: {
  runAsNonRoot: true,
  runAsUser: 65532,
  allowPrivilegeEscalation: false,
  readOnlyRootFilesystem: true,
  seccompProfile: {type: "RuntimeDefault"},
  capabilities: {drop: ["ALL"]}
};

def sidecar($port): {
  name: "drainward",
  image: $image,
  imagePullPolicy: "IfNotPresent",
  args: [
    "run",
    "--pod=$(POD_NAMESPACE)/$(POD_NAME)",
    "--apiserver=https://127.0.0.1:\($port)",
    "--ca-cert=/etc/drainward/ca.crt",
    # The Deployment keeps the pool filled, and the apiserver's own stop moves its clients.
    "--min-peers=0",
    "--handoff=none",
    # A withdrawal lasts 2 s x 3 + 4 s, and then for as long as new connections arrive.
    "--check-interval=2s",
    "--check-fall=3",
    "--check-timeout=4s"
  ],
  env: [
    {name: "POD_NAMESPACE", valueFrom: {fieldRef: {fieldPath: "metadata.namespace"}}},
    {name: "POD_NAME", valueFrom: {fieldRef: {fieldPath: "metadata.name"}}}
  ],
  ports: [{name: "drainward", containerPort: 6440}],
  # It takes a Pod that is marked, and not yet deleted, out of the Service.
  readinessProbe: {
    httpGet: {port: "drainward", path: "/healthz"},
    periodSeconds: 2,
    failureThreshold: 3,
    timeoutSeconds: 4
  },
  livenessProbe: {httpGet: {port: "drainward", path: "/livez"}, periodSeconds: 5, timeoutSeconds: 5},
  resources: {requests: {cpu: "10m", memory: "32Mi"}},
  securityContext: restricted,
  volumeMounts: [
    {name: "drainward-state", mountPath: "/var/lib/drainward"},
    {name: "drainward-ca", mountPath: "/etc/drainward", readOnly: true},
    {name: "drainward-token", mountPath: "/var/run/secrets/kubernetes.io/serviceaccount", readOnly: true}
  ]
};

def volumes($tenant): [
  {name: "drainward-state", emptyDir: {}},
  # The certificate alone. This Secret and Kamaji's own volumes also hold the CA's key.
  {name: "drainward-ca", secret: {secretName: "\($tenant)-ca", items: [{key: "ca.crt", path: "ca.crt"}]}},
  {
    name: "drainward-token",
    projected: {sources: [{serviceAccountToken: {path: "token"}}, {configMap: {name: "kube-root-ca.crt"}}]}
  },
  {name: "drainward-bin", emptyDir: {}}
];

# These two are for the optional hook of kamaji-prestop.yaml.
def copier: {
  name: "drainward-copy",
  image: $image,
  imagePullPolicy: "IfNotPresent",
  args: ["copy-to", "/opt/drainward"],
  securityContext: restricted,
  volumeMounts: [{name: "drainward-bin", mountPath: "/opt/drainward"}]
};
def apiserver_mounts: [
  {name: "drainward-bin", mountPath: "/opt/drainward", readOnly: true},
  {name: "drainward-state", mountPath: "/var/lib/drainward", readOnly: true}
];

# Where each kind keeps these fields, below `spec`.
def fields: {
  TenantControlPlane: {
    account: "controlPlane.deployment.serviceAccountName",
    containers: "controlPlane.deployment.additionalContainers",
    init: "controlPlane.deployment.additionalInitContainers",
    volumes: "controlPlane.deployment.additionalVolumes",
    flags: "controlPlane.deployment.extraArgs.apiServer",
    mounts: "controlPlane.deployment.additionalVolumeMounts.apiServer"
  },
  KamajiControlPlane: {
    account: "deployment.serviceAccountName",
    containers: "deployment.extraContainers",
    init: "deployment.extraInitContainers",
    volumes: "deployment.extraVolumes",
    flags: "apiServer.extraArgs",
    mounts: "apiServer.extraVolumeMounts"
  }
};

# An entry of ours from an earlier run is replaced, so running this again upgrades the sidecar.
def add_entries($ours): [.[]? | select(.name | IN($ours[].name) | not)] + $ours;

# A flag that the tenant already has keeps its value.
def add_flags($ours):
  [.[]? | split("=")[0]] as $present | . + [$ours[] | select(split("=")[0] | IN($present[]) | not)];

# A container that would exit at SIGTERM, while the delayed apiserver still needs it.
def exits_early:
  (.name | IN("kine", "konnectivity-server"))
  and .lifecycle.preStop == null
  and any(shutdown_flags[]; startswith("--shutdown-delay-duration"));

if [.items[]?.kind][1] != "Deployment" then error("give the tenant, and then its Deployment") else . end
| .items as [$tenant, {spec: {template: {spec: {containers: $running}}}}]
| if any($tenant.metadata.ownerReferences[]?; .kind == "KamajiControlPlane")
  then error("patch this tenant's KamajiControlPlane, which would undo a change made here") else . end
| (fields[$tenant.kind] | map_values(["spec"] + split("."))) as $at
| [$tenant | getpath($at.containers)[]?.name] as $own
| [$running[] | select(exits_early).name] - $own
| if . != [] then error("first patch the Deployment for \(join(" and ")): see docs/hosted.md") else . end
| ($running[] | select(.name == "kube-apiserver").readinessProbe.httpGet.port) as $port
| def change($path; edit): setpath($path; $tenant | getpath($path) | edit);
  # With the version, the patch is refused if the tenant has changed since it was read.
  {metadata: {resourceVersion: $tenant.metadata.resourceVersion}}
| change($at.account; if IN(null, "", "default") then "drainward" else . end)
| change($at.flags; add_flags(shutdown_flags))
| change($at.mounts; add_entries(apiserver_mounts))
| change($at.volumes; add_entries(volumes($tenant.metadata.name)))
| change($at.init; add_entries([copier]))
# Kamaji rebuilds a container that the tenant lists, so that one's sleep has to be in the list.
| change($at.containers;
    add_entries([sidecar($port)])
    | map(if exits_early then .lifecycle.preStop = {sleep: {seconds: 27}} else . end))

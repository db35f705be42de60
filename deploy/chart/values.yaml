image:
  # The name that scripts/image gives. Import it on the nodes, or name your own copy.
  repository: localhost/drainward
  # If empty, the chart's appVersion. It may end in @sha256:DIGEST.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

agent:
  # Turn it off where static Pods or systemd run the agent.
  enabled: true
  # Keys of config/drainward.yaml. The privileges and the guard's grace period follow from them.
  settings:
    # A DaemonSet needs the API to start, so the balancer should not depend on its port.
    gate: true
  # The members' Nodes, for the guard too. Set a key to null to drop it. While the control-plane
  # label's value is empty here, a Node may have any value for it.
  nodeSelector:
    node-role.kubernetes.io/control-plane: ""
  resources:
    requests: { cpu: 10m, memory: 32Mi }

# Holds `kubectl drain`, and Cluster API's drain.
guard:
  enabled: true
  # How many members there are. Each gets one Pod.
  members: 3
  # For the members' other taints. Never tolerate a cordon.
  extraTolerations: []
  resources:
    requests: { cpu: 1m, memory: 16Mi }

# Protects Pods: it lets each member leave the `kubernetes` Service, and keeps a drained one out. The
# members are those of the last install or upgrade, and `helm template` sees none.
servicePolicy:
  # With `auto`, it is on with the agent, from Kubernetes 1.30.
  enabled: auto

# For a Cluster API management cluster. It protects each Cluster labelled drainward.io/protect=true.
controller:
  enabled: false
  replicas: 2
  holdTimeout: 5m
  answerTimeout: 1m
  # The agents' image. If empty, the controller's own.
  agentImage: ""
  # A repository from which workload clusters pull that image, with the same tag or digest.
  agentMirror: ""
  # A pull secret in the release's namespace. It is copied to each protected cluster.
  agentPullSecret: ""
  # How many Clusters have their agents upgraded at a time.
  waveSize: 3
  # Deploy no agent: only hook Machines, and report.
  hooksOnly: false
  # Serve the Clusters of one namespace, with no right to any other's Secrets.
  watchNamespace: ""
  logFormat: text
  logLevel: info
  nodeSelector: {}
  # Wherever Cluster API's own controllers may run.
  tolerations:
    - { key: node-role.kubernetes.io/control-plane, effect: NoSchedule }
  resources:
    requests: { cpu: 10m, memory: 32Mi }
    limits: { memory: 256Mi }

# The finalizer probe.
webhook:
  enabled: false
  replicas: 2
  # With `all`, ordinary deletes and evictions wait for the probe too.
  hold: forced
  holdTimeout: 5m
  logFormat: text
  logLevel: info
  nodeSelector: {}
  tolerations: []
  resources:
    requests: { cpu: 10m, memory: 32Mi }

# Both kinds need the Prometheus operator's CRDs.
monitoring:
  podMonitor: false
  prometheusRule: false
  # What your Prometheus selects them by.
  labels: {}
  # Monitor the agents that static Pods run, with agent.enabled false.
  staticPods: false
  # The URL of the folder that holds your copy of docs/, for the alerts' links.
  runbookBase: ""

# An ordinary cluster, with nothing of drainward's. The patches are part of the servers' image.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: { name: lab }
spec:
  clusterNetwork: { services: { cidrBlocks: [$SERVICES] } }
  infrastructureRef: { apiGroup: infrastructure.cluster.x-k8s.io, kind: LabCluster, name: lab }
  controlPlaneRef: { apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: lab }
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: LabCluster
metadata: { name: lab }
spec:
  controlPlaneEndpoint: { host: $HOST, port: $PORT }
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: LabMachineTemplate
metadata: { name: lab }
spec:
  template: { spec: { powerCut: false } }
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: lab
  annotations:
    controlplane.cluster.x-k8s.io/skip-coredns: ""
    controlplane.cluster.x-k8s.io/skip-kube-proxy: ""
spec:
  replicas: $REPLICAS
  version: $KUBERNETES
  machineTemplate:
    spec:
      infrastructureRef: { apiGroup: infrastructure.cluster.x-k8s.io, kind: LabMachineTemplate, name: lab }
  kubeadmConfigSpec:
    clusterConfiguration:
      imageRepository: lab.local
      etcd: { local: { imageTag: $ETCD } }
    initConfiguration:
      skipPhases: [preflight, addon]
      patches: { directory: /etc/kubernetes/patches }
      timeouts: { kubernetesAPICallSeconds: 180 }
    joinConfiguration:
      skipPhases: [preflight]
      patches: { directory: /etc/kubernetes/patches }
      timeouts: { kubernetesAPICallSeconds: 180 }
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata: { name: lab }
spec:
  clusterName: lab
  selector: { matchLabels: { cluster.x-k8s.io/control-plane: "" } }
  checks:
    # Most templates wait 300 s.
    unhealthyNodeConditions: [{ type: Ready, status: Unknown, timeoutSeconds: 70 }]
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: { name: worker }
spec:
  clusterName: lab
  version: $KUBERNETES
  infrastructureRef: { apiGroup: infrastructure.cluster.x-k8s.io, kind: LabMachine, name: worker }
  bootstrap:
    configRef: { apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: worker }
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: LabMachine
metadata: { name: worker }
spec: { powerCut: false }
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata: { name: worker }
spec:
  joinConfiguration:
    skipPhases: [preflight]
    patches: { directory: /etc/kubernetes/patches }
    timeouts: { kubernetesAPICallSeconds: 180 }

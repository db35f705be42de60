# yaml-language-server: $schema=drainward.schema.json
#
# Every key is optional. Those that are set here show their defaults. Each key is also a flag
# (--check-interval) and a variable (DRAINWARD_CHECK_INTERVAL), which outrank this file.
# Relative paths are relative to this file. Check it with: drainward config check FILE

# --- The balancer. The agent finds all of this out by itself where it can.
# The cluster's endpoint, for canaries. If not given, from the ConfigMap cluster-info or kubeadm-config.
# endpoint: https://api.example.com:6443
# The least that is waited for when there is no evidence. The interval is otherwise measured.
# check-interval: 10s
# check-fall: 3
# check-rise: 5
# check-timeout: 5s
# Where its checks come from: addresses, or ranges such as 192.0.2.0/28. With none, the gate learns them.
checker: []
# After the detection time, go on withdrawing until no new connection has come for this long.
# Off, but 2s for a sidecar. Keep it below the period of any HTTPS probe of the API port.
# quiet-time: 2s

# --- The member
apiserver: https://127.0.0.1:6443
# The name that each member's serving certificate must cover.
apiserver-name: kubernetes
state-dir: /var/lib/drainward
# From the credential, else the host name.
# node-name: cp1
# Makes the agent a sidecar of this Pod.
# pod: tenant-a/apiserver-0

# --- Credentials. With none, /etc/kubernetes/kubelet.conf, else the Pod's service account.
# kubeconfig: /etc/kubernetes/kubelet.conf
# client-cert: client.crt
# client-key: client.key
# ca-cert: ca.crt

# --- Answering checks
# HTTP and gRPC. A port alone means every address of both IP families.
listen: ":6440"
# Adds HTTPS on the same port.
# tls-cert: health.crt
# tls-key: health.key
# A port that refuses connections while the check fails.
# tcp-listen: ":6441"
# HAProxy's agent-check.
# agent-check-listen: ":6442"
# 404 suits HAProxy's disable-on-404.
withdrawn-status: 503
# For a TCP monitor on the API port that cannot be changed. Needs CAP_NET_ADMIN.
gate: false

# --- Marks, beyond the built-in ones. Write KEY, or KEY=VALUE. A taint may end in :EFFECT.
mark-cordon: true
mark-taint: []
mark-label: []
mark-annotation: []
mark-condition: []

# --- Withdrawing safely
# How many other members must stay in the pool. With 0, a mark always withdraws.
min-peers: 1
# The members, as IP or IP:PORT. With none, from the Endpoints default/kubernetes.
peer: []
hold-timeout: 5m
# Report what would happen, and answer plain readiness.
shadow: false

# --- Handing off
# How to move the connections that remain when a stop is waiting: restart, reset or none.
handoff: restart
# How long an apiserver that has left the kubernetes Service goes on serving, so that every
# kube-proxy hears of it.
service-margin: 5s
# Each node has a proxy that checks nothing, as with Kubespray's nginx. Once the member is out of
# the Service, the gate refuses every host but the members. It needs the Service policy.
node-proxies: false
# Reset the clients' connections when this member is not ready and all others are. With
# `handoff: none` it never does.
shed-when-sick: true
# Says that the balancer keeps its clients' addresses, as OVN does. Canaries also show that.
passthrough: false
# Take a shutdown that logind announces as a mark, and delay it.
logind: false

# text or json
log-format: text
# error, warn, info or debug. Debug explains each decision and each peer's answer.
log-level: info

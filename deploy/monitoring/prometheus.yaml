# For a Prometheus in the cluster that may list and watch Pods. The rules are quiet about a part
# that you do not run.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules/agent.yaml
  - rules/controller.yaml
  - rules/webhook.yaml

scrape_configs:
  # Static Pods have no Service, but their mirror Pods are found like any other.
  - job_name: drainward
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_name]
        regex: drainward;(health|drainward)
      - { source_labels: [__meta_kubernetes_namespace], target_label: namespace }
      - { source_labels: [__meta_kubernetes_pod_node_name], target_label: instance }
      # A sidecar's member is its Pod.
      - source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_name]
        regex: drainward;(.*)
        target_label: instance

  - job_name: drainward-controller
    kubernetes_sd_configs:
      - role: pod
        selectors: [{ role: pod, label: app.kubernetes.io/name=drainward-controller }]
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_name], target_label: instance }

  - job_name: drainward-webhook
    scheme: https
    # No credential is sent. To verify it, give its tls.crt as ca_file, and its Service's name as
    # server_name.
    tls_config: { insecure_skip_verify: true }
    kubernetes_sd_configs:
      - role: pod
        selectors: [{ role: pod, label: app.kubernetes.io/name=drainward-webhook }]
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_name], target_label: instance }

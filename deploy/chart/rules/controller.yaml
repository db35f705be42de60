# It expects the job `drainward-controller`.
groups:
  - name: drainward-controller
    rules:
      - alert: DrainwardControllerDown
        expr: |
          absent(drainward_controller_watching == 1)
          and on () last_over_time(up{job="drainward-controller"}[1d])
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No controller serves drainward's hooks, so a Machine that has one cannot be deleted.
          runbook_url: docs/troubleshooting.md#drainwardcontrollerdown

      # Long enough for a Machine to be made and to join.
      - alert: DrainwardClusterUnprotected
        expr: min by (name) (drainward_controller_cluster_protected) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A rollout of Cluster {{ $labels.name }} would not be safe."
          runbook_url: docs/troubleshooting.md#drainwardclusterunprotected

      - alert: DrainwardLabelIgnored
        expr: max(drainward_controller_watching_clusters) < max(drainward_controller_watching)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The controller cannot follow the Clusters, so their conditions are stale.
          runbook_url: docs/troubleshooting.md#drainwardlabelignored

      - alert: DrainwardUpgradeStopped
        expr: max(drainward_controller_worsened_clusters) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The upgrade of the agents has stopped at a Cluster that got worse.
          runbook_url: docs/troubleshooting.md#drainwardupgradestopped

      - alert: DrainwardMachineNotDrained
        expr: |
          sum by (reason) (increase(
            drainward_controller_releases_total{reason=~"Deadline|AgentDeadline|NodeDead|NoAgent|PeersUnreachable|Unreachable"}[1h]
          )) > 0
        labels: { severity: warning }
        annotations:
          summary: "A Machine was released before it was drained: {{ $labels.reason }}."
          runbook_url: docs/troubleshooting.md#drainwardmachinenotdrained

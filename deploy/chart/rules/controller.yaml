# Load this only where the controller runs: with none, the first alert fires.
groups:
  - name: drainward-controller
    rules:
      - alert: DrainwardControllerDown
        expr: absent(drainward_controller_watching == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No controller serves drainward's hooks, so a Machine that has one cannot be deleted.
          runbook_url: docs/troubleshooting.md#drainwardcontrollerdown

      - alert: DrainwardMachineNotDrained
        expr: |
          sum by (reason) (increase(
            drainward_controller_releases_total{reason=~"Deadline|AgentDeadline|NodeDead|NoAgent|Unreachable"}[1h]
          )) > 0
        labels: { severity: warning }
        annotations:
          summary: "A Machine was released before it was drained: {{ $labels.reason }}."
          runbook_url: docs/troubleshooting.md#drainwardmachinenotdrained

# It expects the job `drainward`.
groups:
  - name: drainward-agent
    rules:
      - alert: DrainwardNoMemberPasses
        expr: |
          max by (namespace) (drainward_passing) == 0
          or (absent(drainward_passing) and on () last_over_time(drainward_passing[1d]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No agent is seen to pass the balancer's check.
          runbook_url: docs/troubleshooting.md#drainwardnomemberpasses

      # An agent whose Pod has gone is no target any more, so only its peers miss it.
      - alert: DrainwardAgentDown
        expr: |
          up{job="drainward"} == 0
          or on (namespace) label_replace(
            max by (namespace) (drainward_peers_without_agent) > 0, "instance", "a member with no target", "", ""
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer.
          runbook_url: docs/troubleshooting.md#drainwardagentdown

      # Only while it passes: a port that refuses its checks cannot count them. The doctor knows
      # which balancers need no check.
      - alert: DrainwardNotChecked
        expr: |
          drainward_last_check_age_seconds > 120 and drainward_passing == 1
          unless ignoring (check) drainward_doctor_level{check="balancer"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No balancer is checking {{ $labels.instance }}.
          runbook_url: docs/troubleshooting.md#drainwardnotchecked

      # A stale watch and its notice are one alert.
      - alert: DrainwardBlind
        expr: |
          max without (object) (
            drainward_notice{topic=~"node|pod|readiness|credential|peers|files"} == 1
            or label_replace(drainward_watch_age_seconds > 60, "topic", "$1", "object", "(.*)")
          )
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} is blind: {{ $labels.topic }}."
          runbook_url: docs/troubleshooting.md#drainwardblind

      - alert: DrainwardImpaired
        expr: drainward_notice{topic!~"node|pod|readiness|credential|peers|files"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A part of the agent on {{ $labels.instance }} does not work: {{ $labels.topic }}."
          runbook_url: docs/troubleshooting.md#drainwardimpaired

      # Longer than a turn, shorter than a hold. A change of reason does not restart the wait.
      - alert: DrainwardDeferred
        expr: max without (reason) (drainward_deferred) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is marked, and stays in the pool."
          runbook_url: docs/troubleshooting.md#drainwarddeferred

      - alert: DrainwardHoldExpired
        expr: increase(drainward_holds_expired_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A hold on {{ $labels.instance }} met its deadline before the member was drained.
          runbook_url: docs/troubleshooting.md#drainwardholdexpired

      - alert: DrainwardBalancerDoesNotLetGo
        expr: drainward_stuck == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has withdrawn, and still gets clients."
          runbook_url: docs/troubleshooting.md#drainwardbalancerdoesnotletgo

      # Critical, since nothing else shows it until the next restart loses requests.
      - alert: DrainwardHookLost
        expr: drainward_stop_held{stop="restart"} == 0 and ignoring (stop) drainward_shadow == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The apiserver on {{ $labels.instance }} has no working preStop hook.
          runbook_url: docs/troubleshooting.md#drainwardhooklost

      - alert: DrainwardGuardMissing
        expr: drainward_guard_missing == 1 and drainward_shadow == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No guard holds a drain of {{ $labels.instance }}.
          runbook_url: docs/troubleshooting.md#drainwardguardmissing

      # As long as `drainward cluster` allows.
      - alert: DrainwardLeftDrained
        expr: sum without (cause) (drainward_marks) > 0 and drainward_passing == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is still marked, and out of the pool."
          runbook_url: docs/troubleshooting.md#drainwardleftdrained

      - alert: DrainwardLeftInShadow
        expr: drainward_shadow == 1
        for: 1d
        labels: { severity: warning }
        annotations:
          summary: The agent on {{ $labels.instance }} is still in shadow mode.
          runbook_url: docs/troubleshooting.md#drainwardleftinshadow

      # The patch that brings the hook also brings the shutdown flags, so its loss is one alert.
      - alert: DrainwardPodsUnprotected
        expr: |
          drainward_doctor_level{check="service"} >= 2
          unless ignoring (check, stop) drainward_stop_held{stop="restart"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Pods would lose requests when the apiserver on {{ $labels.instance }} stops.
          runbook_url: docs/troubleshooting.md#drainwardpodsunprotected

      # Only a fault that has no alert of its own.
      - alert: DrainwardDoctorFault
        expr: |
          drainward_doctor_level{check!="service"} == 3
          unless (drainward_doctor_level{check="agent"} and ignoring (check) drainward_shadow == 1)
          unless ignoring (check, stop) drainward_stop_held{stop="restart"} == 0
          unless ignoring (check, topic) drainward_notice == 1
          unless (drainward_doctor_level{check="balancer"} and ignoring (check) drainward_last_check_age_seconds > 120)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The doctor finds a fault on {{ $labels.instance }}: {{ $labels.check }}."
          runbook_url: docs/troubleshooting.md#drainwarddoctorfault

      - alert: DrainwardCertificateExpires
        expr: drainward_certificate_expiry_timestamp_seconds{job="drainward"} - time() < 14 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The {{ $labels.certificate }} certificate on {{ $labels.instance }} has under 14 days left.
          runbook_url: docs/troubleshooting.md#drainwardcertificateexpires

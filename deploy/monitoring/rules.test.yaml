# For `promtool test rules`. Each alert has series that must fire it, and series that must not.
rule_files: [rules/agent.yaml, rules/controller.yaml, rules/webhook.yaml]
evaluation_interval: 1m
tests:
  - name: one member is enough, in each namespace
    interval: 1m
    input_series:
      - { series: 'drainward_passing{namespace="a", instance="cp1"}', values: 0x20 }
      - { series: 'drainward_passing{namespace="a", instance="cp2"}', values: 1x5 0x14 }
      - { series: 'drainward_passing{namespace="b", instance="cp3"}', values: 1x20 }
    alert_rule_test:
      - { alertname: DrainwardNoMemberPasses, eval_time: 7m, exp_alerts: [] }
      - alertname: DrainwardNoMemberPasses
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: a }
            exp_annotations:
              summary: "No agent is seen to pass the balancer's check."
              runbook_url: docs/troubleshooting.md#drainwardnomemberpasses

  - name: all agents vanish
    interval: 1m
    input_series:
      - { series: 'drainward_passing{instance="cp1"}', values: 1x5 stale }
    alert_rule_test:
      - { alertname: DrainwardNoMemberPasses, eval_time: 5m, exp_alerts: [] }
      - alertname: DrainwardNoMemberPasses
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No agent is seen to pass the balancer's check."
              runbook_url: docs/troubleshooting.md#drainwardnomemberpasses

  - name: a restart is no outage, and other jobs are not ours
    interval: 1m
    input_series:
      - { series: 'up{job="drainward", instance="cp1"}', values: 0x10 }
      - { series: 'up{job="drainward", instance="cp2"}', values: 1x7 0 0 0 }
      - { series: 'up{job="other", instance="cp3"}', values: 0x10 }
    alert_rule_test:
      - { alertname: DrainwardAgentDown, eval_time: 4m, exp_alerts: [] }
      - alertname: DrainwardAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: drainward, instance: cp1 }
            exp_annotations:
              summary: "The agent on cp1 does not answer."
              runbook_url: docs/troubleshooting.md#drainwardagentdown

  - name: a part that was never installed is not missed
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x20 }
    alert_rule_test:
      - { alertname: DrainwardNoMemberPasses, eval_time: 20m, exp_alerts: [] }
      - { alertname: DrainwardControllerDown, eval_time: 20m, exp_alerts: [] }
      - { alertname: DrainwardWebhookDown, eval_time: 20m, exp_alerts: [] }

  - name: the peers miss an agent that is no target, and one that is down is one alert
    interval: 1m
    input_series:
      - { series: 'drainward_peers_without_agent{namespace="a", instance="cp1"}', values: 1x10 }
      - { series: 'drainward_peers_without_agent{namespace="a", instance="cp2"}', values: 1x10 }
      - { series: 'drainward_peers_without_agent{namespace="b", instance="cp3"}', values: 0x10 }
      - { series: 'drainward_peers_without_agent{namespace="c", instance="cp4"}', values: 1x10 }
      - { series: 'up{job="drainward", namespace="c", instance="cp5"}', values: 1x7 0 0 0 }
    alert_rule_test:
      - { alertname: DrainwardAgentDown, eval_time: 4m, exp_alerts: [] }
      - alertname: DrainwardAgentDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: a, instance: a member with no target }
            exp_annotations:
              summary: "The agent on a member with no target does not answer."
              runbook_url: docs/troubleshooting.md#drainwardagentdown

  - name: a guard is missed, but not in shadow mode
    interval: 1m
    input_series:
      - { series: 'drainward_guard_missing{instance="cp1"}', values: 1x20 }
      - { series: 'drainward_shadow{instance="cp1"}', values: 0x20 }
      - { series: 'drainward_guard_missing{instance="cp2"}', values: 1x20 }
      - { series: 'drainward_shadow{instance="cp2"}', values: 1x20 }
      - { series: 'drainward_guard_missing{instance="cp3"}', values: 0x20 }
      - { series: 'drainward_shadow{instance="cp3"}', values: 0x20 }
    alert_rule_test:
      - { alertname: DrainwardGuardMissing, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardGuardMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1 }
            exp_annotations:
              summary: "No guard holds a drain of cp1."
              runbook_url: docs/troubleshooting.md#drainwardguardmissing

  - name: a drain is forgotten, whichever marks it has had
    interval: 1m
    input_series:
      - { series: 'drainward_marks{instance="cp1", cause="command"}', values: 1x20 0x20 }
      - { series: 'drainward_marks{instance="cp1", cause="cordon"}', values: 0x15 1x25 }
      - { series: 'drainward_passing{instance="cp1"}', values: 0x40 }
      - { series: 'drainward_marks{instance="cp2", cause="cordon"}', values: 0x40 }
      - { series: 'drainward_passing{instance="cp2"}', values: 0x40 }
    alert_rule_test:
      - { alertname: DrainwardLeftDrained, eval_time: 29m, exp_alerts: [] }
      - alertname: DrainwardLeftDrained
        eval_time: 31m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1 }
            exp_annotations:
              summary: "cp1 is still marked, and out of the pool."
              runbook_url: docs/troubleshooting.md#drainwardleftdrained

  - name: a trial in shadow mode may last a day
    interval: 4m
    input_series:
      - { series: 'drainward_shadow{instance="cp1"}', values: 1x400 }
    alert_rule_test:
      - { alertname: DrainwardLeftInShadow, eval_time: 23h, exp_alerts: [] }
      - alertname: DrainwardLeftInShadow
        eval_time: 25h
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1 }
            exp_annotations:
              summary: "The agent on cp1 is still in shadow mode."
              runbook_url: docs/troubleshooting.md#drainwardleftinshadow

  - name: only a member that passes must be checked
    interval: 1m
    input_series:
      - { series: 'drainward_last_check_age_seconds{instance="cp1"}', values: 0+60x10 }
      - { series: 'drainward_last_check_age_seconds{instance="cp2"}', values: 9x10 }
      - { series: 'drainward_last_check_age_seconds{instance="cp3"}', values: 0+60x10 }
      - { series: 'drainward_passing{instance="cp1"}', values: 1x10 }
      - { series: 'drainward_passing{instance="cp2"}', values: 1x10 }
      - { series: 'drainward_passing{instance="cp3"}', values: 0x10 }
      - { series: 'drainward_last_check_age_seconds{instance="cp4"}', values: 0+60x10 }
      - { series: 'drainward_passing{instance="cp4"}', values: 1x10 }
      - { series: 'drainward_doctor_level{instance="cp4", check="balancer"}', values: 0x10 }
    alert_rule_test:
      - { alertname: DrainwardNotChecked, eval_time: 7m, exp_alerts: [] }
      - alertname: DrainwardNotChecked
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1 }
            exp_annotations:
              summary: "No balancer is checking cp1."
              runbook_url: docs/troubleshooting.md#drainwardnotchecked

  - name: a notice or a stale watch is blindness, and both are one alert
    interval: 1m
    input_series:
      - { series: 'drainward_notice{instance="cp1", topic="node"}', values: 1x20 }
      - { series: 'drainward_notice{instance="cp2", topic="peers"}', values: 1x20 }
      - { series: 'drainward_notice{instance="cp3", topic="node"}', values: 0x20 }
      - { series: 'drainward_notice{instance="cp3", topic="gate"}', values: 1x20 }
      - { series: 'drainward_notice{instance="cp3", topic="state"}', values: 0x20 }
      - { series: 'drainward_watch_age_seconds{instance="cp1", object="node"}', values: 90+60x20 }
      - { series: 'drainward_watch_age_seconds{instance="cp3", object="node"}', values: 19x20 }
      - { series: 'drainward_watch_age_seconds{instance="cp4", object="pod"}', values: 90+60x20 }
    alert_rule_test:
      - { alertname: DrainwardBlind, eval_time: 4m, exp_alerts: [] }
      - alertname: DrainwardBlind
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1, topic: node }
            exp_annotations:
              summary: "The agent on cp1 is blind: node."
              runbook_url: docs/troubleshooting.md#drainwardblind
          - exp_labels: { severity: warning, instance: cp2, topic: peers }
            exp_annotations:
              summary: "The agent on cp2 is blind: peers."
              runbook_url: docs/troubleshooting.md#drainwardblind
          - exp_labels: { severity: warning, instance: cp4, topic: pod }
            exp_annotations:
              summary: "The agent on cp4 is blind: pod."
              runbook_url: docs/troubleshooting.md#drainwardblind

  - name: every other notice is an impairment
    interval: 1m
    input_series:
      - { series: 'drainward_notice{instance="cp1", topic="node"}', values: 1x20 }
      - { series: 'drainward_notice{instance="cp2", topic="peers"}', values: 1x20 }
      - { series: 'drainward_notice{instance="cp3", topic="node"}', values: 0x20 }
      - { series: 'drainward_notice{instance="cp3", topic="gate"}', values: 1x20 }
      - { series: 'drainward_notice{instance="cp3", topic="state"}', values: 0x20 }
    alert_rule_test:
      - { alertname: DrainwardImpaired, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardImpaired
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp3, topic: gate }
            exp_annotations:
              summary: "A part of the agent on cp3 does not work: gate."
              runbook_url: docs/troubleshooting.md#drainwardimpaired

  - name: a lost hook is one alert, and none in shadow mode
    interval: 1m
    input_series:
      - { series: 'drainward_stop_held{instance="cp1", stop="restart"}', values: 0x20 }
      - { series: 'drainward_shadow{instance="cp1"}', values: 0x20 }
      - { series: 'drainward_doctor_level{instance="cp1", check="service"}', values: 3x20 }
      - { series: 'drainward_doctor_level{instance="cp1", check="shutdown-flags"}', values: 3x20 }
      - { series: 'drainward_stop_held{instance="cp2", stop="restart"}', values: 0x20 }
      - { series: 'drainward_shadow{instance="cp2"}', values: 1x20 }
      - { series: 'drainward_stop_held{instance="cp3", stop="restart"}', values: 1x20 }
      - { series: 'drainward_shadow{instance="cp3"}', values: 0x20 }
      - { series: 'drainward_stop_held{instance="cp3", stop="shutdown"}', values: 0x20 }
    alert_rule_test:
      - { alertname: DrainwardHookLost, eval_time: 9m, exp_alerts: [] }
      - alertname: DrainwardHookLost
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical, instance: cp1, stop: restart }
            exp_annotations:
              summary: "The apiserver on cp1 has no working preStop hook."
              runbook_url: docs/troubleshooting.md#drainwardhooklost
      - { alertname: DrainwardPodsUnprotected, eval_time: 20m, exp_alerts: [] }
      - { alertname: DrainwardDoctorFault, eval_time: 20m, exp_alerts: [] }

  - name: the doctor's findings, where no other alert has them
    interval: 1m
    input_series:
      - { series: 'drainward_stop_held{instance="cp1", stop="restart"}', values: 1x20 }
      - { series: 'drainward_doctor_level{instance="cp1", check="service"}', values: 3x20 }
      - { series: 'drainward_doctor_level{instance="cp2", check="service"}', values: 1x20 }
      - { series: 'drainward_doctor_level{instance="cp2", check="hold-time"}', values: 3x20 }
      - { series: 'drainward_last_check_age_seconds{instance="cp2"}', values: 999x20 }
      - { series: 'drainward_doctor_level{instance="cp2", check="balancer"}', values: 3x20 }
      - { series: 'drainward_doctor_level{instance="cp3", check="credential"}', values: 3x20 }
      - { series: 'drainward_notice{instance="cp3", topic="credential"}', values: 1x20 }
      - { series: 'drainward_doctor_level{instance="cp4", check="agent"}', values: 3x20 }
      - { series: 'drainward_shadow{instance="cp4"}', values: 1x20 }
    alert_rule_test:
      - { alertname: DrainwardPodsUnprotected, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardPodsUnprotected
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1, check: service }
            exp_annotations:
              summary: "Pods would lose requests when the apiserver on cp1 stops."
              runbook_url: docs/troubleshooting.md#drainwardpodsunprotected
      - { alertname: DrainwardDoctorFault, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardDoctorFault
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp2, check: hold-time }
            exp_annotations:
              summary: "The doctor finds a fault on cp2: hold-time."
              runbook_url: docs/troubleshooting.md#drainwarddoctorfault

  - name: a balancer that does not let go
    interval: 1m
    input_series:
      - { series: 'drainward_stuck{instance="cp1"}', values: 0 1 1 1 }
      - { series: 'drainward_stuck{instance="cp2"}', values: 0x3 }
    alert_rule_test:
      - { alertname: DrainwardBalancerDoesNotLetGo, eval_time: 1m, exp_alerts: [] }
      - alertname: DrainwardBalancerDoesNotLetGo
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1 }
            exp_annotations:
              summary: "cp1 has withdrawn, and still gets clients."
              runbook_url: docs/troubleshooting.md#drainwardbalancerdoesnotletgo

  - name: a deferral counts across its reasons, and a turn is none
    interval: 1m
    input_series:
      - { series: 'drainward_deferred{instance="cp1", reason="peers-unknown"}', values: 1 1 0 0 }
      - { series: 'drainward_deferred{instance="cp1", reason="too-few-peers"}', values: 0 0 1 1 }
      - { series: 'drainward_deferred{instance="cp2", reason="awaiting-turn"}', values: 0 0 1 1 }
    alert_rule_test:
      - { alertname: DrainwardDeferred, eval_time: 1m, exp_alerts: [] }
      - alertname: DrainwardDeferred
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1 }
            exp_annotations:
              summary: "cp1 is marked, and stays in the pool."
              runbook_url: docs/troubleshooting.md#drainwarddeferred

  - name: an expiry is reported for an hour, though its member is gone
    interval: 1m
    input_series:
      - { series: 'drainward_holds_expired_total{instance="cp1"}', values: 0x4 1 stale }
      - { series: 'drainward_holds_expired_total{instance="cp2"}', values: 2x9 0x60 }
    alert_rule_test:
      - { alertname: DrainwardHoldExpired, eval_time: 4m, exp_alerts: [] }
      - alertname: DrainwardHoldExpired
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, instance: cp1 }
            exp_annotations:
              summary: "A hold on cp1 met its deadline before the member was drained."
              runbook_url: docs/troubleshooting.md#drainwardholdexpired
      - { alertname: DrainwardHoldExpired, eval_time: 70m, exp_alerts: [] }

  - name: 13 days are too few for an agent, and 15 enough
    interval: 1m
    input_series:
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward", instance="cp1", certificate="client"}', values: 1123200x20 }
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward", instance="cp1", certificate="ca"}', values: 1296000x20 }
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward-webhook", instance="w1", certificate="serving"}', values: 1123200x20 }
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward-webhook", instance="w2", certificate="serving"}', values: 1296000x20 }
    alert_rule_test:
      - { alertname: DrainwardCertificateExpires, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardCertificateExpires
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: drainward, instance: cp1, certificate: client }
            exp_annotations:
              summary: "The client certificate on cp1 has under 14 days left."
              runbook_url: docs/troubleshooting.md#drainwardcertificateexpires

  - name: 13 days are too few for the webhook, and 15 enough
    interval: 1m
    input_series:
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward", instance="cp1", certificate="client"}', values: 1123200x20 }
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward", instance="cp1", certificate="ca"}', values: 1296000x20 }
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward-webhook", instance="w1", certificate="serving"}', values: 1123200x20 }
      - { series: 'drainward_certificate_expiry_timestamp_seconds{job="drainward-webhook", instance="w2", certificate="serving"}', values: 1296000x20 }
    alert_rule_test:
      - { alertname: DrainwardWebhookCertificateExpires, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardWebhookCertificateExpires
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: drainward-webhook, instance: w1, certificate: serving }
            exp_annotations:
              summary: "The certificate of w1 has under 14 days left."
              runbook_url: docs/troubleshooting.md#drainwardwebhookcertificateexpires

  - name: a standby does not serve
    interval: 1m
    input_series:
      - { series: 'drainward_controller_watching{instance="c1"}', values: 1x10 stale }
      - { series: 'drainward_controller_watching{instance="c2"}', values: 0x20 }
      - { series: 'up{job="drainward-controller", instance="c1"}', values: 1x10 stale }
    alert_rule_test:
      - { alertname: DrainwardControllerDown, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardControllerDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No controller serves drainward's hooks, so a Machine that has one cannot be deleted."
              runbook_url: docs/troubleshooting.md#drainwardcontrollerdown

  - name: a Machine that joins is no news
    interval: 1m
    input_series:
      - { series: 'drainward_controller_cluster_protected{name="a/joins"}', values: 0x20 1x20 }
      - { series: 'drainward_controller_cluster_protected{name="a/shut"}', values: 0x40 }
      - { series: 'drainward_controller_worsened_clusters', values: 0x20 1x20 }
      - { series: 'drainward_controller_watching{instance="c1"}', values: 1x40 }
      - { series: 'drainward_controller_watching_clusters{instance="c1"}', values: 1x18 0x22 }
      - { series: 'drainward_controller_watching_clusters{instance="c2"}', values: 0x40 }
    alert_rule_test:
      - { alertname: DrainwardClusterUnprotected, eval_time: 20m, exp_alerts: [] }
      - { alertname: DrainwardUpgradeStopped, eval_time: 20m, exp_alerts: [] }
      - { alertname: DrainwardLabelIgnored, eval_time: 20m, exp_alerts: [] }
      - alertname: DrainwardClusterUnprotected
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, name: a/shut }
            exp_annotations:
              summary: "A rollout of Cluster a/shut would not be safe."
              runbook_url: docs/troubleshooting.md#drainwardclusterunprotected
      - alertname: DrainwardUpgradeStopped
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "The upgrade of the agents has stopped at a Cluster that got worse."
              runbook_url: docs/troubleshooting.md#drainwardupgradestopped
      - alertname: DrainwardLabelIgnored
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "The controller cannot follow the Clusters, so their conditions are stale."
              runbook_url: docs/troubleshooting.md#drainwardlabelignored

  - name: a drained Machine is no news
    interval: 1m
    input_series:
      - { series: 'drainward_controller_releases_total{reason="Drained"}', values: 0+1x70 }
      - { series: 'drainward_controller_releases_total{reason="Deadline"}', values: 0x4 1x65 }
      - { series: 'drainward_controller_releases_total{reason="NoAgent"}', values: 0x70 }
    alert_rule_test:
      - { alertname: DrainwardMachineNotDrained, eval_time: 4m, exp_alerts: [] }
      - alertname: DrainwardMachineNotDrained
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, reason: Deadline }
            exp_annotations:
              summary: "A Machine was released before it was drained: Deadline."
              runbook_url: docs/troubleshooting.md#drainwardmachinenotdrained
      - { alertname: DrainwardMachineNotDrained, eval_time: 70m, exp_alerts: [] }

  - name: one replica of the webhook is enough
    interval: 1m
    input_series:
      - { series: 'up{job="drainward-webhook", instance="w1"}', values: 1x10 0x9 }
      - { series: 'up{job="drainward-webhook", instance="w2"}', values: 0x20 }
      - { series: 'up{job="other"}', values: 1x20 }
    alert_rule_test:
      - { alertname: DrainwardWebhookDown, eval_time: 14m, exp_alerts: [] }
      - alertname: DrainwardWebhookDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "No webhook answers, so no Pod's deletion is held."
              runbook_url: docs/troubleshooting.md#drainwardwebhookdown

  - name: a deletion that is held is no news
    interval: 1m
    input_series:
      - { series: 'drainward_webhook_reviews_total{outcome="held"}', values: 0+1x70 }
      - { series: 'drainward_webhook_reviews_total{outcome="deadline"}', values: 0x4 1x65 }
      - { series: 'drainward_webhook_reviews_total{outcome="error"}', values: 0x70 }
    alert_rule_test:
      - { alertname: DrainwardDeletionNotHeld, eval_time: 4m, exp_alerts: [] }
      - alertname: DrainwardDeletionNotHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, outcome: deadline }
            exp_annotations:
              summary: "A Pod was deleted without passing its probe: deadline."
              runbook_url: docs/troubleshooting.md#drainwarddeletionnotheld
      - { alertname: DrainwardDeletionNotHeld, eval_time: 70m, exp_alerts: [] }

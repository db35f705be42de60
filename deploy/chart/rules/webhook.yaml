# It expects the job `drainward-webhook`.
groups:
  - name: drainward-webhook
    rules:
      - alert: DrainwardWebhookDown
        expr: |
          absent(up{job="drainward-webhook"} == 1)
          and on () last_over_time(up{job="drainward-webhook"}[1d])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No webhook answers, so no Pod's deletion is held.
          runbook_url: docs/troubleshooting.md#drainwardwebhookdown

      - alert: DrainwardDeletionNotHeld
        expr: |
          sum by (outcome) (increase(
            drainward_webhook_reviews_total{outcome=~"deadline|malformed|error"}[1h]
          )) > 0
        labels: { severity: warning }
        annotations:
          summary: "A Pod was deleted without passing its probe: {{ $labels.outcome }}."
          runbook_url: docs/troubleshooting.md#drainwarddeletionnotheld

      - alert: DrainwardWebhookCertificateExpires
        expr: drainward_certificate_expiry_timestamp_seconds{job="drainward-webhook"} - time() < 14 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The certificate of {{ $labels.instance }} has under 14 days left.
          runbook_url: docs/troubleshooting.md#drainwardwebhookcertificateexpires

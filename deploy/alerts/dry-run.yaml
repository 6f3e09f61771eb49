# Prometheus rules for a dry run, in place of rules.yaml. Each alert has an entry in docs/runbook.md.
groups:
- name: nodepulse-dry-run
  rules:
  - alert: NodepulseDryRunNotWorking
    expr: absent(nodepulse_dry_run == 1 and nodepulse_caches_full == 1 and nodepulse_blind == 0)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "No dry run sees the cluster, so a lack of disagreements means nothing."
      runbook_url: docs/runbook.md#nodepulsedryrunnotworking
  - alert: NodepulseDryRunDisagrees
    expr: |-
      sum by (cause) (
        increase(nodepulse_disagreement_causes_total[1h]) > 0
        or (nodepulse_disagreement_causes_total unless nodepulse_disagreement_causes_total offset 1h)
      ) > 0
    labels: {severity: info}
    annotations:
      summary: "The dry run and stock disagreed in the last hour: {{ $labels.cause }}."
      runbook_url: docs/runbook.md#nodepulsedryrundisagrees

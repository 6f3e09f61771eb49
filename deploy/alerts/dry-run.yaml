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
        increase(nodepulse_disagreements_total[1h]) > 0
        or (nodepulse_disagreements_total unless nodepulse_disagreements_total offset 1h)
      ) > 0
    labels: {severity: info}
    annotations:
      summary: "The dry run and kube-controller-manager disagreed in the last hour: {{ $labels.cause }}."
      runbook_url: docs/runbook.md#nodepulsedryrundisagrees
  - alert: NodepulseNobodyInCharge
    expr: max without (instance, pod) (nodepulse_unattended) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "Neither kube-controller-manager nor nodepulse does the work of {{ $labels.controller }}."
      runbook_url: docs/runbook.md#nodepulsenobodyincharge

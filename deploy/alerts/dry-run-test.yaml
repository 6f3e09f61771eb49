# promtool test rules deploy/alerts/dry-run-test.yaml
rule_files: [dry-run.yaml]
evaluation_interval: 1m
tests:
- name: a dry run that is blind, and its first disagreement
  interval: 1m
  input_series:
  - {series: 'nodepulse_dry_run{instance="a"}', values: 1x80}
  - {series: 'nodepulse_caches_full{instance="a"}', values: 1x80}
  - {series: 'nodepulse_blind{instance="a"}', values: 1x20 0x60}
  - {series: 'nodepulse_disagreements_total{instance="a",action="mark-unknown",cause="clock"}', values: _ 1x80}
  alert_rule_test:
  - {alertname: NodepulseDryRunNotWorking, eval_time: 9m}
  - alertname: NodepulseDryRunNotWorking
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "No dry run sees the cluster, so a lack of disagreements means nothing."
        runbook_url: docs/runbook.md#nodepulsedryrunnotworking
  - {alertname: NodepulseDryRunDisagrees, eval_time: 0m}
  - alertname: NodepulseDryRunDisagrees
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: info, cause: clock}
      exp_annotations:
        summary: "The dry run and kube-controller-manager disagreed in the last hour: clock."
        runbook_url: docs/runbook.md#nodepulsedryrundisagrees
  - {alertname: NodepulseDryRunNotWorking, eval_time: 70m}
  - {alertname: NodepulseDryRunDisagrees, eval_time: 70m}
- name: nobody is in charge for longer than a swap takes
  interval: 1m
  input_series:
  - {series: 'nodepulse_unattended{instance="a",controller="node-lifecycle-controller"}', values: 0 1x9}
  alert_rule_test:
  - {alertname: NodepulseNobodyInCharge, eval_time: 2m}
  - alertname: NodepulseNobodyInCharge
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, controller: node-lifecycle-controller}
      exp_annotations:
        summary: "Neither kube-controller-manager nor nodepulse does the work of node-lifecycle-controller."
        runbook_url: docs/runbook.md#nodepulsenobodyincharge

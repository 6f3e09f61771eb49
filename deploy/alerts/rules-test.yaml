# promtool test rules deploy/alerts/rules-test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
- name: a handover is quiet, and no leader for two minutes is not
  interval: 1m
  input_series:
  - {series: 'nodepulse_leader{instance="a"}', values: 1 1 0 0 0 0 0 0 0}
  - {series: 'nodepulse_leader{instance="b"}', values: 0 0 0 1 1 0 0 0 0}
  alert_rule_test:
  - {alertname: NodepulseNoLeader, eval_time: 4m}
  - {alertname: NodepulseNoLeader, eval_time: 6m}
  - alertname: NodepulseNoLeader
    eval_time: 7m
    exp_alerts: &no-leader
    - exp_labels: {severity: critical}
      exp_annotations: {summary: "No nodepulse replica leads, so dead nodes go unnoticed."}
- name: no replica at all
  interval: 1m
  alert_rule_test:
  - {alertname: NodepulseNoLeader, eval_time: 2m, exp_alerts: *no-leader}
- name: mass silence fires at once, and once for two replicas
  interval: 1m
  input_series:
  - {series: 'nodepulse_held_nodes{instance="a",hold="mass-silence"}', values: 0 9}
  - {series: 'nodepulse_held_nodes{instance="b",hold="mass-silence"}', values: 0 8}
  alert_rule_test:
  - {alertname: NodepulseMassSilence, eval_time: 0m}
  - alertname: NodepulseMassSilence
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, hold: mass-silence}
      exp_annotations: {summary: Most workers in every zone are quiet. The pods of 9 nodes are left in their Services.}
- name: a brake that turns into full disruption counts as one hold, and the rate limit as none
  interval: 1m
  input_series:
  - {series: 'nodepulse_held_nodes{instance="a",hold="zone-brake"}', values: 3x5 0x10}
  - {series: 'nodepulse_held_nodes{instance="a",hold="full-disruption"}', values: 0x5 4x10}
  - {series: 'nodepulse_held_nodes{instance="a",hold="rate-limit"}', values: 7x16}
  alert_rule_test:
  - {alertname: NodepulseEvictionsHeld, eval_time: 9m}
  - alertname: NodepulseEvictionsHeld
    eval_time: 10m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: A zone brake or full disruption holds the eviction of 4 nodes.}
- name: a long pause, a rejected policy and overdue pods
  interval: 1m
  input_series:
  - {series: 'nodepulse_paused{instance="a"}', values: 1x125}
  - {series: 'nodepulse_policy_valid{instance="a"}', values: 1 0x10}
  - {series: 'nodepulse_overdue_pods{instance="a"}', values: 5 0 2x10}
  alert_rule_test:
  - {alertname: NodepulsePaused, eval_time: 119m}
  - alertname: NodepulsePaused
    eval_time: 2h
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: Evictions have been paused for over two hours.}
  - {alertname: NodepulsePolicyRejected, eval_time: 5m}
  - alertname: NodepulsePolicyRejected
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "The stored policy is rejected, and the last good one is in force."}
  - {alertname: NodepulseEvictionOverdue, eval_time: 6m}
  - alertname: NodepulseEvictionOverdue
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations: {summary: "2 pods are due and not held, but have not been deleted."}

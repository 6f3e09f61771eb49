# Prometheus rules. Each alert has an entry of the same name in docs/runbook.md.
groups:
- name: nodepulse
  rules:
  - alert: NodepulseNoLeader
    expr: absent(nodepulse_leader == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No nodepulse replica leads, so dead nodes go unnoticed.
  - alert: NodepulseMassSilence
    expr: max without (instance, pod) (nodepulse_held_nodes{hold="mass-silence"}) > 0
    labels: {severity: critical}
    annotations:
      summary: "Most workers in every zone are quiet. The pods of {{ $value }} nodes are left in their Services."
  - alert: NodepulseEvictionsHeld
    # One sum for both holds, so that a change from one to the other does not restart the wait.
    expr: max without (instance, pod) (sum without (hold) (nodepulse_held_nodes{hold=~"zone-brake|full-disruption"})) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "A zone brake or full disruption holds the eviction of {{ $value }} nodes."
  - alert: NodepulsePaused
    expr: max without (instance, pod) (nodepulse_paused) == 1
    for: 2h
    labels: {severity: warning}
    annotations:
      summary: Evictions have been paused for over two hours.
  - alert: NodepulsePolicyRejected
    expr: min without (instance, pod) (nodepulse_policy_valid) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The stored policy is rejected, and the last good one is in force.
  - alert: NodepulseEvictionOverdue
    expr: max without (instance, pod) (nodepulse_overdue_pods) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} pods are due and not held, but have not been deleted."

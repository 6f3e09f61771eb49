# Prometheus rules for etcd care. Each alert has an entry in docs/runbook.md.
groups:
- name: nodepulse-etcd
  rules:
  - alert: NodepulseEtcdNoLeader
    expr: absent(nodepulse_etcd_lock_held == 1)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "No replica of etcd care holds the lock, so members are neither defragmented nor removed."
      runbook_url: docs/runbook.md#nodepulseetcdnoleader
  - alert: NodepulseEtcdCannotRead
    expr: nodepulse_etcd_condition{type="MembersDegraded"} == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot read the etcd members."
      runbook_url: docs/runbook.md#nodepulseetcdcannotread
  # Available is 0 too while no member can be read. The members' series are absent then.
  - alert: NodepulseEtcdNoQuorum
    expr: max(nodepulse_etcd_condition{type="Available"}) == 0 and on () nodepulse_etcd_member_healthy
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "etcd has no quorum."
      runbook_url: docs/runbook.md#nodepulseetcdnoquorum
  - alert: NodepulseEtcdMemberUnhealthy
    expr: max by (member, id) (nodepulse_etcd_member_healthy) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The etcd member {{ $labels.member }} ({{ $labels.id }}) is unhealthy."
      runbook_url: docs/runbook.md#nodepulseetcdmemberunhealthy
  - alert: NodepulseEtcdNearQuota
    expr: max by (member, id) (nodepulse_etcd_db_size_bytes / ignoring (member, id) group_left nodepulse_etcd_quota_bytes) > 0.8
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The etcd member {{ $labels.member }} takes over 80% of its quota."
      runbook_url: docs/runbook.md#nodepulseetcdnearquota
  - alert: NodepulseEtcdNoSpace
    expr: max(nodepulse_etcd_condition{type="NoSpace"}) == 1
    labels: {severity: critical}
    annotations:
      summary: "etcd has reached its quota, and refuses writes."
      runbook_url: docs/runbook.md#nodepulseetcdnospace
  - alert: NodepulseEtcdDefragDegraded
    expr: max(nodepulse_etcd_condition{type="DefragDegraded"}) == 1
    # A standby cannot tell a turn that is under way from one that did not finish.
    for: 6m
    labels: {severity: warning}
    annotations:
      summary: "Defragmentation has stopped at a turn that went wrong, or keeps failing on a member."
      runbook_url: docs/runbook.md#nodepulseetcddefragdegraded
  - alert: NodepulseEtcdMembershipBlocked
    expr: max(nodepulse_etcd_condition{type="MembershipBlocked"}) == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "A change of etcd membership waits for a person."
      runbook_url: docs/runbook.md#nodepulseetcdmembershipblocked

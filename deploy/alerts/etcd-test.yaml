# promtool test rules deploy/alerts/etcd-test.yaml
rule_files: [etcd.yaml]
evaluation_interval: 1m
tests:
- name: the lock is lost, and another replica takes it
  interval: 1m
  input_series:
  - {series: 'nodepulse_etcd_lock_held{instance="a"}', values: 1x4 0x30}
  - {series: 'nodepulse_etcd_lock_held{instance="b"}', values: 0x19 1x15}
  alert_rule_test:
  - {alertname: NodepulseEtcdNoLeader, eval_time: 14m}
  - alertname: NodepulseEtcdNoLeader
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "No replica of etcd care holds the lock, so members are neither defragmented nor removed."
        runbook_url: docs/runbook.md#nodepulseetcdnoleader
  - {alertname: NodepulseEtcdNoLeader, eval_time: 20m}
- name: a replica that reads nothing is no loss of the quorum
  interval: 1m
  input_series:
  - {series: 'nodepulse_etcd_condition{instance="a",type="MembersDegraded"}', values: 1x9 0x5}
  - {series: 'nodepulse_etcd_condition{instance="a",type="Available"}', values: 0x9 1x5}
  alert_rule_test:
  - {alertname: NodepulseEtcdCannotRead, eval_time: 4m}
  - {alertname: NodepulseEtcdCannotRead, eval_time: 10m}
  - alertname: NodepulseEtcdCannotRead
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, instance: a, type: MembersDegraded}
      exp_annotations:
        summary: "a cannot read the etcd members."
        runbook_url: docs/runbook.md#nodepulseetcdcannotread
  - {alertname: NodepulseEtcdNoQuorum, eval_time: 5m}
- name: one replica is cut off, and then the quorum goes
  interval: 1m
  input_series:
  - {series: 'nodepulse_etcd_condition{instance="a",type="Available"}', values: 0x20}
  - {series: 'nodepulse_etcd_condition{instance="b",type="Available"}', values: 1x9 0x4 1x5}
  - {series: 'nodepulse_etcd_member_healthy{instance="a",member="cp2",id="2"}', values: 0x20}
  - {series: 'nodepulse_etcd_member_healthy{instance="b",member="cp2",id="2"}', values: 1x9 0x9 1}
  alert_rule_test:
  - {alertname: NodepulseEtcdNoQuorum, eval_time: 9m}
  - {alertname: NodepulseEtcdNoQuorum, eval_time: 10m}
  - {alertname: NodepulseEtcdNoQuorum, eval_time: 15m}
  - alertname: NodepulseEtcdNoQuorum
    eval_time: 11m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "etcd has no quorum."
        runbook_url: docs/runbook.md#nodepulseetcdnoquorum
  - {alertname: NodepulseEtcdMemberUnhealthy, eval_time: 14m}
  - {alertname: NodepulseEtcdMemberUnhealthy, eval_time: 20m}
  - alertname: NodepulseEtcdMemberUnhealthy
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, member: cp2, id: "2"}
      exp_annotations:
        summary: "The etcd member cp2 (2) is unhealthy."
        runbook_url: docs/runbook.md#nodepulseetcdmemberunhealthy
- name: one member grows, and is defragmented
  interval: 1m
  input_series:
  - {series: 'nodepulse_etcd_quota_bytes{instance="a"}', values: 100x30}
  - {series: 'nodepulse_etcd_db_size_bytes{instance="a",member="cp1",id="1"}', values: 80x30}
  - {series: 'nodepulse_etcd_db_size_bytes{instance="a",member="cp2",id="2"}', values: 81x19 40x10}
  alert_rule_test:
  - {alertname: NodepulseEtcdNearQuota, eval_time: 14m}
  - {alertname: NodepulseEtcdNearQuota, eval_time: 20m}
  - alertname: NodepulseEtcdNearQuota
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning, member: cp2, id: "2"}
      exp_annotations:
        summary: "The etcd member cp2 takes over 80% of its quota."
        runbook_url: docs/runbook.md#nodepulseetcdnearquota
- name: conditions that come and go
  interval: 1m
  input_series:
  - {series: 'nodepulse_etcd_condition{instance="a",type="NoSpace"}', values: 0 1 0x40}
  - {series: 'nodepulse_etcd_condition{instance="a",type="DefragDegraded"}', values: 0 0 1x6 0x40}
  - {series: 'nodepulse_etcd_condition{instance="b",type="DefragDegraded"}', values: 0x40}
  - {series: 'nodepulse_etcd_condition{instance="a",type="MembershipBlocked"}', values: 1x34 0x5}
  alert_rule_test:
  - {alertname: NodepulseEtcdNoSpace, eval_time: 0m}
  - {alertname: NodepulseEtcdNoSpace, eval_time: 2m}
  - alertname: NodepulseEtcdNoSpace
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "etcd has reached its quota, and refuses writes."
        runbook_url: docs/runbook.md#nodepulseetcdnospace
  - {alertname: NodepulseEtcdDefragDegraded, eval_time: 7m}
  - {alertname: NodepulseEtcdDefragDegraded, eval_time: 9m}
  - alertname: NodepulseEtcdDefragDegraded
    eval_time: 8m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "Defragmentation has stopped at a turn that went wrong, or keeps failing on a member."
        runbook_url: docs/runbook.md#nodepulseetcddefragdegraded
  - {alertname: NodepulseEtcdMembershipBlocked, eval_time: 29m}
  - {alertname: NodepulseEtcdMembershipBlocked, eval_time: 35m}
  - alertname: NodepulseEtcdMembershipBlocked
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "A change of etcd membership waits for a person."
        runbook_url: docs/runbook.md#nodepulseetcdmembershipblocked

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
      exp_annotations:
        summary: "No nodepulse replica leads, so dead nodes go unnoticed."
        runbook_url: docs/runbook.md#nodepulsenoleader
- name: no replica at all
  interval: 1m
  alert_rule_test:
  - {alertname: NodepulseNoLeader, eval_time: 2m, exp_alerts: *no-leader}
- name: stock is back in charge, but a standby's metrics under its names do not count
  interval: 1m
  input_series:
  - {series: 'nodepulse_leader{job="nodepulse",instance="a"}', values: 0x9}
  - {series: 'node_collector_zone_size{job="nodepulse",instance="a"}', values: 3x9}
  - {series: 'taint_eviction_controller_pod_deletions_total{job="nodepulse",instance="a"}', values: 0x9}
  - {series: 'node_collector_zone_size{job="stock",instance="b"}', values: 3x9}
  - {series: 'taint_eviction_controller_pod_deletions_total{job="stock",instance="b"}', values: _x5 0x4}
  alert_rule_test:
  - {alertname: NodepulseNoLeader, eval_time: 4m, exp_alerts: *no-leader}
  - {alertname: NodepulseNoLeader, eval_time: 5m}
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
      exp_annotations:
        summary: Most workers lost their heartbeats together. The pods of 9 nodes are left in their Services.
        runbook_url: docs/runbook.md#nodepulsemasssilence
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
      exp_annotations:
        summary: A zone brake or full disruption holds the eviction of 4 nodes.
        runbook_url: docs/runbook.md#nodepulseevictionsheld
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
      exp_annotations:
        summary: Evictions have been paused for over two hours.
        runbook_url: docs/runbook.md#nodepulsepaused
  - {alertname: NodepulsePolicyRejected, eval_time: 5m}
  - alertname: NodepulsePolicyRejected
    eval_time: 6m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "The stored policy is rejected, and is not in force."
        runbook_url: docs/runbook.md#nodepulsepolicyrejected
  - {alertname: NodepulseEvictionOverdue, eval_time: 6m}
  - alertname: NodepulseEvictionOverdue
    eval_time: 7m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "2 pods are due and not held, but have not been deleted."
        runbook_url: docs/runbook.md#nodepulseevictionoverdue
- name: a leader that is blind on and off, but neither a standby nor a short outage
  interval: 1m
  input_series:
  - {series: 'nodepulse_leader{instance="a"}', values: 1x40}
  - {series: 'nodepulse_blind{instance="a"}', values: 0x5 1 0x9 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
  - {series: 'nodepulse_api_trouble{instance="a"}', values: 0x15 1x24}
  - {series: 'nodepulse_leader{instance="b"}', values: 0x40}
  - {series: 'nodepulse_blind{instance="b"}', values: 1x40}
  alert_rule_test:
  - {alertname: NodepulseBlind, eval_time: 8m}
  - alertname: NodepulseBlind
    eval_time: 22m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "The API server is not serving kubelets, so nodepulse cannot tell which nodes are dead."
        runbook_url: docs/runbook.md#nodepulseblind
  - {alertname: NodepulseSlowed, eval_time: 22m}
  - alertname: NodepulseSlowed
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "Requests of nodepulse keep failing or timing out, so failovers are late."
        runbook_url: docs/runbook.md#nodepulseslowed
- name: caches that never fill, and a watch that fails later
  interval: 1m
  input_series:
  - {series: 'nodepulse_leader{instance="a"}', values: 1x20}
  - {series: 'nodepulse_caches_full{instance="a"}', values: 0x6 1x13}
  - {series: 'nodepulse_watch_failing{instance="a",resource="pods"}', values: 0x9 1x10}
  alert_rule_test:
  - alertname: NodepulseCacheFailing
    eval_time: 5m
    exp_alerts: &cache-failing
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: The leader cannot list or watch something that it needs.
        runbook_url: docs/runbook.md#nodepulsecachefailing
  - {alertname: NodepulseCacheFailing, eval_time: 9m}
  - {alertname: NodepulseCacheFailing, eval_time: 15m, exp_alerts: *cache-failing}
- name: a stalled step, an unconfirmed mass silence and an unreadable policy
  interval: 1m
  input_series:
  - {series: 'nodepulse_stalled_nodes{instance="a",step="verdict"}', values: 2x5}
  - {series: 'nodepulse_held_nodes{instance="a",hold="unconfirmed"}', values: 9x5}
  - {series: 'nodepulse_policy_unreadable{instance="a"}', values: 1x5}
  alert_rule_test:
  - {alertname: NodepulseStalled, eval_time: 2m}
  - alertname: NodepulseStalled
    eval_time: 3m
    exp_alerts:
    - exp_labels: {severity: critical, step: verdict}
      exp_annotations:
        summary: The verdict of 2 nodes is due and does not go through.
        runbook_url: docs/runbook.md#nodepulsestalled
  - {alertname: NodepulseUnconfirmed, eval_time: 1m}
  - alertname: NodepulseUnconfirmed
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical, hold: unconfirmed}
      exp_annotations:
        summary: "9 nodes look like a mass silence, and the list of Leases that would confirm it fails."
        runbook_url: docs/runbook.md#nodepulseunconfirmed
  - alertname: NodepulsePolicyUnreadable
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "No policy can be read, so all NoExecute taints and deletions are held."
        runbook_url: docs/runbook.md#nodepulsepolicyunreadable
- name: fencing, of which only the leader's view counts
  interval: 1m
  input_series:
  - {series: 'nodepulse_leader{instance="a"}', values: 1x20}
  - {series: 'nodepulse_leader{instance="b"}', values: 0x20}
  - {series: 'nodepulse_fence_nodes{instance="a",state="running"}', values: 0 2x20}
  - {series: 'nodepulse_fence_nodes{instance="a",state="failing"}', values: 2x20}
  - {series: 'nodepulse_fence_nodes{instance="b",state="untrusted"}', values: 9x20}
  - {series: 'nodepulse_fence_nodes{instance="a",state="returning"}', values: 2x20}
  - {series: 'nodepulse_fence_nodes{instance="a",state="off"}', values: 9x20}
  - {series: 'nodepulse_fence_attention{instance="a",cause="left-off",node="db-1"}', values: 1x20}
  - {series: 'nodepulse_fence_attention{instance="b",cause="left-off",node="db-9"}', values: 1x20}
  - {series: 'nodepulse_fence_attention{instance="a",cause="awaits-replica",node="db-2"}', values: 1x20}
  - {series: 'nodepulse_fencing_stopped{instance="a"}', values: 1x20}
  - {series: 'nodepulse_latched_nodes{instance="a"}', values: 0 2x20}
  - {series: 'nodepulse_fencing_file_valid{instance="b"}', values: 0x20}
  alert_rule_test:
  - {alertname: NodepulseFencedNodeRunning, eval_time: 0m}
  - alertname: NodepulseFencedNodeRunning
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "2 fenced nodes had not been off, so their workloads may have run twice."
        runbook_url: docs/runbook.md#nodepulsefencednoderunning
  - {alertname: NodepulseFencingStopped, eval_time: 0m}
  - alertname: NodepulseFencingStopped
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "Fencing is halted or cannot use its ledger, so no database fails over."
        runbook_url: docs/runbook.md#nodepulsefencingstopped
  - {alertname: NodepulseFenceDeviceFailing, eval_time: 1m}
  - alertname: NodepulseFenceDeviceFailing
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "A fence device of 2 nodes fails or is not trusted."
        runbook_url: docs/runbook.md#nodepulsefencedevicefailing
  - {alertname: NodepulseFenceStuck, eval_time: 14m}
  - alertname: NodepulseFenceStuck
    eval_time: 15m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "The fence of 2 nodes is held, or does not finish."
        runbook_url: docs/runbook.md#nodepulsefencestuck
  - {alertname: NodepulseMachineLeftOff, eval_time: 4m}
  - alertname: NodepulseMachineLeftOff
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, node: db-1}
      exp_annotations:
        summary: "The machine of db-1 is off and empty, and waits for somebody to power it on."
        runbook_url: docs/runbook.md#nodepulsemachineleftoff
  - {alertname: NodepulsePowerOffAwaitsReplica, eval_time: 4m}
  - alertname: NodepulsePowerOffAwaitsReplica
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: critical, node: db-2}
      exp_annotations:
        summary: "db-2 keeps its pods, as another replica of their StatefulSet is not Ready yet."
        runbook_url: docs/runbook.md#nodepulsepoweroffawaitsreplica
  - {alertname: NodepulseNodeLatched, eval_time: 0m}
  - alertname: NodepulseNodeLatched
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "2 nodes were powered off twice in a day, and will not be again."
        runbook_url: docs/runbook.md#nodepulsenodelatched
  - {alertname: NodepulseFencingFileRejected, eval_time: 4m}
  - alertname: NodepulseFencingFileRejected
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "The fencing file, a secret or an agent has an error, so some nodes may not be fenced."
        runbook_url: docs/runbook.md#nodepulsefencingfilerejected
- name: a stranded workload pages once with its remedy, and volumes that are still being read page nobody
  interval: 15s
  input_series:
  - {series: 'nodepulse_stuck_pods{instance="a"}', values: 1x30}
  - {series: 'nodepulse_stranded_workload{instance="a",node="w1",workload="statefulset shop/pg",remedy="check-volumes"}', values: 1 stale}
  - {series: 'nodepulse_stranded_workload{instance="a",node="w1",workload="statefulset shop/pg",remedy="bring-back"}', values: _ 1x30}
  alert_rule_test:
  - {alertname: NodepulseWorkloadStranded, eval_time: 0m}
  - {alertname: NodepulseStuckPods, eval_time: 5m}
  - alertname: NodepulseWorkloadStranded
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, node: w1, workload: statefulset shop/pg, remedy: bring-back}
      exp_annotations:
        summary: >-
          statefulset shop/pg has lost its node w1, and will not heal by itself.
          Its volume is on that machine, so bring it back, or restore from a backup.
        runbook_url: docs/runbook.md#nodepulseworkloadstranded
- name: stuck pods, a dead zone that is more than one node, flapping and an empty pool
  interval: 1m
  input_series:
  - {series: 'nodepulse_stuck_pods{instance="a"}', values: 2x30}
  - {series: 'nodepulse_zone_nodes{instance="a",zone="b"}', values: 2x30}
  - {series: 'nodepulse_zone_ready_nodes{instance="a",zone="b"}', values: 0x30}
  - {series: 'nodepulse_zone_nodes{instance="a",zone="shop"}', values: 1x30}
  - {series: 'nodepulse_zone_ready_nodes{instance="a",zone="shop"}', values: 0x30}
  - {series: 'nodepulse_flapping_nodes{instance="a"}', values: 0 2x30}
  - {series: 'nodepulse_pool_nodes{instance="a",pool="edge"}', values: 0x30}
  - {series: 'nodepulse_pool_nodes{instance="a",pool="db"}', values: 3x30}
  alert_rule_test:
  - {alertname: NodepulseStuckPods, eval_time: 1m}
  - alertname: NodepulseStuckPods
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        summary: "2 pods of StatefulSets are stuck on dead nodes, and cannot be replaced."
        runbook_url: docs/runbook.md#nodepulsestuckpods
  - {alertname: NodepulseZoneDown, eval_time: 0m}
  - alertname: NodepulseZoneDown
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: critical, zone: b}
      exp_annotations:
        summary: "None of the 2 nodes of zone b is Ready."
        runbook_url: docs/runbook.md#nodepulsezonedown
  - {alertname: NodepulseNodesFlapping, eval_time: 0m}
  - alertname: NodepulseNodesFlapping
    eval_time: 1m
    exp_alerts:
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: "2 nodes have had three outages in 15 minutes."
        runbook_url: docs/runbook.md#nodepulsenodesflapping
  - {alertname: NodepulseEmptyPool, eval_time: 29m}
  - alertname: NodepulseEmptyPool
    eval_time: 30m
    exp_alerts:
    - exp_labels: {severity: warning, pool: edge}
      exp_annotations:
        summary: "Pool edge has no nodes, so its rules protect nothing."
        runbook_url: docs/runbook.md#nodepulseemptypool
- name: the leader cannot store its history, and a former leader's failure does not count
  interval: 1m
  input_series:
  - {series: 'nodepulse_leader{instance="a"}', values: 1x9}
  - {series: 'nodepulse_leader{instance="b"}', values: 0x9}
  - {series: 'nodepulse_record_failing{instance="a",configmap="nodepulse-history"}', values: 1x9}
  - {series: 'nodepulse_record_failing{instance="b",configmap="nodepulse-status"}', values: 1x9}
  alert_rule_test:
  - {alertname: NodepulseRecordNotStored, eval_time: 4m}
  - alertname: NodepulseRecordNotStored
    eval_time: 5m
    exp_alerts:
    - exp_labels: {severity: warning, configmap: nodepulse-history}
      exp_annotations:
        summary: "The leader cannot store the ConfigMap nodepulse-history."
        runbook_url: docs/runbook.md#nodepulserecordnotstored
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

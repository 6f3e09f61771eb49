# Prometheus rules. Each alert has an entry of the same name in docs/runbook.md.
groups:
- name: nodepulse
  rules:
  - alert: NodepulseNoLeader
    # It ends when both of kube-controller-manager's controllers are seen to run again, as after the way back.
    expr: |-
      absent(nodepulse_leader == 1) unless on () (
        node_collector_zone_size and on (job, instance) taint_eviction_controller_pod_deletions_total
        unless on (job, instance) nodepulse_leader
      )
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No nodepulse replica leads, so dead nodes go unnoticed.
      runbook_url: docs/runbook.md#nodepulsenoleader
  - alert: NodepulseNobodyInCharge
    expr: max without (instance, pod) (nodepulse_unattended) == 1
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "Neither kube-controller-manager nor nodepulse does the work of {{ $labels.controller }}."
      runbook_url: docs/runbook.md#nodepulsenobodyincharge
  - alert: NodepulseBlind
    # The average also catches a server that fails on and off.
    expr: max without (instance, pod) (avg_over_time(nodepulse_blind[5m]) and nodepulse_leader == 1) > 0.3
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: The API server is not serving kubelets, so nodepulse cannot tell which nodes are dead.
      runbook_url: docs/runbook.md#nodepulseblind
  - alert: NodepulseSlowed
    expr: max without (instance, pod) (avg_over_time(nodepulse_api_trouble[5m]) and nodepulse_leader == 1) > 0.3
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: Requests of nodepulse keep failing or timing out, so failovers are late.
      runbook_url: docs/runbook.md#nodepulseslowed
  - alert: NodepulseCacheFailing
    expr: |-
      max without (instance, pod) (
        (sum without (resource) (nodepulse_watch_failing) + 1 - nodepulse_caches_full) and nodepulse_leader == 1
      ) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The leader cannot list or watch something that it needs.
      runbook_url: docs/runbook.md#nodepulsecachefailing
  - alert: NodepulseStalled
    expr: max without (instance, pod) (nodepulse_stalled_nodes) > 0
    for: 3m
    labels: {severity: critical}
    annotations:
      summary: "The {{ $labels.step }} of {{ $value }} nodes is due and does not go through."
      runbook_url: docs/runbook.md#nodepulsestalled
  - alert: NodepulseRecordNotStored
    expr: max without (instance, pod) (nodepulse_record_failing and on (instance) nodepulse_leader == 1) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The leader cannot store the ConfigMap {{ $labels.configmap }}."
      runbook_url: docs/runbook.md#nodepulserecordnotstored
  - alert: NodepulseUnconfirmed
    expr: max without (instance, pod) (nodepulse_held_nodes{hold="unconfirmed"}) > 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} nodes look like a mass silence, and the list of Leases that would confirm it fails."
      runbook_url: docs/runbook.md#nodepulseunconfirmed
  - alert: NodepulsePolicyUnreadable
    expr: max without (instance, pod) (nodepulse_policy_unreadable) == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: No policy can be read, so all NoExecute taints and deletions are held.
      runbook_url: docs/runbook.md#nodepulsepolicyunreadable
  - alert: NodepulseMassSilence
    expr: max without (instance, pod) (nodepulse_held_nodes{hold="mass-silence"}) > 0
    labels: {severity: critical}
    annotations:
      summary: "Most workers lost their heartbeats together. The pods of {{ $value }} nodes are left in their Services."
      runbook_url: docs/runbook.md#nodepulsemasssilence
  - alert: NodepulseEvictionsHeld
    # One sum for both holds, so that a change from one to the other does not restart the wait.
    expr: max without (instance, pod) (sum without (hold) (nodepulse_held_nodes{hold=~"zone-brake|full-disruption"})) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "A zone brake or full disruption holds the eviction of {{ $value }} nodes."
      runbook_url: docs/runbook.md#nodepulseevictionsheld
  - alert: NodepulsePaused
    expr: max without (instance, pod) (nodepulse_paused) == 1
    for: 2h
    labels: {severity: warning}
    annotations:
      summary: Evictions have been paused for over two hours.
      runbook_url: docs/runbook.md#nodepulsepaused
  - alert: NodepulsePolicyRejected
    expr: min without (instance, pod) (nodepulse_policy_valid) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The stored policy is rejected, and is not in force.
      runbook_url: docs/runbook.md#nodepulsepolicyrejected
  - alert: NodepulseEvictionOverdue
    expr: max without (instance, pod) (nodepulse_overdue_pods) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} pods are due and not held, but have not been deleted."
      runbook_url: docs/runbook.md#nodepulseevictionoverdue
  - alert: NodepulseFencedNodeRunning
    expr: max without (instance, pod) (sum without (state) (nodepulse_fence_nodes{state=~"running"}) and on (instance) nodepulse_leader == 1) > 0
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} fenced nodes had not been off, so their workloads may have run twice."
      runbook_url: docs/runbook.md#nodepulsefencednoderunning
  - alert: NodepulseFencingStopped
    expr: max without (instance, pod) (nodepulse_fencing_stopped and on (instance) nodepulse_leader == 1) == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "Fencing is halted or cannot use its ledger, so no database fails over."
      runbook_url: docs/runbook.md#nodepulsefencingstopped
  - alert: NodepulseFenceDeviceFailing
    expr: |-
      max without (instance, pod) (
        sum without (state) (nodepulse_fence_nodes{state=~"failing|untrusted"}) and on (instance) nodepulse_leader == 1
      ) > 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: "A fence device of {{ $value }} nodes fails or is not trusted."
      runbook_url: docs/runbook.md#nodepulsefencedevicefailing
  - alert: NodepulseFenceStuck
    expr: |-
      max without (instance, pod) (
        sum without (state) (nodepulse_fence_nodes{state=~"held|powering-off|emptying|powering-on|returning"})
        and on (instance) nodepulse_leader == 1
      ) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The fence of {{ $value }} nodes is held, or does not finish."
      runbook_url: docs/runbook.md#nodepulsefencestuck
  - alert: NodepulseMachineLeftOff
    expr: |-
      max without (instance, pod, cause) (nodepulse_fence_attention{cause="left-off"} and on (instance) nodepulse_leader == 1)
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The machine of {{ $labels.node }} is off and empty, and waits for somebody to power it on."
      runbook_url: docs/runbook.md#nodepulsemachineleftoff
  - alert: NodepulsePowerOffAwaitsReplica
    expr: |-
      max without (instance, pod, cause) (nodepulse_fence_attention{cause="awaits-replica"} and on (instance) nodepulse_leader == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.node }} keeps its pods, as another replica of their StatefulSet is not Ready yet."
      runbook_url: docs/runbook.md#nodepulsepoweroffawaitsreplica
  - alert: NodepulseNodeLatched
    expr: max without (instance, pod) (nodepulse_latched_nodes) > 0
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} nodes were powered off twice in a day, and will not be again."
      runbook_url: docs/runbook.md#nodepulsenodelatched
  - alert: NodepulseFencingFileRejected
    expr: min without (instance, pod) (nodepulse_fencing_file_valid) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The fencing file, a secret or an agent has an error, so some nodes may not be fenced."
      runbook_url: docs/runbook.md#nodepulsefencingfilerejected
  - alert: NodepulseWorkloadStranded
    expr: |-
      max without (instance, pod) (nodepulse_stranded_workload{remedy!="check-volumes"})
      or max without (instance, pod) (nodepulse_stranded_workload and nodepulse_stranded_workload offset 20s)
    labels: {severity: critical}
    annotations:
      summary: >-
        {{ $labels.workload }} has lost its node {{ $labels.node }}, and will not heal by itself.
        {{ if eq $labels.remedy "confirm" }}If the machine is off, run: nodepulse fence confirm {{ $labels.node }} --reason TEXT
        {{- else if eq $labels.remedy "bring-back" }}Its volume is on that machine, so bring it back, or restore from a backup.
        {{- else if eq $labels.remedy "restart-kubelet" }}The machine answers, so restart its kubelet.
        {{- else if eq $labels.remedy "delete-pod" }}It tolerates a fence, so once the machine is off, force-delete the pod.
        {{- else }}Its volumes cannot be read, so check that they can move before you fence the node.{{ end }}
      runbook_url: docs/runbook.md#nodepulseworkloadstranded
  - alert: NodepulseStuckPods
    expr: |-
      max without (instance, pod) (nodepulse_stuck_pods) > 0
      unless max without (instance, pod, node, workload, remedy) (nodepulse_stranded_workload)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value }} pods of StatefulSets are stuck on dead nodes, and cannot be replaced."
      runbook_url: docs/runbook.md#nodepulsestuckpods
  - alert: NodepulseZoneDown
    expr: max without (instance, pod) (nodepulse_zone_nodes > 1 and nodepulse_zone_ready_nodes == 0)
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "None of the {{ $value }} nodes of zone {{ $labels.zone }} is Ready."
      runbook_url: docs/runbook.md#nodepulsezonedown
  - alert: NodepulseNodesFlapping
    expr: max without (instance, pod) (nodepulse_flapping_nodes) > 0
    labels: {severity: warning}
    annotations:
      summary: "{{ $value }} nodes have had three outages in 15 minutes."
      runbook_url: docs/runbook.md#nodepulsenodesflapping
  - alert: NodepulseEmptyPool
    expr: max without (instance, pod) (nodepulse_pool_nodes) == 0
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: "Pool {{ $labels.pool }} has no nodes, so its rules protect nothing."
      runbook_url: docs/runbook.md#nodepulseemptypool

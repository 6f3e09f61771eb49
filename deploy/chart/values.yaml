# Helm forgets a release's values as soon as an upgrade gives any. So those that are commented out here have no value of
# their own, and an upgrade that would lose one is refused. Use --reuse-values, or give it again.

# dry-run, the default: only reads, and logs where it would differ from kube-controller-manager. It runs on any node.
# controller: replaces kube-controller-manager's two controllers, which must be off. It runs on each control plane.
# assist: runs the witness and fencing beside kube-controller-manager, with no swap, on any two nodes of any cluster.
# fencing: the same without the witness.
# none: installs only etcd care.
# mode: dry-run

image:
  repository: nodepulse
  # The default is the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Leave out one of the first two to leave its work to kube-controller-manager. The modes assist and fencing ignore this.
# controllers: [node-lifecycle-controller, taint-eviction-controller, fencing-controller, witness-controller]

# Power devices, in any mode. Without groups, nothing is ever powered off. See docs/fencing.md.
fencing:
  # The groups of the fencing file. Write the values of an agent's options as strings.
  # groups: []
  # Secrets in the release's namespace. Each key is mounted as /etc/fence/SECRET/KEY, for paramFiles.
  # secrets: []
  # The image that is used with groups. The default is the usual one, with -fence-agents after its tag.
  image:
    repository: ""
    tag: ""
    digest: ""

# Flags of `nodepulse run`, without their dashes, such as {node-monitor-grace-period: 40s}.
# flags: {}

# The policy, without apiVersion and kind, such as {pools: [{name: shops, selector: site=shop, evict: false}]}.
# While it is empty, the ConfigMap kube-system/nodepulse is left to you.
# policy: {}

# Where the pods on the host's network reach the API server. The default host is their own node.
apiServer: {}
  # host: ""
  # port: 6443

listener:
  # The default is 10290, or 10291 for a dry run.
  port: null
  # Lets other hosts read the metrics and probes, and nothing else. A PodMonitor does so too.
  open: false

podMonitor:
  # enabled: false
  interval: 30s
  labels: {}

prometheusRule:
  # enabled: false
  labels: {}
  # Where your copy of the directory docs is served, for each alert's link to the runbook.
  docsUrl: docs

# A ConfigMap with the Grafana dashboard, under the label that Grafana's sidecar looks for.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# No limits: a controller that is throttled or killed in a large outage is missing when it is needed.
# The requests are 50m and 96Mi unless you set them, or 320Mi with fencing.groups, whose agents run in the pod.
# The clouds' agents are larger, and make that 640Mi.
resources: {}

# null takes the mode's own: control-plane nodes and every taint for the controller, any Linux node otherwise.
affinity: null
tolerations: null
nodeSelector: {kubernetes.io/os: linux}
priorityClassName: null
podLabels: {}
podAnnotations: {}
# extraEnv: []

# Half the grace period and a margin, so that a new replica is warm before the next one is replaced.
minReadySeconds: 30

serviceAccount:
  create: true
  # The default is the name of the workload.
  name: ""
  annotations: {}
rbac:
  create: true
flowSchemas:
  create: true

# etcd care, for the members that kubeadm runs on control-plane nodes.
etcd:
  # enabled: false
  # none only defragments. nodes and cluster-api also remove the members of hosts that are deleted.
  # inventory: none
  # Flags of `nodepulse etcd run`, without their dashes.
  # flags: {endpoints: "https://127.0.0.1:2379"}
  # Files on the host.
  certificates:
    ca: /etc/kubernetes/pki/etcd/ca.crt
    cert: /etc/kubernetes/pki/etcd/healthcheck-client.crt
    key: /etc/kubernetes/pki/etcd/healthcheck-client.key
  port: 10292
  resources:
    requests: {cpu: 10m, memory: 32Mi}

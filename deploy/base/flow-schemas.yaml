# Three of the API server's own priority levels, so that bulk pod writes never queue ahead of the lock or a node's status.
# They go before the built-in schema at 100, which would put our reads of node Leases in line with everybody's locks.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodepulse-lock
spec:
  matchingPrecedence: 90
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: nodepulse, namespace: kube-system}
    resourceRules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-system], verbs: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodepulse-verdicts
spec:
  matchingPrecedence: 91
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: nodepulse, namespace: kube-system}
    resourceRules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-node-lease], verbs: ["*"]}
    - {apiGroups: [""], resources: [nodes, nodes/status], clusterScope: true, verbs: ["*"]}
    - {apiGroups: [""], resources: [configmaps], namespaces: [kube-system], verbs: ["*"]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodepulse-bulk
spec:
  matchingPrecedence: 92
  priorityLevelConfiguration: {name: workload-low}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: nodepulse, namespace: kube-system}
    resourceRules:
    - {apiGroups: [""], resources: [pods, pods/status, events], clusterScope: true, namespaces: ["*"], verbs: ["*"]}

# Without this, a built-in schema puts the reads of node Leases in line with everybody's locks.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: nodepulse
spec:
  matchingPrecedence: 93
  priorityLevelConfiguration: {name: workload-low}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount: {name: nodepulse-dry-run, namespace: kube-system}
    resourceRules:
    - {apiGroups: ["*"], resources: ["*"], clusterScope: true, namespaces: ["*"], verbs: ["*"]}

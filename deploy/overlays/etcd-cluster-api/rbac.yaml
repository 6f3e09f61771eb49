apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodepulse-etcd
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
- apiGroups: [cluster.x-k8s.io]
  resources: [machines]
  verbs: [list, patch]
# A Node's events live in the namespace default.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodepulse-etcd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodepulse-etcd}
subjects:
- {kind: ServiceAccount, name: nodepulse-etcd, namespace: kube-system}

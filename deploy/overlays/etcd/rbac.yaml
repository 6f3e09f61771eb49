apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodepulse-etcd
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodepulse-etcd
  namespace: kube-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [nodepulse-etcd]
  verbs: [get, create, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [nodepulse-etcd]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [nodepulse-etcd-status]
  verbs: [get, create, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodepulse-etcd
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodepulse-etcd}
subjects:
- {kind: ServiceAccount, name: nodepulse-etcd, namespace: kube-system}

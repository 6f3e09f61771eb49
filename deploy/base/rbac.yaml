# What any run writes. The lock is created by PUT and the ConfigMaps by apply, so `create` is limited by name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodepulse
  namespace: kube-system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [nodepulse]
  verbs: [get, create, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [nodepulse-status, nodepulse-fencing, nodepulse-history]
  verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodepulse
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodepulse}
subjects:
- {kind: ServiceAccount, name: nodepulse, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodepulse
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodepulse
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodepulse}
subjects:
- {kind: ServiceAccount, name: nodepulse, namespace: kube-system}
---
# Needed for node-lifecycle-controller, and for fencing-controller once a node is fenced.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodepulse-lifecycle
rules:
- apiGroups: [""]
  resources: [nodes, nodes/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodepulse-lifecycle
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodepulse-lifecycle}
subjects:
- {kind: ServiceAccount, name: nodepulse, namespace: kube-system}
---
# Needed for taint-eviction-controller, and for fencing-controller once a node is fenced.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodepulse-eviction
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodepulse-eviction
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodepulse-eviction}
subjects:
- {kind: ServiceAccount, name: nodepulse, namespace: kube-system}
---
# Needed for witness-controller.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodepulse-witness
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodepulse-witness
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodepulse-witness}
subjects:
- {kind: ServiceAccount, name: nodepulse, namespace: kube-system}

apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodepulse
  namespace: kube-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: nodepulse}

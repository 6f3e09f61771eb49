apiVersion: v1
kind: ConfigMap
metadata:
  name: nodepulse-etcd-status
  namespace: kube-system
  annotations:
    nodepulse.io/defrag-stopped: "cp-2 (a1): no space left on device"

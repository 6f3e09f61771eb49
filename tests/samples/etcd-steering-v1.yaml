apiVersion: v1
kind: ConfigMap
metadata:
  name: nodepulse-etcd
  namespace: kube-system
data:
  desiredVoters: "3"
  paused: "true"
  releaseHooks: "true"

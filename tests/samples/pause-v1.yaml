apiVersion: v1
kind: ConfigMap
metadata:
  name: nodepulse-pause
  namespace: kube-system
data:
  until: "2099-03-01T04:00:00Z"

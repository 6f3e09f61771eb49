apiVersion: v1
kind: Service
metadata:
  name: nodepulse
  namespace: kube-system
  labels: {app.kubernetes.io/name: nodepulse}
  annotations: {prometheus.io/scrape: "true", prometheus.io/port: "10290"}
spec:
  clusterIP: None
  # A replica that is not ready is the one worth scraping.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: nodepulse}
  ports:
  - {name: metrics, port: 10290, targetPort: metrics}

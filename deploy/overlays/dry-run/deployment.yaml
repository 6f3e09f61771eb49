apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodepulse
  namespace: kube-system
  labels: {app.kubernetes.io/name: nodepulse-dry-run}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nodepulse-dry-run}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodepulse-dry-run}
    spec:
      serviceAccountName: nodepulse
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nodepulse
        image: nodepulse:0.2.0
        # The kubelet's probes come to the pod's own address.
        args: [run, --dry-run, "--listen=:10291"]
        ports:
        - {name: status, containerPort: 10291}
        resources:
          requests: {cpu: 20m, memory: 96Mi}
        livenessProbe:
          httpGet: {port: 10291, path: /healthz}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {port: 10291, path: /readyz}
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
---
# Keeps other pods from the listener. Probes and `kubectl port-forward` are not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: nodepulse
  namespace: kube-system
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nodepulse-dry-run}
  policyTypes: [Ingress]

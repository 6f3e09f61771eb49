apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodepulse
  namespace: kube-system
  labels: {app.kubernetes.io/name: nodepulse}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: nodepulse}
  # A surge pod could not be placed when every control-plane node already has a replica.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  # Half the grace period and a margin: the new replica is warm before the old one goes.
  minReadySeconds: 30
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodepulse}
    spec:
      serviceAccountName: nodepulse
      priorityClassName: system-cluster-critical
      # It needs no CNI, DNS or kube-proxy.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      # A new node is tainted not-ready until this controller lifts that, and it must never evict itself.
      tolerations:
      - operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels: {app.kubernetes.io/name: nodepulse}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nodepulse
        image: nodepulse:0.1.0
        args: [run]
        env:
        - name: KUBERNETES_SERVICE_HOST
          valueFrom:
            fieldRef: {fieldPath: status.hostIP}
        - name: KUBERNETES_SERVICE_PORT
          value: "6443"
        # No limits: a controller that is throttled or killed in a large outage is missing when it is needed.
        resources:
          requests: {cpu: 50m, memory: 96Mi}
        livenessProbe:
          httpGet: {host: 127.0.0.1, port: 10290, path: /healthz}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 10290, path: /readyz}
          periodSeconds: 5
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]

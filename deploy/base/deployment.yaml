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
      tolerations:
      # A replica leaves a dead node. No other NoExecute taint makes it evict itself: the first match decides.
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 60}
      - {operator: Exists, effect: NoExecute}
      # NoSchedule taints are named one by one, so that `unreachable` keeps replicas off a dead node.
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      - {key: node-role.kubernetes.io/master, operator: Exists}
      - {key: node-role.kubernetes.io/etcd, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
      # A new node has these until it has a CNI, and until this controller or its cloud has looked at it.
      - {key: node.kubernetes.io/not-ready, operator: Exists}
      - {key: node.kubernetes.io/network-unavailable, operator: Exists}
      - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
      - {key: node.cilium.io/agent-not-ready, operator: Exists}
      # Only this controller lifts these.
      - {key: node.kubernetes.io/unschedulable, operator: Exists}
      - {key: node.kubernetes.io/memory-pressure, operator: Exists}
      - {key: node.kubernetes.io/disk-pressure, operator: Exists}
      - {key: node.kubernetes.io/pid-pressure, operator: Exists}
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
        image: nodepulse:0.2.0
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

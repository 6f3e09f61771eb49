apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodepulse-etcd
  namespace: kube-system
  labels: {app.kubernetes.io/name: nodepulse-etcd}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: nodepulse-etcd}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodepulse-etcd}
    spec:
      serviceAccountName: nodepulse-etcd
      priorityClassName: system-cluster-critical
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      # Unlike the node controller, a replica must leave a node that is drained or dead: its member goes too.
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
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
              matchLabels: {app.kubernetes.io/name: nodepulse-etcd}
      # kubeadm lets only root read the key. The container has no capabilities.
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nodepulse
        image: nodepulse:0.2.0
        args:
        - etcd
        - run
        - --endpoints=https://127.0.0.1:2379
        - --cacert=/etcd/ca.crt
        - --cert=/etcd/client.crt
        - --key=/etcd/client.key
        env:
        - name: KUBERNETES_SERVICE_HOST
          valueFrom:
            fieldRef: {fieldPath: status.hostIP}
        - name: KUBERNETES_SERVICE_PORT
          value: "6443"
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        livenessProbe:
          httpGet: {host: 127.0.0.1, port: 10292, path: /healthz}
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 10292, path: /readyz}
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        volumeMounts:
        - {name: ca, mountPath: /etcd/ca.crt, readOnly: true}
        - {name: cert, mountPath: /etcd/client.crt, readOnly: true}
        - {name: key, mountPath: /etcd/client.key, readOnly: true}
      # Single files, because their directory also holds the authority's key.
      volumes:
      - name: ca
        hostPath: {type: File, path: /etc/kubernetes/pki/etcd/ca.crt}
      - name: cert
        hostPath: {type: File, path: /etc/kubernetes/pki/etcd/healthcheck-client.crt}
      - name: key
        hostPath: {type: File, path: /etc/kubernetes/pki/etcd/healthcheck-client.key}

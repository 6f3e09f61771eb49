# Opens the listener to Prometheus. It has no login, and shows node and pod names to whoever reaches the host.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
- service.yaml
patches:
- target: {kind: Deployment, name: nodepulse}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--listen=:10290"}
    - {op: add, path: /spec/template/spec/containers/0/ports, value: [{name: metrics, containerPort: 10290}]}

# For a cluster with one control-plane node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
replicas:
- {name: nodepulse, count: 1}
patches:
# There is no other node to go to, and a replica that left could not come back: only it lifts `unreachable`.
- target: {kind: Deployment, name: nodepulse}
  patch: |
    - {op: replace, path: /spec/template/spec/tolerations, value: [{operator: Exists}]}

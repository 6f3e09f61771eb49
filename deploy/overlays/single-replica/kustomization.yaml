# For a cluster with one control-plane node.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
replicas:
- {name: nodepulse, count: 1}

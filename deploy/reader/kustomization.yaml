# A ServiceAccount that can read what nodepulse reads, and write nothing.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml

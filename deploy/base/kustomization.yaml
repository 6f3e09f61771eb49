apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../reader
- rbac.yaml
- flow-schemas.yaml
- deployment.yaml
- disruption-budget.yaml

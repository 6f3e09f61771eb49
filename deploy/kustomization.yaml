# kubectl apply -k deploy. Read docs/install.md first: the stock controllers must be off.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- base

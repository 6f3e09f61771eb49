# kubectl apply -k deploy. Read docs/install.md first: kube-controller-manager's two controllers must be off.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- base

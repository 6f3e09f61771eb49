# etcd care on a kubeadm cluster: defragmentation only. It shares no object with the node controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- rbac.yaml
- deployment.yaml

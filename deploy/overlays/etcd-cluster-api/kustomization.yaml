# etcd care with membership, where the members' hosts are Cluster API's Machines.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../etcd
- rbac.yaml
patches:
- target: {kind: Deployment, name: nodepulse-etcd}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --inventory=cluster-api}

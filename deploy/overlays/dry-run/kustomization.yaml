# A dry run under the read-only role, on any node. It shares no object with the real deployment.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -dry-run
resources:
- ../../reader
- deployment.yaml
- flow-schema.yaml

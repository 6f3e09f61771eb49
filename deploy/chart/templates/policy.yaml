{{- include "nodepulse.prepare" . -}}
{{- with .Values.policy }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodepulse
  namespace: kube-system
data:
  policy.yaml: |
    apiVersion: nodepulse.io/v1
    kind: Policy
    {{- toYaml . | nindent 4 }}
{{- end }}

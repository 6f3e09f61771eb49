{{- include "nodepulse.prepare" . -}}
{{- if and .Values.fencing.groups (ne .Values.mode "none") }}
{{- if not (contains "fencing-controller" (include "nodepulse.controllers" .)) }}
{{- fail "fencing.groups needs fencing-controller in controllers" }}
{{- end }}
{{- $file := dict "apiVersion" "nodepulse.io/v1" "kind" "Fencing" "groups" .Values.fencing.groups }}
# A Secret, because an agent's options can hold a password, and whoever edits them can power machines off.
apiVersion: v1
kind: Secret
metadata:
  {{- include "nodepulse.metadata" (list . (print (include "nodepulse.name" .) "-devices")) | nindent 2 }}
data:
  fencing.yaml: {{ toYaml $file | b64enc }}
{{- end }}

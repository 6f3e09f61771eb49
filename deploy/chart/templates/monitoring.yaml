{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "nodepulse.metadata" (list . (include "nodepulse.name" .)) | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  podMetricsEndpoints:
  - {port: metrics, interval: {{ .Values.podMonitor.interval | quote }}}
{{- end }}
{{- $groups := list }}
{{- /* A dry run never leads, so it would set off NodepulseNoLeader. */}}
{{- if not (has .Values.mode (list "dry-run" "none")) }}
{{- $groups = concat $groups (.Files.Get "files/rules.yaml" | fromYaml).groups }}
{{- end }}
{{- if and .Values.prometheusRule.enabled $groups }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nodepulse.metadata" (list . (include "nodepulse.name" .)) | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
  {{- toYaml $groups | nindent 2 }}
{{- end }}

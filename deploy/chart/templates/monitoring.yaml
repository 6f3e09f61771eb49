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
{{- $shipped := first (.Files.Get "files/rules.yaml" | fromYaml).groups }}
{{- if eq .Values.mode "controller" }}
{{- $groups = append $groups $shipped }}
{{- else if eq .Values.mode "fencing" }}
{{- /* Stock runs, so that cannot end NodepulseNoLeader, and our holds do not hold its evictions. */}}
{{- $rules := list (dict "alert" "NodepulseNoLeader" "expr" "absent(nodepulse_leader == 1)" "for" "2m" "labels" (dict "severity" "warning") "annotations" (dict "summary" "No nodepulse replica leads, so no node is fenced.")) }}
{{- range $shipped.rules }}
{{- if not (has .alert (list "NodepulseNoLeader" "NodepulseMassSilence" "NodepulseEvictionsHeld")) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- $groups = append $groups (dict "name" $shipped.name "rules" $rules) }}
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

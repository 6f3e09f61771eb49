{{- include "nodepulse.prepare" . -}}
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
{{- else if eq .Values.mode "dry-run" }}
{{- $groups = (.Files.Get "files/dry-run.yaml" | fromYaml).groups }}
{{- else if include "nodepulse.isBeside" . }}
{{- /* kube-controller-manager runs, so that cannot end NodepulseNoLeader, and our holds do not hold its evictions. */}}
{{- $rules := list (dict "alert" "NodepulseNoLeader" "expr" "absent(nodepulse_leader == 1)" "for" "2m" "labels" (dict "severity" "warning") "annotations" (dict "summary" "No nodepulse replica leads, so no node is fenced, and a dead one takes the ordinary time." "runbook_url" "docs/runbook.md#nodepulsenoleader")) }}
{{- range $shipped.rules }}
{{- if not (has .alert (list "NodepulseNoLeader" "NodepulseMassSilence" "NodepulseEvictionsHeld")) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
{{- $groups = append $groups (dict "name" $shipped.name "rules" $rules) }}
{{- end }}
{{- if .Values.etcd.enabled }}
{{- $groups = concat $groups (.Files.Get "files/etcd.yaml" | fromYaml).groups }}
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
  {{- $docs := .Values.prometheusRule.docsUrl | trimSuffix "/" }}
  {{- toYaml $groups | replace "runbook_url: docs/" (printf "runbook_url: %s/" $docs) | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodepulse.metadata" (list . (print (include "nodepulse.name" .) "-dashboard")) | nindent 2 }}
    {{- toYaml .Values.dashboard.labels | nindent 4 }}
data:
  nodepulse.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

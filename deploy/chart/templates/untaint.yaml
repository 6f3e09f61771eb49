{{- include "nodepulse.prepare" . -}}
{{/* A leader that stops lifts the suspects' taints, but an uninstall may have taken its rights first. */}}
{{- $writes := list "controller" "assist" }}
{{- $hook := "" }}
{{- if and (has .Values.mode $writes) (contains "witness-controller" (include "nodepulse.controllers" .)) }}
{{- $hook = "post-delete" }}
{{- else if and (has (get .Values.running "mode") $writes) (has .Values.mode (list "dry-run" "none")) }}
{{- $hook = "post-upgrade" }}
{{- end }}
{{- if $hook }}
{{- include "nodepulse.hookJob" (dict "root" . "name" "nodepulse-untaint" "hook" $hook "rules" (include "nodepulse.hostRules" "nodes") "args" (list "untaint")) }}
{{- end }}

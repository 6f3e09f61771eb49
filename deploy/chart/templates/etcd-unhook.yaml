{{- include "nodepulse.prepare" . -}}
{{/* etcd care's hooks would outlive it, and keep their hosts from ever being deleted. */}}
{{- $own := ternary .Values.etcd.inventory "none" .Values.etcd.enabled }}
{{- $before := get .Values.running "etcd.inventory" | default "none" }}
{{- range $hook, $inventory := dict "post-delete" $own "post-upgrade" (ternary "none" $before (eq $before $own)) }}
{{- if ne $inventory "none" }}
{{- $args := list "etcd" "unhook" (print "--inventory=" $inventory) }}
{{- if eq $inventory "cluster-api" }}
{{- $args = concat $args (include "nodepulse.flags" (pick $.Values.etcd.flags "machine-namespace" "machine-selector") | fromYamlArray) }}
{{- end }}
{{- include "nodepulse.hookJob" (dict "root" $ "name" (print "nodepulse-etcd-" $hook) "hook" $hook "rules" (include "nodepulse.hostRules" $inventory) "args" $args) }}
{{- end }}
{{- end }}

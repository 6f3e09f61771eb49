{{- include "nodepulse.prepare" . -}}
{{/* etcd care's hooks would outlive it, and keep their hosts from ever being deleted. */}}
{{- $own := ternary .Values.etcd.inventory "none" .Values.etcd.enabled }}
{{- $before := get .Values.running "etcd.inventory" | default "none" }}
{{- range $hook, $inventory := dict "post-delete" $own "post-upgrade" (ternary "none" $before (eq $before $own)) }}
{{- if ne $inventory "none" }}
{{- $name := print "nodepulse-etcd-" $hook }}
{{- $notes := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodepulse.metadata" (list $ $name) | nindent 2 }}
  annotations: {{ toJson $notes }}
{{- if $.Values.rbac.create }}
{{- include "nodepulse.grant" (dict "root" $ "account" $name "name" $name "annotations" $notes "rules" (include "nodepulse.hostRules" $inventory)) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "nodepulse.metadata" (list $ $name) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $notes | toJson }}
spec:
  template:
    metadata:
      {{- include "nodepulse.podMetadata" (list $ $name) | nindent 6 }}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      # It may run on a control plane, and on no node that is dead.
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
      - name: nodepulse
        {{- include "nodepulse.image" $ | nindent 8 }}
        args:
        - etcd
        - unhook
        - --inventory={{ $inventory }}
        {{- if eq $inventory "cluster-api" }}
        {{- include "nodepulse.flags" (pick $.Values.etcd.flags "machine-namespace" "machine-selector") | trim | nindent 8 }}
        {{- end }}
        {{- include "nodepulse.containerSecurity" $ | nindent 8 }}
{{- end }}
{{- end }}

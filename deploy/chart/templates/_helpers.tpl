{{/* A cluster has one lock, policy and report, so names do not depend on the release's. */}}
{{- define "nodepulse.name" -}}
nodepulse{{ if has .Values.mode (list "dry-run" "assist" "fencing") }}-{{ .Values.mode }}{{ end }}
{{- end }}

{{- define "nodepulse.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "nodepulse.name" .) }}
{{- end }}

{{/* Not empty if kube-controller-manager stays in charge, and we write too. */}}
{{- define "nodepulse.isBeside" -}}
{{ if has .Values.mode (list "assist" "fencing") }}true{{ end }}
{{- end }}

{{/* Those that run, with commas between them. */}}
{{- define "nodepulse.controllers" -}}
{{ get (dict "assist" "fencing-controller,witness-controller" "fencing" "fencing-controller" "none" "none") .Values.mode | default (join "," .Values.controllers) }}
{{- end }}

{{- define "nodepulse.port" -}}
{{ .Values.listener.port | default (ternary 10291 10290 (eq .Values.mode "dry-run")) }}
{{- end }}

{{/* Not empty if the listeners must take connections from other hosts. */}}
{{- define "nodepulse.listensOpenly" -}}
{{ if or .Values.listener.open .Values.podMonitor.enabled }}true{{ end }}
{{- end }}

{{/* Takes (list $ NAME). */}}
{{- define "nodepulse.labels" -}}
{{- $root := first . -}}
app.kubernetes.io/name: {{ last . }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* Takes (list $ NAME). */}}
{{- define "nodepulse.metadata" -}}
name: {{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "nodepulse.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list $ NAME). */}}
{{- define "nodepulse.podMetadata" -}}
{{- $values := (first .).Values -}}
labels:
  {{- merge (include "nodepulse.labels" . | fromYaml) $values.podLabels | toYaml | nindent 2 }}
annotations: {{ toJson $values.podAnnotations }}
{{- end }}

{{- define "nodepulse.image" -}}
{{- $version := ternary (print "@" .Values.image.digest) (print ":" (.Values.image.tag | default .Chart.AppVersion)) (not (empty .Values.image.digest)) -}}
image: {{ print .Values.image.repository $version | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The image that has the fence agents too. */}}
{{- define "nodepulse.agentsImage" -}}
{{- $own := .Values.fencing.image -}}
{{- $tag := $own.tag | default (print (.Values.image.tag | default .Chart.AppVersion) "-fence-agents") -}}
{{- $image := dict "repository" ($own.repository | default .Values.image.repository) "tag" $tag "digest" $own.digest "pullPolicy" .Values.image.pullPolicy -}}
{{ include "nodepulse.image" (dict "Values" (dict "image" $image) "Chart" .Chart) }}
{{- end }}

{{/* Takes a map of flags. Numbers go through JSON, as Go would print a million as 1e+06. */}}
{{- define "nodepulse.flags" -}}
{{- range $name, $value := . }}
- {{ printf "--%s=%s" $name (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
{{- end }}
{{- end }}

{{/* Takes (list PORT HOST). An empty host is the pod's own address. */}}
{{- define "nodepulse.listener" -}}
ports:
- {name: metrics, containerPort: {{ first . }}}
livenessProbe:
  httpGet: {host: {{ last . | quote }}, port: {{ first . }}, path: /healthz}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {host: {{ last . | quote }}, port: {{ first . }}, path: /readyz}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "nodepulse.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* What lets a pod on a control plane do without CNI, DNS and kube-proxy. */}}
{{- define "nodepulse.onControlPlanes" -}}
hostNetwork: true
dnsPolicy: Default
priorityClassName: {{ .Values.priorityClassName | default "system-cluster-critical" | quote }}
{{- if .Values.affinity }}
affinity: {{ toJson .Values.affinity }}
{{- else }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
      - matchExpressions:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
{{- end }}
tolerations: {{ .Values.tolerations | default (list (dict "operator" "Exists")) | toJson }}
{{- end }}

{{- define "nodepulse.apiServerEnv" -}}
- name: KUBERNETES_SERVICE_HOST
  {{- if .Values.apiServer.host }}
  value: {{ .Values.apiServer.host | quote }}
  {{- else }}
  valueFrom:
    fieldRef: {fieldPath: status.hostIP}
  {{- end }}
- name: KUBERNETES_SERVICE_PORT
  value: {{ .Values.apiServer.port | quote }}
{{- end }}

{{/* The pod of a dead node counts as unavailable, and would stop a rollout that allowed only one. */}}
{{- define "nodepulse.updateStrategy" -}}
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 50%}
{{- end }}

{{/* Takes an inventory. What it takes to read and hook its hosts. */}}
{{- define "nodepulse.hostRules" }}
{{- if eq . "nodes" }}
- {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
{{- else }}
- {apiGroups: [""], resources: [nodes], verbs: [list]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, patch]}
{{- end }}
{{- end }}

{{/* A Job that runs one command of ours, with its own rights. Takes a dict of root, name, hook, rules and args. */}}
{{- define "nodepulse.hookJob" }}
{{- $values := .root.Values }}
{{- $notes := dict "helm.sh/hook" .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodepulse.metadata" (list .root .name) | nindent 2 }}
  annotations: {{ toJson $notes }}
{{- if $values.rbac.create }}
{{- include "nodepulse.grant" (dict "root" .root "account" .name "name" .name "annotations" $notes "rules" .rules) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "nodepulse.metadata" (list .root .name) | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $notes | toJson }}
spec:
  template:
    metadata:
      {{- include "nodepulse.podMetadata" (list .root .name) | nindent 6 }}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: {{ .name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      # It may run on a control plane, and on no node that is dead.
      tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      {{- range $values.tolerations }}
      {{- if and .key (not (hasPrefix "node.kubernetes.io/" .key)) }}
      - {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
      - name: nodepulse
        {{- include "nodepulse.image" .root | nindent 8 }}
        args: {{ toJson .args }}
        {{- include "nodepulse.containerSecurity" .root | nindent 8 }}
{{- end }}

{{/* A role and its binding. Takes a dict of root, name, account, rules (as YAML), any annotations and, unless cluster-wide, namespace. */}}
{{- define "nodepulse.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
rules:
{{ trim .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
- {kind: ServiceAccount, name: {{ .account | quote }}, namespace: {{ .root.Release.Namespace | quote }}}
{{- end }}

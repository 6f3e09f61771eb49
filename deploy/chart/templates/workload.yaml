{{- if ne .Values.mode "none" }}
{{- $name := include "nodepulse.name" . }}
{{- $isController := eq .Values.mode "controller" }}
{{- $port := include "nodepulse.port" . }}
{{- $host := ternary "127.0.0.1" "" (and $isController (empty (include "nodepulse.listensOpenly" .))) }}
apiVersion: apps/v1
kind: {{ ternary "DaemonSet" "Deployment" $isController }}
metadata:
  {{- include "nodepulse.metadata" (list . $name) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  {{- if $isController }}
  {{- include "nodepulse.updateStrategy" . | nindent 2 }}
  minReadySeconds: {{ .Values.minReadySeconds }}
  {{- else }}
  replicas: 1
  {{- end }}
  template:
    metadata:
      {{- include "nodepulse.podMetadata" (list . $name) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "nodepulse.serviceAccount" . | quote }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- if $isController }}
      {{- include "nodepulse.onControlPlanes" . | nindent 6 }}
      {{- else }}
      priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
      affinity: {{ .Values.affinity | default dict | toJson }}
      tolerations: {{ .Values.tolerations | default list | toJson }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nodepulse
        {{- include "nodepulse.image" . | nindent 8 }}
        args:
        - run
        - "--listen={{ $host }}:{{ $port }}"
        - --controllers={{ join "," .Values.controllers }}
        {{- if eq .Values.mode "dry-run" }}
        - --dry-run
        {{- end }}
        {{- include "nodepulse.flags" .Values.flags | trim | nindent 8 }}
        env:
        {{- if $isController }}
        {{- include "nodepulse.apiServerEnv" . | nindent 8 }}
        {{- end }}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        resources: {{ toJson .Values.resources }}
        {{- include "nodepulse.listener" (list $port $host) | nindent 8 }}
        {{- include "nodepulse.containerSecurity" . | nindent 8 }}
{{- if and (not $isController) (not (include "nodepulse.listensOpenly" .)) }}
---
# Keeps other pods from the listener. Probes and `kubectl port-forward` are not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nodepulse.metadata" (list . $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  policyTypes: [Ingress]
{{- end }}
{{- end }}

{{- include "nodepulse.prepare" . -}}
{{- if ne .Values.mode "none" }}
{{- $name := include "nodepulse.name" . }}
{{- $isController := eq .Values.mode "controller" }}
{{- $isBeside := not (empty (include "nodepulse.isBeside" .)) }}
{{- $hasDevices := not (empty .Values.fencing.groups) }}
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
  replicas: {{ ternary 2 1 $isBeside }}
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
      priorityClassName: {{ .Values.priorityClassName | default (ternary "system-cluster-critical" "" $isBeside) | quote }}
      {{- if and $isBeside (not .Values.affinity) }}
      # The machine that dies must not have both replicas.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: {{ $name }}}
              matchLabelKeys: [pod-template-hash]
      {{- else }}
      affinity: {{ .Values.affinity | default dict | toJson }}
      {{- end }}
      tolerations: {{ .Values.tolerations | default list | toJson }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- if $hasDevices }}
      # The pod's first process then reaps what a killed agent leaves.
      shareProcessNamespace: true
      volumes:
      - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
      - {name: fencing, secret: {secretName: {{ $name }}-devices}}
      {{- range $index, $secret := .Values.fencing.secrets }}
      - {name: secret-{{ $index }}, secret: {secretName: {{ $secret | quote }}}}
      {{- end }}
      {{- end }}
      containers:
      - name: nodepulse
        {{- include (ternary "nodepulse.agentsImage" "nodepulse.image" $hasDevices) . | nindent 8 }}
        {{- if $hasDevices }}
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: fencing, mountPath: /etc/nodepulse, readOnly: true}
        {{- range $index, $secret := .Values.fencing.secrets }}
        - {name: secret-{{ $index }}, mountPath: {{ print "/etc/fence/" $secret | quote }}, readOnly: true}
        {{- end }}
        {{- end }}
        args:
        - run
        - "--listen={{ $host }}:{{ $port }}"
        {{- $controllers := include "nodepulse.controllers" . }}
        - --controllers={{ $controllers }}{{ if not (or $isBeside (contains "witness-controller" $controllers)) }},-witness-controller{{ end }}
        {{- if $hasDevices }}
        - --fencing=/etc/nodepulse/fencing.yaml
        {{- end }}
        {{- if eq .Values.mode "dry-run" }}
        - --dry-run
        {{- end }}
        {{- include "nodepulse.flags" .Values.flags | trim | nindent 8 }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        {{- if $isController }}
        {{- include "nodepulse.apiServerEnv" . | nindent 8 }}
        {{- end }}
        {{- range .Values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
        {{- $hasCloud := regexMatch `"fence_(aws|azure_arm|gce|kubevirt|openstack)"` (toJson .Values.fencing.groups) }}
        {{- $requests := dict "cpu" "50m" "memory" (ternary "640Mi" (ternary "320Mi" "96Mi" $hasDevices) $hasCloud) }}
        resources: {{ mergeOverwrite (dict "requests" $requests) (.Values.resources | default dict) | toJson }}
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

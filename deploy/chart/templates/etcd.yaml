{{- include "nodepulse.prepare" . -}}
{{- if .Values.etcd.enabled }}
{{- $etcd := .Values.etcd }}
{{- $host := ternary "127.0.0.1" "" (empty (include "nodepulse.listensOpenly" .)) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "nodepulse.metadata" (list . "nodepulse-etcd") | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodepulse-etcd}
  {{- include "nodepulse.updateStrategy" . | nindent 2 }}
  template:
    metadata:
      {{- include "nodepulse.podMetadata" (list . "nodepulse-etcd") | nindent 6 }}
    spec:
      serviceAccountName: nodepulse-etcd
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- include "nodepulse.onControlPlanes" . | nindent 6 }}
      # kubeadm lets only root read the key. The container has no capabilities.
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nodepulse
        {{- include "nodepulse.image" . | nindent 8 }}
        args:
        - etcd
        - run
        - "--listen={{ $host }}:{{ $etcd.port }}"
        - --inventory={{ $etcd.inventory }}
        - --cacert=/etcd/ca
        - --cert=/etcd/cert
        - --key=/etcd/key
        {{- include "nodepulse.flags" (mergeOverwrite (dict "endpoints" "https://127.0.0.1:2379") $etcd.flags) | trim | nindent 8 }}
        env:
        {{- include "nodepulse.apiServerEnv" . | nindent 8 }}
        resources: {{ toJson $etcd.resources }}
        {{- include "nodepulse.listener" (list $etcd.port $host) | nindent 8 }}
        {{- include "nodepulse.containerSecurity" . | nindent 8 }}
        volumeMounts:
        {{- range $name, $_ := $etcd.certificates }}
        - {name: {{ $name }}, mountPath: /etcd/{{ $name }}, readOnly: true}
        {{- end }}
      # Single files, because their directory also holds the authority's key.
      volumes:
      {{- range $name, $path := $etcd.certificates }}
      - name: {{ $name }}
        hostPath: {type: File, path: {{ $path | quote }}}
      {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodepulse.metadata" (list . "nodepulse-etcd") | nindent 2 }}
{{- if .Values.rbac.create }}
{{- $to := dict "root" . "account" "nodepulse-etcd" "name" "nodepulse-etcd" }}
{{- include "nodepulse.grant" (merge (dict "namespace" "kube-system" "rules" `
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodepulse-etcd], verbs: [get, create, update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [nodepulse-etcd], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [nodepulse-etcd-status], verbs: [get, create, patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
`) $to) }}
{{- if ne $etcd.inventory "none" }}
{{- include "nodepulse.grant" (merge (dict "rules" (print (include "nodepulse.hostRules" $etcd.inventory) `
- {apiGroups: [""], resources: [events], verbs: [create]}
`)) $to) }}
{{- end }}
{{- end }}
{{- end }}

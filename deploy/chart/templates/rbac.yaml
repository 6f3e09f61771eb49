{{- include "nodepulse.prepare" . -}}
{{- if ne .Values.mode "none" }}
{{- $account := include "nodepulse.serviceAccount" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nodepulse.metadata" (list . $account) | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- if .Values.rbac.create }}
{{- $to := dict "root" . "account" $account }}
{{- $reader := include "nodepulse.name" . | replace "nodepulse" "nodepulse-reader" }}
{{- include "nodepulse.grant" (merge (dict "name" $reader "rules" `
- {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get, list]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
- {apiGroups: [""], resources: [services], verbs: [list]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list]}
`) $to) }}
{{- include "nodepulse.grant" (merge (dict "name" $reader "namespace" "kube-node-lease" "rules" `
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
`) $to) }}
{{- include "nodepulse.grant" (merge (dict "name" $reader "namespace" "kube-system" "rules" `
- {apiGroups: [""], resources: [configmaps], resourceNames: [nodepulse, nodepulse-pause, nodepulse-status, nodepulse-fencing, nodepulse-history], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], resourceNames: [nodepulse-status.not-stored], verbs: [get]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodepulse, nodepulse-fencing], verbs: [get]}
`) $to) }}
{{- if eq .Values.mode "controller" }}
{{- include "nodepulse.grant" (merge (dict "name" "nodepulse" "namespace" "kube-system" "rules" `
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodepulse], verbs: [get, create, update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [nodepulse-status, nodepulse-fencing, nodepulse-history], verbs: [create, patch]}
`) $to) }}
{{- include "nodepulse.grant" (merge (dict "name" "nodepulse" "rules" `
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
`) $to) }}
{{- $fences := has "fencing-controller" .Values.controllers }}
{{- if or $fences (has "node-lifecycle-controller" .Values.controllers) }}
{{- include "nodepulse.grant" (merge (dict "name" "nodepulse-lifecycle" "rules" `
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
`) $to) }}
{{- end }}
{{- if or $fences (has "taint-eviction-controller" .Values.controllers) }}
{{- include "nodepulse.grant" (merge (dict "name" "nodepulse-eviction" "rules" `
- {apiGroups: [""], resources: [pods], verbs: [delete]}
`) $to) }}
{{- end }}
{{- else if include "nodepulse.isBeside" . }}
{{- include "nodepulse.grant" (merge (dict "name" "nodepulse-fencing" "namespace" "kube-system" "rules" `
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodepulse-fencing], verbs: [get, create, update]}
- {apiGroups: [""], resources: [configmaps], resourceNames: [nodepulse-status, nodepulse-fencing, nodepulse-history], verbs: [create, patch]}
`) $to) }}
{{- include "nodepulse.grant" (merge (dict "name" "nodepulse-fencing" "rules" `
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [""], resources: [nodes, nodes/status, pods/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
`) $to) }}
{{- end }}
{{- if and (ne .Values.mode "dry-run") (contains "witness-controller" (include "nodepulse.controllers" .)) }}
{{- include "nodepulse.grant" (merge (dict "name" "nodepulse-witness" "rules" `
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
`) $to) }}
{{- end }}
{{- end }}
{{- end }}

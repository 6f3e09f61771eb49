{{- include "nodepulse.prepare" . -}}
{{/* Takes (list $ NAME PRECEDENCE LEVEL RULES). Each goes before the built-in schema at 100, which is for locks. */}}
{{- define "nodepulse.flowSchema" }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ index . 1 }}
spec:
  matchingPrecedence: {{ index . 2 }}
  priorityLevelConfiguration: {name: {{ index . 3 }}}
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: {{ include "nodepulse.serviceAccount" (first .) | quote }}
        namespace: {{ (first .).Release.Namespace | quote }}
    resourceRules:
    {{- last . | trim | nindent 4 }}
{{- end }}

{{- if and .Values.flowSchemas.create (eq .Values.mode "dry-run") }}
{{- include "nodepulse.flowSchema" (list . "nodepulse-dry-run" 93 "workload-low" `
- {apiGroups: ["*"], resources: ["*"], clusterScope: true, namespaces: ["*"], verbs: ["*"]}
`) }}
{{- else if and .Values.flowSchemas.create (ne .Values.mode "none") }}
{{- include "nodepulse.flowSchema" (list . "nodepulse-lock" 90 "leader-election" `
- {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-system], verbs: ["*"]}
`) }}
{{- include "nodepulse.flowSchema" (list . "nodepulse-verdicts" 91 "workload-high" `
- {apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [kube-node-lease], verbs: ["*"]}
- {apiGroups: [""], resources: [nodes, nodes/status], clusterScope: true, verbs: ["*"]}
- {apiGroups: [""], resources: [configmaps], namespaces: [kube-system], verbs: ["*"]}
`) }}
{{- include "nodepulse.flowSchema" (list . "nodepulse-bulk" 92 "workload-low" `
- {apiGroups: [""], resources: [pods, pods/status, events], clusterScope: true, namespaces: ["*"], verbs: ["*"]}
`) }}
{{- end }}

{{/* Refuses values that would lose something, and fills in the defaults. Every template begins with it. */}}
{{- define "nodepulse.prepare" }}
{{- if not .Values.isPrepared }}
{{- $_ := set .Values "isPrepared" true }}
{{- $running := include "nodepulse.running" . | fromJson }}
{{- $lost := list }}
{{- range $name, $default := include "nodepulse.defaults" . | fromJson }}
{{- $path := splitList "." $name }}
{{- $parent := ternary $.Values (get $.Values (first $path)) (eq (len $path) 1) }}
{{- if kindIs "invalid" (index $parent (last $path)) }}
{{- $_ := set $parent (last $path) $default }}
{{- if and (hasKey $running $name) (ne (toJson (get $running $name)) (toJson $default)) }}
{{- $lost = append $lost (printf "--set-json '%s=%s'" $name (toJson $default)) }}
{{- end }}
{{- end }}
{{- end }}
{{- if $lost }}
{{- fail (print "this upgrade leaves out values that the release has. Keep them with --reuse-values, or give them again. To drop them, leave out --reuse-values, and say " (join " " $lost)) }}
{{- end }}
{{- $_ := set .Values "running" $running }}
{{- include "nodepulse.checkCluster" . }}
{{- end }}
{{- end }}

{{- define "nodepulse.defaults" -}}
{
  "mode": "dry-run",
  "controllers": ["node-lifecycle-controller", "taint-eviction-controller", "fencing-controller", "witness-controller"],
  "flags": {},
  "policy": {},
  "fencing.groups": [],
  "fencing.secrets": [],
  "extraEnv": [],
  "apiServer.host": "",
  "apiServer.port": 6443,
  "podMonitor.enabled": false,
  "prometheusRule.enabled": false,
  "etcd.flags": {},
  "etcd.enabled": false,
  "etcd.inventory": "none"
}
{{- end }}

{{/* Takes (list $ API-VERSION KIND NAME [NAMESPACE]). Gives the object as JSON, or nothing unless it is this release's. */}}
{{- define "nodepulse.own" }}
{{- $release := (first .).Release }}
{{- $object := lookup (index . 1) (index . 2) (index (append . $release.Namespace) 4) (index . 3) }}
{{- $notes := dig "metadata" "annotations" dict $object }}
{{- if and (eq (get $notes "meta.helm.sh/release-name") $release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $release.Namespace) }}
{{- toJson $object }}
{{- end }}
{{- end }}

{{/* Those of the defaults' values that the release's objects show, as JSON. For a list or a map, true says that it is not empty. */}}
{{- define "nodepulse.running" }}
{{- $found := dict }}
{{- range $mode, $kind := dict "controller" "DaemonSet" "assist" "Deployment" "fencing" "Deployment" "dry-run" "Deployment" }}
{{- $name := print "nodepulse-" $mode | trimSuffix "-controller" }}
{{- with include "nodepulse.own" (list $ "apps/v1" $kind $name) }}
{{- $_ := set $found "mode" $mode }}
{{- $pod := (fromJson .).spec.template.spec }}
{{- include "nodepulse.noteEnv" (list $found $pod) }}
{{- if regexMatch "\"name\":\"secret-0\"" (toJson $pod.volumes) }}
{{- $_ := set $found "fencing.secrets" true }}
{{- end }}
{{- range rest (first $pod.containers).args }}
{{- if hasPrefix "--fencing=" . }}
{{- $_ := set $found "fencing.groups" true }}
{{- else if and (hasPrefix "--controllers=" .) (eq $mode "controller") }}
{{- /* A release that does not turn the witness off by name has lost nothing when it is on. */}}
{{- $names := trimPrefix "--controllers=" . | splitList "," }}
{{- $_ := set $found "controllers" (ternary (without $names "-witness-controller") (append $names "witness-controller" | uniq) (has "-witness-controller" $names)) }}
{{- else if not (regexMatch "^--(listen=|controllers=|dry-run$)" .) }}
{{- $_ := set $found "flags" true }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if include "nodepulse.own" (list . "v1" "ConfigMap" "nodepulse" "kube-system") }}
{{- $_ := set $found "policy" true }}
{{- end }}
{{- with include "nodepulse.own" (list . "apps/v1" "DaemonSet" "nodepulse-etcd") }}
{{- $_ := set $found "etcd.enabled" true }}
{{- $pod := (fromJson .).spec.template.spec }}
{{- include "nodepulse.noteEnv" (list $found $pod) }}
{{- range (first $pod.containers).args }}
{{- if hasPrefix "--inventory=" . }}
{{- $_ := set $found "etcd.inventory" (trimPrefix "--inventory=" .) }}
{{- else if not (regexMatch "^(etcd$|run$|--(listen|cacert|cert|key)=|--endpoints=https://127.0.0.1:2379$)" .) }}
{{- $_ := set $found "etcd.flags" true }}
{{- end }}
{{- end }}
{{- end }}
{{- range $kind := list "PodMonitor" "PrometheusRule" }}
{{- range $name := list "nodepulse" "nodepulse-assist" "nodepulse-fencing" "nodepulse-dry-run" }}
{{- if and ($.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" $kind)) (include "nodepulse.own" (list $ "monitoring.coreos.com/v1" $kind $name)) }}
{{- $_ := set $found (print (untitle $kind) ".enabled") true }}
{{- end }}
{{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* Takes (list FOUND POD-SPEC), and notes the values that the pod's environment shows. */}}
{{- define "nodepulse.noteEnv" }}
{{- $found := first . }}
{{- range (first (last .).containers).env }}
{{- if eq .name "KUBERNETES_SERVICE_HOST" }}
{{- $_ := set $found "apiServer.host" (.value | default "") }}
{{- else if eq .name "KUBERNETES_SERVICE_PORT" }}
{{- $_ := set $found "apiServer.port" (atoi .value) }}
{{- else if ne .name "NODE_NAME" }}
{{- $_ := set $found "extraEnv" true }}
{{- end }}
{{- end }}
{{- end }}

{{/* `helm template` sees no cluster, and so checks nothing. */}}
{{- define "nodepulse.checkCluster" }}
{{- $isController := eq .Values.mode "controller" }}
{{- if and (or $isController .Values.etcd.enabled) (not .Values.affinity) }}
{{- $nodes := lookup "v1" "Node" "" "" }}
{{- $hasPlace := empty $nodes }}
{{- range $nodes.items }}
{{- $hasPlace = or $hasPlace (hasKey (dig "metadata" "labels" dict .) "node-role.kubernetes.io/control-plane") }}
{{- end }}
{{- if not $hasPlace }}
{{- fail "no node has the label node-role.kubernetes.io/control-plane, so no pod would run. Label the nodes, or set affinity and apiServer.host" }}
{{- end }}
{{- end }}
{{- if and (not $isController) (eq (get .Values.running "mode") "controller") }}
{{- range (lookup "v1" "Pod" "kube-system" "").items }}
{{- if and (eq (dig "metadata" "labels" "component" "" .) "kube-controller-manager") (regexMatch "[=,\"]-(node-lifecycle-controller|nodelifecycle|taint-eviction-controller)" (toJson .spec.containers)) }}
{{- fail (printf "nobody would watch the nodes, as kube-controller-manager's controllers are off in pod %s. Turn them on before you leave mode=controller" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if ne .Release.Namespace "runai" }}{{ fail "the namespace must be runai" }}{{ end }}
{{- $plane := .Values.controlPlane }}
{{- $_ := required "controlPlane.url is required" $plane.url }}
{{- $_ := required "cluster.uid is required" .Values.cluster.uid }}
{{- $_ := required "cluster.url is required" .Values.cluster.url }}
{{- $env := list }}
{{- if $plane.existingSecret }}
{{- $source := dict "secretKeyRef" (dict "name" $plane.existingSecret "key" $plane.secretKeys.clientSecret) }}
{{- $env = list (dict "name" "CLIENT_SECRET" "valueFrom" $source) }}
{{- else }}
{{- $credential := ternary "clientSecret" "bootstrapToken" (semverCompare "<3.0.0-0" .Chart.Version) }}
{{- $_ := required (printf "controlPlane.%s is required" $credential) (get $plane $credential) }}
{{- end }}
{{- $common := dict "root" . "image" (print "nvcr.io/nvidia/runai/operator:" .Chart.Version) "settings" dict }}
{{- include "hook" (merge (dict "name" "pre-install" "program" "runai-pre-install" "when" "pre-install") $common) }}
{{- include "controller" (merge (dict "name" "runai-operator" "program" "runai-operator" "env" $env) $common) }}

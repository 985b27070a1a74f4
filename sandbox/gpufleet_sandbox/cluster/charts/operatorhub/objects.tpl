{{- range .Values.operatorGroups }}
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: {{ toJson .name }}, namespace: {{ .namespace | default $.Release.Namespace | toJson }}}
{{- $target := .targetNamespace | default $.Release.Namespace }}
spec: {{ ternary dict (dict "targetNamespaces" (list $target)) (eq $target "all") | toJson }}
{{- end }}
{{- range .Values.subscriptions }}
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: {{ toJson .name }}, namespace: {{ .namespace | default $.Release.Namespace | toJson }}}
spec: {{ pick . "name" "channel" "installPlanApproval" "source" "sourceNamespace" | toJson }}
{{- end }}

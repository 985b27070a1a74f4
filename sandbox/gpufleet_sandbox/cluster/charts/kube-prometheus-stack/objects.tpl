{{- $name := print .Release.Name "-kube-prometheus-operator" }}
{{- $image := "quay.io/prometheus-operator/prometheus-operator:latest" }}
{{- include "controller" (dict "root" . "name" $name "program" "prometheus-operator" "image" $image "settings" .Values.prometheusOperator) }}

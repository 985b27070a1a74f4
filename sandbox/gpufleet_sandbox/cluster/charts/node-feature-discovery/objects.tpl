{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) }}
{{- $common := dict "root" . "image" (printf "%s:%s" .Values.image.repository .Chart.AppVersion) }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}-worker-conf}
data:
  nfd-worker.conf: {{ toYaml .Values.worker.config | toJson }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-worker
  labels: {app.kubernetes.io/name: node-feature-discovery, role: worker}
spec:
  selector: {matchLabels: {app.kubernetes.io/instance: {{ .Release.Name }}, role: worker}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: node-feature-discovery, app.kubernetes.io/instance: {{ .Release.Name }}, role: worker}
    spec:
      volumes:
        - {name: config, configMap: {name: {{ $name }}-worker-conf}}
        - {name: sys, hostPath: {path: /sys}}
      {{- include "pod" (merge (dict "program" "nfd-worker" "settings" .Values.worker) $common) | nindent 6 }}
{{- $master := merge (dict "settings" .Values.master) $common }}
{{- include "controller" (merge (dict "name" (print $name "-master") "program" "nfd-master") $master) }}
{{- if .Values.postDeleteCleanup }}
{{- include "hook" (merge (dict "name" (print $name "-prune") "program" "nfd-prune" "when" "post-delete") $master) }}
{{- end }}

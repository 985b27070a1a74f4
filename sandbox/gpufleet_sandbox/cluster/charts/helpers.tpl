{{/* A container's name says which simulated program it runs. Each takes: root, name, program, image, settings. */}}

{{- define "pod" -}}
nodeSelector: {{ toJson (.settings.nodeSelector | default dict) }}
tolerations: {{ toJson (.settings.tolerations | default list) }}
containers:
  - name: {{ .program }}
    image: {{ toJson .image }}
    env: {{ toJson (.env | default list) }}
{{- end }}

{{- define "controller" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace }}
  labels:
    app: {{ .name }}
    app.kubernetes.io/name: {{ .root.Chart.Name }}
    app.kubernetes.io/version: {{ quote .root.Chart.AppVersion }}
spec:
  selector: {matchLabels: {app: {{ .name }}}}
  template:
    metadata: {labels: {app: {{ .name }}}}
    spec: {{- include "pod" . | nindent 6 }}
{{- end }}

{{- define "hook" }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  namespace: {{ .root.Release.Namespace }}
  annotations:
    helm.sh/hook: {{ .when }}
    helm.sh/hook-delete-policy: hook-succeeded,before-hook-creation
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      {{- include "pod" . | nindent 6 }}
{{- end }}

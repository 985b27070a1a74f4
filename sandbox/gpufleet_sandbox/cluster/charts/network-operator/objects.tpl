{{- if .Values.nfd.deployNodeFeatureRules }}
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata: {name: nvidia-nics-rules}
spec:
  rules:
    - name: Mellanox adapters
      labels: {pci-15b3.present: "true"}
      matchFeatures:
        - feature: pci.device
          matchExpressions: {vendor: {op: In, value: ["15b3"]}}
{{- end }}
{{- $image := printf "%s/network-operator:%s" .Values.operator.repository .Chart.AppVersion }}
{{- include "controller" (dict "root" . "name" "network-operator" "program" "network-operator" "image" $image "settings" .Values.operator) }}

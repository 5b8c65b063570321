{{- if eq .Values.mode "replicas" }}
{{- range list "kerfd" "proxy" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "kerf.name" $ }}-{{ . }}
  labels: {{- include "kerf.labels" (list $ .) | nindent 4 }}
spec:
  maxUnavailable: {{ $.Values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kerf.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}

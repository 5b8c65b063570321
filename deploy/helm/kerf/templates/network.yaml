{{- if .Values.networkPolicy.enabled }}
{{- $replicas := eq .Values.mode "replicas" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "kerf.name" . }}
  labels: {{- include "kerf.labels" (list . "kerfd") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "kerf.selector" (list . "kerfd") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from: {{ toJson .Values.networkPolicy.scrapers }}
    {{- if $replicas }}
    - ports: [{port: grpc}, {port: rest}]
      from:
        - podSelector:
            matchLabels: {{- include "kerf.selector" (list . "proxy") | nindent 14 }}
    {{- end }}
{{- if $replicas }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "kerf.name" . }}-proxy
  labels: {{- include "kerf.labels" (list . "proxy") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "kerf.selector" (list . "proxy") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}, {port: rest}]
      from: {{ toJson .Values.networkPolicy.clients }}
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels: {{- include "kerf.selector" (list . "gc") | nindent 14 }}
{{- end }}
{{- end }}

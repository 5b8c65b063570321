{{- $name := include "kerf.name" . }}
{{- $kerfd := list . "kerfd" }}
{{- $labels := merge (include "kerf.labels" $kerfd | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  jobLabel: app.kubernetes.io/instance
  selector:
    matchLabels: {{- include "kerf.selector" $kerfd | nindent 6 }}
  endpoints:
    - port: http
      # A replica keeps its name when its address changes.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
        # By this the alerts know a replica that has never answered.
        - {action: replace, replacement: kerfd, targetLabel: app}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  kerf.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

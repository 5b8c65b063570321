{{- $name := include "kerf.name" . }}
{{- $kerfd := list . "kerfd" }}
{{- $replicas := eq .Values.mode "replicas" }}
{{- if and $replicas (not .Values.remoteStore.url) }}
{{- fail "replicas share their models through a bucket; set remoteStore.url" }}
{{- end }}
{{- if and $replicas (not .Values.tls.secret) (not .Values.insecure) }}
{{- fail "other pods could reach kerfd; set tls.secret, or insecure=true if the network is trusted" }}
{{- end }}
{{- if and .Values.tls.clientCertificates (not .Values.tls.secret) }}
{{- fail "tls.clientCertificates needs tls.secret" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "kerf.labels" $kerfd | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "kerf.labels" $kerfd | nindent 4 }}
data:
  config.json: | {{- include "kerf.config" . | nindent 4 }}
---
# Gives each replica the name that the proxy hashes, and Prometheus its targets.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-pods
  labels: {{- include "kerf.labels" $kerfd | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "kerf.selector" $kerfd | nindent 4 }}
  ports:
    - {name: http, port: 7451, targetPort: http}
---
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "DaemonSet" $replicas }}
metadata:
  name: {{ $name }}
  labels: {{- include "kerf.labels" $kerfd | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "kerf.selector" $kerfd | nindent 6 }}
  template: {{- include "kerf.pod" . | nindent 4 }}
  {{- if $replicas }}
  serviceName: {{ $name }}-pods
  replicas: {{ int .Values.replicas }}
  podManagementPolicy: Parallel
  # The cluster's DNS may say for 30 seconds more that a new pod is not there.
  minReadySeconds: 45
  {{- if .Values.storage.persistent }}
  volumeClaimTemplates:
    - metadata: {name: store}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ int .Values.storage.gibibytes }}Gi}
  {{- end }}
  {{- end }}

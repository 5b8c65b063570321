{{- if eq .Values.mode "replicas" }}
{{- $name := include "kerf.name" . }}
{{- $proxy := list . "proxy" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "kerf.labels" $proxy | nindent 4 }}
data: {{- include "kerf.proxyFiles" . | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "kerf.labels" $proxy | nindent 4 }}
spec:
  selector: {{- include "kerf.selector" $proxy | nindent 4 }}
  ports:
    - {name: grpc, port: 7450, targetPort: grpc}
    {{- if .Values.rest.enabled }}
    - {name: rest, port: 7452, targetPort: rest}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "kerf.labels" $proxy | nindent 4 }}
spec:
  replicas: {{ int .Values.proxy.replicas }}
  selector:
    matchLabels: {{- include "kerf.selector" $proxy | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kerf.labels" $proxy | nindent 8 }}
      annotations:
        checksum/config: {{ include "kerf.proxyFiles" . | sha256sum | quote }}
    spec:
      {{- include "kerf.podDefaults" . | nindent 6 }}
      {{- include "kerf.spread" $proxy | nindent 6 }}
      containers:
        - name: nginx
          image: {{ quote .Values.proxy.image }}
          command: [nginx, -e, stderr, -p, /var/cache/nginx, -c, /etc/kerf/proxy/nginx.conf]
          ports:
            - {name: grpc, containerPort: 7450}
            {{- if .Values.rest.enabled }}
            - {name: rest, containerPort: 7452}
            {{- end }}
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 5
          lifecycle:
            # Until the service has stopped sending connections.
            preStop:
              sleep: {seconds: 5}
          resources: {{ toJson .Values.proxy.resources }}
          {{- include "kerf.confinement" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/kerf/proxy, readOnly: true}
            - {name: scratch, mountPath: /var/cache/nginx}
            {{- include "kerf.tlsMount" . | nindent 12 }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-proxy}
        - name: scratch
          emptyDir: {}
        {{- include "kerf.tlsVolume" . | nindent 8 }}
{{- end }}

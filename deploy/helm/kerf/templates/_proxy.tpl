{{/* nginx.conf, and the two files that it includes. */}}
{{- define "kerf.proxyFiles" -}}
{{- $name := include "kerf.name" . -}}
{{- $domain := .Values.proxy.clusterDomain -}}
{{- $runTimeout := printf "_timeout %ds;" (int .Values.proxy.runTimeoutSeconds) -}}
nginx.conf: | {{- .Files.Get "files/nginx.conf" | replace "_timeout 60s;" $runTimeout | nindent 2 }}
replicas.conf: |
  resolver {{ .Values.proxy.resolver | default (printf "kube-dns.kube-system.svc.%s" $domain) }} valid=5s ipv6=off;
  {{- range until (int .Values.replicas) }}
  server {{ $name }}-{{ . }}.{{ $name }}-pods.{{ $.Release.Namespace }}.svc.{{ $domain }}:7450 resolve;
  {{- end }}
listen.conf: |
  listen 0.0.0.0:7450 {{ if .Values.tls.secret }}ssl {{ end }}so_keepalive=20s:5s:3;
  {{- if .Values.tls.secret }}
  ssl_certificate /etc/kerf/tls/tls.crt$reread;
  ssl_certificate_key /etc/kerf/tls/tls.key$reread;
  grpc_ssl_verify on;
  grpc_ssl_verify_depth 3;
  grpc_ssl_trusted_certificate /etc/kerf/tls/ca.crt;
  grpc_ssl_name {{ include "kerf.host" . }};
  {{- end }}
  {{- if .Values.tls.clientCertificates }}
  ssl_verify_client on;
  ssl_verify_depth 3;
  ssl_client_certificate /etc/kerf/tls/ca.crt;
  grpc_ssl_certificate /etc/kerf/tls/tls.crt$reread;
  grpc_ssl_certificate_key /etc/kerf/tls/tls.key$reread;
  {{- end }}
  set $replicas {{ if .Values.tls.secret }}grpcs{{ else }}grpc{{ end }}://replicas;
{{- end -}}

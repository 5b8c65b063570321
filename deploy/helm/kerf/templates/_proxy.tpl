{{/* These two take a list of the root and the port. */}}
{{- define "kerf.proxyReplicas" -}}
{{- $root := first . -}}
{{- $name := include "kerf.name" $root -}}
{{- $domain := $root.Values.proxy.clusterDomain -}}
resolver {{ $root.Values.proxy.resolver | default (printf "kube-dns.kube-system.svc.%s" $domain) }} valid=5s ipv6=off;
{{- range until (int $root.Values.replicas) }}
server {{ $name }}-{{ . }}.{{ $name }}-pods.{{ $root.Release.Namespace }}.svc.{{ $domain }}:{{ last $ }} resolve;
{{- end }}
{{- end -}}

{{/* Between those, the list has the name of nginx's module. */}}
{{- define "kerf.proxyListener" -}}
{{- $root := first . -}}
{{- $module := index . 1 -}}
listen 0.0.0.0:{{ last . }} {{ if $root.Values.tls.secret }}ssl {{ end }}so_keepalive=20s:5s:3;
{{- if $root.Values.tls.secret }}
ssl_certificate /etc/kerf/tls/tls.crt$reread;
ssl_certificate_key /etc/kerf/tls/tls.key$reread;
{{ $module }}_ssl_verify on;
{{ $module }}_ssl_verify_depth 3;
{{ $module }}_ssl_trusted_certificate /etc/kerf/tls/ca.crt;
{{ $module }}_ssl_name {{ include "kerf.host" $root }};
{{- end }}
{{- if $root.Values.tls.clientCertificates }}
ssl_verify_client on;
ssl_verify_depth 3;
ssl_client_certificate /etc/kerf/tls/ca.crt;
{{ $module }}_ssl_certificate /etc/kerf/tls/tls.crt$reread;
{{ $module }}_ssl_certificate_key /etc/kerf/tls/tls.key$reread;
{{- end }}
{{- end -}}

{{/* nginx.conf, and the files that it includes. */}}
{{- define "kerf.proxyFiles" -}}
{{- $runTimeout := printf "_timeout %ds;" (int .Values.proxy.runTimeoutSeconds) -}}
{{- $secure := ternary "s" "" (not (empty .Values.tls.secret)) -}}
nginx.conf: | {{- .Files.Get "files/nginx.conf" | replace "_timeout 60s;" $runTimeout | nindent 2 }}
replicas.conf: | {{- include "kerf.proxyReplicas" (list . 7450) | nindent 2 }}
listen.conf: | {{- include "kerf.proxyListener" (list . "grpc" 7450) | nindent 2 }}
  set $replicas grpc{{ $secure }}://replicas;
{{- if .Values.rest.enabled }}
{{- $runBytes := dig "limits" "run_bytes" 268435456 .Values.config | int64 | toString }}
rest.conf: | {{- .Files.Get "files/rest.conf" | replace "268435456" $runBytes | nindent 2 }}
rest-replicas.conf: | {{- include "kerf.proxyReplicas" (list . 7452) | nindent 2 }}
rest-listen.conf: | {{- include "kerf.proxyListener" (list . "proxy" 7452) | nindent 2 }}
  set $replicas http{{ $secure }}://rest_replicas;
{{- end }}
{{- end -}}

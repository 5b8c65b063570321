{{/* The rest of the storage is for what compiles are writing. */}}
{{- define "kerf.config" -}}
{{- $bytes := div (mul .Values.storage.gibibytes 1073741824 8) 10 -}}
{{ mergeOverwrite (dict "limits" (dict "store_bytes" $bytes)) (deepCopy .Values.config) | toPrettyJson }}
{{- end -}}

{{/* kerfd's pod, in both modes. */}}
{{- define "kerf.pod" -}}
{{- $onNode := eq .Values.mode "node" -}}
metadata:
  labels: {{- include "kerf.labels" (list . "kerfd") | nindent 4 }}
  annotations: {{ merge (dict "checksum/config" (include "kerf.config" . | sha256sum)) .Values.podAnnotations | toJson }}
spec:
  {{- include "kerf.podDefaults" . | nindent 2 }}
  serviceAccountName: {{ include "kerf.name" . }}
  # kerfd gives running calls 30 seconds.
  terminationGracePeriodSeconds: 45
  {{- if $onNode }}
  initContainers:
    # The node creates its folders for root.
    - name: own-folders
      image: {{ include "kerf.image" . }}
      command: [sh, -c, "chown 0 /var/lib/kerf && chmod 700 /var/lib/kerf && chown 65532:65532 /var/lib/kerf /run/kerf"]
      resources: {{ toJson .Values.resources }}
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [CHOWN]}
      volumeMounts:
        - {name: store, mountPath: /var/lib/kerf}
        - {name: socket, mountPath: /run/kerf}
  {{- else }}
  {{- include "kerf.spread" (list . "kerfd") | nindent 2 }}
  {{- end }}
  containers:
    - name: kerfd
      image: {{ include "kerf.image" . }}
      {{- if $onNode }}
      # Connecting takes the right to write to the socket, which the group gets.
      command: [sh, -c, 'umask 007 && exec kerfd "$@"', kerfd]
      {{- else }}
      command: [kerfd]
      {{- end }}
      args:
        - --listen={{ ternary "unix:/run/kerf/kerfd.sock" "0.0.0.0:7450" $onNode }}
        {{- if .Values.rest.enabled }}
        - --rest={{ ternary "unix:/run/kerf/rest.sock" "0.0.0.0:7452" $onNode }}
        {{- end }}
        - --http=0.0.0.0:7451
        - --store=/var/lib/kerf/store
        - --config=/etc/kerf/config/config.json
        {{- with .Values.remoteStore.url }}
        - {{ printf "--remote-store=%s" . | quote }}
        {{- end }}
        {{- with .Values.remoteStore.endpoint }}
        - {{ printf "--remote-endpoint=%s" . | quote }}
        {{- end }}
        {{- if .Values.tokens.secret }}
        - --tokens=/etc/kerf/tokens/tokens.json
        {{- end }}
        {{- if .Values.tls.secret }}
        - --tls-cert=/etc/kerf/tls/tls.crt
        - --tls-key=/etc/kerf/tls/tls.key
        {{- else }}
        - --insecure
        {{- end }}
        {{- if .Values.tls.clientCertificates }}
        - --tls-client-ca=/etc/kerf/tls/ca.crt
        {{- end }}
      env: {{ prepend .Values.env (dict "name" "AWS_REGION" "value" .Values.remoteStore.region) | toJson }}
      {{- with .Values.remoteStore.credentialsSecret }}
      envFrom:
        - secretRef: {name: {{ quote . }}}
      {{- end }}
      ports:
        {{- if not $onNode }}
        - {name: grpc, containerPort: 7450}
        {{- if .Values.rest.enabled }}
        - {name: rest, containerPort: 7452}
        {{- end }}
        {{- end }}
        - {name: http, containerPort: 7451}
      # The kubelet's gRPC probes have no TLS, and neither has this port.
      startupProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 2
        failureThreshold: 150
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 5
        timeoutSeconds: 3
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      resources: {{ toJson .Values.resources }}
      {{- include "kerf.confinement" . | nindent 6 }}
      volumeMounts:
        - {name: store, mountPath: /var/lib/kerf}
        - {name: config, mountPath: /etc/kerf/config, readOnly: true}
        {{- if $onNode }}
        - {name: socket, mountPath: /run/kerf}
        {{- end }}
        {{- if .Values.tokens.secret }}
        - {name: tokens, mountPath: /etc/kerf/tokens, readOnly: true}
        {{- end }}
        {{- include "kerf.tlsMount" . | nindent 8 }}
  volumes:
    - name: config
      configMap: {name: {{ include "kerf.name" . }}}
    {{- if $onNode }}
    - name: store
      hostPath: {path: {{ quote .Values.node.storePath }}, type: DirectoryOrCreate}
    - name: socket
      hostPath: {path: {{ quote .Values.node.socketPath }}, type: DirectoryOrCreate}
    {{- else if not .Values.storage.persistent }}
    - name: store
      emptyDir: {sizeLimit: {{ int .Values.storage.gibibytes }}Gi}
    {{- end }}
    {{- with .Values.tokens.secret }}
    - name: tokens
      secret: {secretName: {{ quote . }}, defaultMode: 0440}
    {{- end }}
    {{- include "kerf.tlsVolume" . | nindent 4 }}
{{- end -}}

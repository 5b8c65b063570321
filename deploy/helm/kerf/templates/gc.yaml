{{- if and (eq .Values.mode "replicas") .Values.gc.schedule }}
{{- if and .Values.tokens.secret (not .Values.gc.tokenSecrets) }}
{{- fail "with tokens, the bucket's clean-up needs gc.tokenSecrets; set those, or an empty gc.schedule" }}
{{- end }}
{{- $gc := list . "gc" }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "kerf.name" . }}-gc
  labels: {{- include "kerf.labels" $gc | nindent 4 }}
spec:
  schedule: {{ quote .Values.gc.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {{- include "kerf.labels" $gc | nindent 12 }}
        spec:
          {{- include "kerf.podDefaults" . | nindent 10 }}
          restartPolicy: OnFailure
          containers:
            {{- range $index, $secret := .Values.gc.tokenSecrets | default (list "") }}
            - name: gc-{{ $index }}
              image: {{ include "kerf.image" $ }}
              command: [kerf, gc]
              env:
                - {name: KERF_SERVER, value: "{{ include "kerf.host" $ }}:7450"}
                {{- if $.Values.tls.secret }}
                - {name: KERF_TLS_CA, value: /etc/kerf/tls/ca.crt}
                {{- end }}
                {{- if $.Values.tls.clientCertificates }}
                - {name: KERF_TLS_CERT, value: /etc/kerf/tls/tls.crt}
                - {name: KERF_TLS_KEY, value: /etc/kerf/tls/tls.key}
                {{- end }}
              {{- with $secret }}
              envFrom:
                - secretRef: {name: {{ quote . }}}
              {{- end }}
              resources:
                requests: {cpu: 10m, memory: 64Mi}
                limits: {memory: 256Mi}
              {{- include "kerf.confinement" $ | nindent 14 }}
              volumeMounts: {{- include "kerf.tlsMount" $ | nindent 16 }}
            {{- end }}
          volumes: {{- include "kerf.tlsVolume" . | nindent 12 }}
{{- end }}

{{/* Short enough for a CronJob's name with its suffix. */}}
{{- define "kerf.name" -}}
{{- ternary .Release.Name (printf "%s-kerf" .Release.Name) (contains "kerf" .Release.Name) | trunc 44 | trimSuffix "-" -}}
{{- end -}}

{{- define "kerf.host" -}}
{{ include "kerf.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "kerf.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end -}}

{{/* These two take a list of the root and the component. */}}
{{- define "kerf.selector" -}}
app.kubernetes.io/name: kerf
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "kerf.labels" -}}
{{ include "kerf.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{/* What all pods' specs have. */}}
{{- define "kerf.podDefaults" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

{{- define "kerf.confinement" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{/* Takes a list of the root and the component. */}}
{{- define "kerf.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "kerf.selector" . | nindent 8 }}
{{- end -}}

{{- define "kerf.tlsMount" -}}
{{- if .Values.tls.secret -}}
- {name: tls, mountPath: /etc/kerf/tls, readOnly: true}
{{- end -}}
{{- end -}}

{{- define "kerf.tlsVolume" -}}
{{- with .Values.tls.secret -}}
- name: tls
  secret: {secretName: {{ quote . }}, defaultMode: 0440}
{{- end -}}
{{- end -}}

{{/* Names are fixed: the CRDs and the ledger are the cluster's, so there is one Berth to a cluster. */}}

{{- define "berth.labels" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a component's name. */}}
{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root context and a name. */}}
{{- define "berth.clusterMeta" -}}
name: {{ index . 1 }}
labels:
  {{- include "berth.labels" (first .) | nindent 2 }}
{{- end }}

{{- define "berth.meta" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "berth.clusterMeta" . }}
{{- end }}

{{- define "berth.image" -}}
{{- with .Values.image }}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The Secret with the serving certificate, unless Berth issues that itself. */}}
{{- define "berth.tlsSecret" -}}
{{- if eq .Values.tls.source "certManager" }}berth-webhook-tls{{ end }}
{{- if eq .Values.tls.source "secret" }}{{ required "tls.secret.name is required when tls.source is secret" .Values.tls.secret.name }}{{ end }}
{{- end }}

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

{{/* Takes the root context, a component's name and its metrics port. */}}
{{- define "berth.podMeta" -}}
{{- $values := (first .).Values -}}
labels:
  {{- toYaml (merge (include "berth.selector" (index . 1) | fromYaml) $values.podLabels) | nindent 2 }}
annotations:
  {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString (last .)) }}
  {{- toYaml (merge (dict) $values.podAnnotations $scrape) | nindent 2 }}
{{- end }}

{{/* The bytes of memory in some requests or limits. */}}
{{- define "berth.memory" -}}
{{- $text := (. | default dict).memory | default 0 | toString -}}
{{- $unit := regexFind "[kKMGT]i?$" $text -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{ mulf (trimSuffix $unit $text) (get $units $unit) }}
{{- end }}

{{/* What all containers share. Takes the root context and resources, and ends in the list of variables. */}}
{{- define "berth.container" -}}
{{- $values := (first .).Values -}}
image: {{ include "berth.image" (first .) | quote }}
imagePullPolicy: {{ $values.image.pullPolicy }}
command: [/berth]
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
{{- $resources := deepCopy (last . | default dict) }}
{{- /* Values that only raise a request would otherwise clash with the chart's limit. */}}
{{- if gt (include "berth.memory" $resources.requests | float64) (include "berth.memory" $resources.limits | float64) }}
{{- $_ := unset ($resources.limits | default dict) "memory" }}
{{- end }}
resources: {{ toJson $resources }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  - {name: BERTH_LOG_LEVEL, value: {{ quote $values.log.level }}}
  - {name: BERTH_LOG_FORMAT, value: {{ quote $values.log.format }}}
{{- end }}

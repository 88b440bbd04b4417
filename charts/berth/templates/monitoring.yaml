{{- /* Takes the root context, a name and more labels. */}}
{{- define "berth.labelledMeta" }}
{{- toYaml (merge (dict "labels" (deepCopy (last .))) (include "berth.meta" . | fromYaml)) }}
{{- end }}

{{- with .Values.metrics }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.labelledMeta" (list $ "berth" .serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ quote .serviceMonitor.interval }}}
{{- end }}
{{- if .prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.labelledMeta" (list $ "berth" .prometheusRule.labels) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.labelledMeta" (list $ "berth-dashboard" .dashboard.labels) | nindent 2 }}
data:
  berth.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}

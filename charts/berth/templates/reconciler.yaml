{{- $args := list (printf "--hold=%s" .Values.reconciler.hold) (printf "--resync=%s" .Values.reconciler.resync) }}
{{- if .Values.kubemacpool.metrics }}
{{- $args = append $args "--kubemacpool-metrics" }}
{{- end }}
{{- include "berth.component" (dict "root" . "name" "reconciler" "args" $args) }}

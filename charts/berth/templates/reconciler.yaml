{{- $args := list (printf "--hold=%s" .Values.reconciler.hold) (printf "--resync=%s" .Values.reconciler.resync) "--pools-config-map=berth-pools" }}
{{- if .Values.kubemacpool.metrics }}
{{- $args = append $args "--kubemacpool-metrics" }}
{{- end }}
{{- with .Values.reconciler.vips }}
{{- $args = append $args (printf "--vip=%s" (join "," .)) }}
{{- end }}
{{- include "berth.component" (dict "root" . "name" "reconciler" "args" $args) }}

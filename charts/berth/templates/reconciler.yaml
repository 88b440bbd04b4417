{{- $args := list (printf "--hold=%s" .Values.reconciler.hold) (printf "--resync=%s" .Values.reconciler.resync) "--pools-config-map=berth-pools" }}
{{- if .Values.kubemacpool.metrics }}
{{- $args = append $args "--kubemacpool-metrics" }}
{{- end }}
{{- with .Values.reconciler.vips }}
{{- $args = append $args (printf "--vip=%s" (join "," .)) }}
{{- end }}
{{- $placedEvents := join "," (dig "placedEvents" (list "Machine") .Values.reconciler) }}
{{- if ne $placedEvents "Machine" }}
{{- $args = append $args (printf "--placed-events=%s" (default "none" $placedEvents)) }}
{{- end }}
{{- $volumes := list }}
{{- with (.Values.cloudStack).secretNamespaces }}
{{- $args = append $args (printf "--cloudstack-secret-namespace=%s" (join "," .)) }}
{{- end }}
{{- with (.Values.cloudStack).interval }}
{{- $args = append $args (printf "--cloudstack-interval=%s" .) }}
{{- end }}
{{- with (.Values.cloudStack).caConfigMap }}
{{- $args = append $args "--cloudstack-ca=/etc/berth/cloudstack-ca/ca.crt" }}
{{- $volumes = append $volumes (dict "name" "cloudstack-ca" "configMap" (dict "name" .)) }}
{{- end }}
{{- include "berth.component" (dict "root" . "name" "reconciler" "own" .Values.reconciler "args" $args "volumes" $volumes) }}

{{- if (.Values.cloudRoutes).enabled }}
{{- /* An upgrade with --reuse-values has none of this section's defaults. */}}
{{- $own := merge (deepCopy .Values.cloudRoutes) (dict "provider" "aws" "replicas" 2 "resync" "5m" "metricsPort" 9466) }}
{{- range list "clusterName" "clusterCIDRs" }}
{{- if not (get $own .) }}
{{- fail (printf "cloudRoutes.%s is required when cloudRoutes.enabled is true" .) }}
{{- end }}
{{- end }}
{{- if and .Values.routes.enabled .Values.routes.nodeCondition }}
{{- fail "routes.nodeCondition must be false when cloudRoutes.enabled is true, or both would set NetworkUnavailable" }}
{{- end }}
{{- $args := list
  (printf "--provider=%s" $own.provider)
  (printf "--cluster-name=%s" ($own.clusterName | replace "$" "$$"))
  (printf "--cluster-cidr=%s" (join "," $own.clusterCIDRs))
  (printf "--resync=%s" $own.resync) }}
{{- $env := $own.env | default list }}
{{- with $own.region }}
{{- $env = append $env (dict "name" "AWS_REGION" "value" .) }}
{{- end }}
{{- /* No pod network works before it does. */}}
{{- $tolerations := list }}
{{- range list "node.kubernetes.io/network-unavailable" "node.kubernetes.io/not-ready" "node-role.kubernetes.io/control-plane" }}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- $_ := set $own "hostNetwork" true }}
{{- include "berth.component" (dict "root" . "name" "cloud-routes" "own" $own "args" $args "env" $env "tolerations" $tolerations) }}
{{- end }}

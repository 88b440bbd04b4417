{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if not .apiServerCIDRs }}
{{- fail "networkPolicy.apiServerCIDRs is required when networkPolicy.enabled is true: without it no API server could call the webhook" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "berth.meta" (list $ "berth") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: berth}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ $.Values.webhook.port }}}]
      from:
        {{- range .apiServerCIDRs }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    - ports: [{port: {{ $.Values.metrics.port }}}]
      from: {{ toJson .metricsFrom }}
{{- end }}
{{- end }}

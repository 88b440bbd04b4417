{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if not (or .apiServerCIDRs .apiServerPeers .anyCaller) }}
{{- fail "networkPolicy.apiServerCIDRs is required when networkPolicy.enabled is true, unless apiServerPeers or anyCaller is set: without one no API server could call the webhook" }}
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
      {{- if not .anyCaller }}
      from:
        {{- range .apiServerCIDRs }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
        {{- range .apiServerPeers }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
    - ports: [{port: {{ $.Values.metrics.port }}}]
      from: {{ toJson .metricsFrom }}
{{- end }}
{{- end }}

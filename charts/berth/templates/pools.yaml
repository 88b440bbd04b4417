{{- /* Helm cannot create a pool in the release that brings its CRD, so the reconciler applies them from here. */}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.meta" (list . "berth-pools") | nindent 2 }}
data:
  pools.json: {{ dict "MacPool" .Values.pools.mac "IpPool" .Values.pools.ip "DomainPool" .Values.pools.domain | toJson | quote }}

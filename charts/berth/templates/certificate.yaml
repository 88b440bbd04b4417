{{- if eq .Values.tls.source "certManager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "berth.meta" (list . "berth-webhook") | nindent 2 }}
spec:
  secretName: {{ include "berth.tlsSecret" . }}
  dnsNames: [berth-webhook.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA}
  issuerRef: {{ .Values.tls.certManager.issuerRef | default (dict "name" "berth-ca") | toJson }}
{{- if not .Values.tls.certManager.issuerRef }}
---
{{- /* With a CA of its own, a renewed certificate needs no new caBundle, and so has no moment of mistrust. */}}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "berth.meta" (list . "berth-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "berth.meta" (list . "berth-ca") | nindent 2 }}
spec:
  secretName: berth-ca
  isCA: true
  commonName: berth-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: berth-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "berth.meta" (list . "berth-ca") | nindent 2 }}
spec:
  ca: {secretName: berth-ca}
{{- end }}
{{- end }}

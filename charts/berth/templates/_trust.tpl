{{/*
Which caBundle the chart states. Helm fails on a field that another manager owns, and removes one that it owns and no
longer states. And while the pods are replaced, the API server must trust the old ones and the new. All that depends on
the cluster as it is, so this looks it up, once, and keeps the result in .Release.trust:

  live     the caBundle in force, in base64
  owners   for each hook in force, who owns its caBundle: chart, other or nobody
  sticky   whether Helm merges on the client, and so removes a field that it has ever stated, whoever owns it
  secret   the caBundle for tls.source secret
*/}}
{{- define "berth.lookUpTrust" }}
{{- if not .Release.trust }}
{{- $live := "" }}
{{- $owners := dict }}
{{- $sticky := false }}
{{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
{{- $config := lookup "admissionregistration.k8s.io/v1" $kind "" "berth" }}
{{- range $hook := $config.webhooks }}
{{- $live = $live | default $hook.clientConfig.caBundle }}
{{- $owner := "nobody" }}
{{- range $config.metadata.managedFields }}
{{- $fields := dig "fieldsV1" "f:webhooks" (printf "k:{\"name\":%q}" $hook.name) dict . }}
{{- if and (hasKey $fields "f:admissionReviewVersions") (eq .operation "Update") }}
{{- $sticky = or $sticky (hasKey ($config.metadata.annotations | default dict) "berth.dev/states-ca-bundle") }}
{{- end }}
{{- if and (hasKey (dig "f:clientConfig" dict $fields) "f:caBundle") (ne $owner "other") }}
{{- $owner = ternary "chart" "other" (hasKey $fields "f:admissionReviewVersions") }}
{{- end }}
{{- end }}
{{- $_ := set $owners $hook.name $owner }}
{{- end }}
{{- end }}

{{- $secret := "" }}
{{- if eq .Values.tls.source "secret" }}
{{- $secret = required "tls.secret.caBundle is required when tls.source is secret" .Values.tls.secret.caBundle }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace "berth-webhook" }}
{{- $settled := false }}
{{- range dig "spec" "template" "spec" "volumes" list $running }}
{{- $settled = or $settled (eq (dig "secret" "secretName" "" .) $.Values.tls.secret.name) }}
{{- end }}
{{- $rolling := lt (dig "status" "updatedReplicas" 0 $running | int) (dig "status" "replicas" 0 $running | int) }}
{{- if and $live (or $rolling (not $settled)) }}
{{- $before := b64dec $live }}
{{- $secret = ternary $before (printf "%s\n%s" (trim $secret) $before) (contains (trim $secret) $before) }}
{{- end }}
{{- end }}
{{- $_ := set .Release "trust" (dict "live" $live "owners" $owners "sticky" $sticky "secret" (b64enc $secret)) }}
{{- end }}
{{- end }}

{{/* Takes the root context and a hook's name. Empty where Berth or cert-manager keeps the field. */}}
{{- define "berth.caBundle" }}
{{- include "berth.lookUpTrust" (first .) }}
{{- $trust := (first .).Release.trust }}
{{- $owner := get $trust.owners (last .) }}
{{- if and $trust.secret (ne $owner "other") }}{{ $trust.secret }}
{{- else if or $trust.sticky (has $owner (list "" "chart")) }}{{ $trust.live | default "" }}
{{- end }}
{{- end }}

{{/* Whether the webhook must add tls.secret.caBundle itself, since another manager owns the field. */}}
{{- define "berth.addsCA" }}
{{- include "berth.lookUpTrust" . }}
{{- if and .Release.trust.secret (has "other" (values .Release.trust.owners)) }}true{{ end }}
{{- end }}

{{- $args := list
  (printf "--listen=[$(POD_IP)]:%v" .Values.webhook.port)
  (printf "--max-waiting=%v" .Values.webhook.maxWaiting)
  (printf "--drain=%vs" .Values.webhook.drainSeconds)
  (printf "--tls-min-version=%s" .Values.tls.minVersion)
  (printf "--kubevirt-user=%s" (join "," .Values.kubevirt.users))
  (printf "--kubemacpool-vms=%s" .Values.kubemacpool.vms)
  (printf "--kubemacpool-pods=%s" .Values.kubemacpool.pods) }}
{{- $volumes := list }}
{{- with include "berth.tlsSecret" . }}
{{- $args = concat $args (list "--tls-cert=/etc/berth/tls/tls.crt" "--tls-key=/etc/berth/tls/tls.key") }}
{{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" .)) }}
{{- else }}
{{- $args = append $args (printf "--ca-validity=%s" .Values.tls.selfManaged.validity) }}
{{- end }}
{{- with .Values.tls.clientCAConfigMap }}
{{- $args = append $args "--client-ca=/etc/berth/client-ca/ca.crt" }}
{{- $volumes = append $volumes (dict "name" "client-ca" "configMap" (dict "name" .)) }}
{{- end }}
{{- if include "berth.addsCA" . }}
{{- /* It is read once, so another CA must make other pods. */}}
{{- $name := printf "berth-new-ca-%s" (sha256sum .Values.tls.secret.caBundle | trunc 8) }}
{{- $args = append $args "--tls-add-ca=/etc/berth/new-ca/ca.crt" }}
{{- $volumes = append $volumes (dict "name" "new-ca" "configMap" (dict "name" $name)) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.meta" (list . $name) | nindent 2 }}
data:
  ca.crt: {{ toJson .Values.tls.secret.caBundle }}
---
{{- end }}
{{- /* Once it has freed a large review, glibc would raise both thresholds, and keep the memory of later ones. */}}
{{- $malloc := "glibc.malloc.mmap_threshold=1048576:glibc.malloc.trim_threshold=2097152" }}
{{- $env := list (dict "name" "GLIBC_TUNABLES" "value" $malloc) }}
{{- include "berth.component" (dict "root" . "name" "webhook" "own" .Values.webhook "args" $args "env" $env "volumes" $volumes) }}

{{- if .Values.crds.install }}
{{- /* Templates, unlike files in crds/, are upgraded. The annotations keep Helm and Argo CD from deleting them, and the ledger with them. */}}
{{- range splitList "---\n" (.Files.Get "files/crds.yaml") }}
{{- with fromYaml . }}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false") }}
{{- $_ := set .metadata "labels" (merge (include "berth.labels" $ | fromYaml) (.metadata.labels | default dict)) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}

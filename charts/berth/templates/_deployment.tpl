{{/* A component's Deployment, with its Service and disruption budget. Takes root, name, own (its values) and args, and
optionally volumes, env and tolerations. */}}
{{- define "berth.component" -}}
{{- $values := .root.Values }}
{{- $own := .own }}
{{- $metrics := $own.metricsPort | default $values.metrics.port }}
{{- $full := printf "berth-%s" .name }}
{{- $webhook := eq .name "webhook" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.meta" (list .root $full) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    {{- /* On the host's network, a new pod may need the ports of an old one. */}}
    {{- $makesRoom := and $own.hostNetwork (or (gt (int $own.replicas) 1) (not $webhook)) }}
    rollingUpdate: {maxUnavailable: {{ if $makesRoom }}1{{ else }}0{{ end }}, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "berth.selector" .name | nindent 6 }}
  template:
    metadata:
      {{- include "berth.podMeta" (list .root .name $metrics) | nindent 6 }}
    spec:
      serviceAccountName: {{ $full }}
      priorityClassName: {{ $values.priorityClassName | default "berth" | quote }}
      enableServiceLinks: false
      {{- if $own.hostNetwork }}
      hostNetwork: true
      {{- end }}
      terminationGracePeriodSeconds: {{ add 25 (ternary $values.webhook.drainSeconds 0 $webhook) }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- $tolerations := concat (.tolerations | default list) ($values.tolerations | default list) }}
      {{- range $field, $value := dict "imagePullSecrets" $values.image.pullSecrets "nodeSelector" ($own.nodeSelector | default $values.nodeSelector) "tolerations" $tolerations "affinity" $values.affinity }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "berth.selector" $.name | nindent 14 }}
        {{- end }}
      containers:
        - name: {{ .name }}
          {{- include "berth.container" (list .root $own.resources) | nindent 10 }}
            {{- range .env }}
            - {{ toJson . }}
            {{- end }}
          args:
            - {{ .name }}
            - --admin-listen=[$(POD_IP)]:{{ $metrics }}
            - --namespace={{ .root.Release.Namespace }}
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ $metrics }}}
            {{- if $webhook }}
            - {name: https, containerPort: {{ $own.port }}}
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with .volumes }}
          volumeMounts:
            {{- range . }}
            - {name: {{ .name }}, mountPath: /etc/berth/{{ .name }}, readOnly: true}
            {{- end }}
      volumes: {{ toJson . }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.meta" (list .root $full) | nindent 2 }}
    app.kubernetes.io/component: {{ .name }}
spec:
  selector:
    {{- include "berth.selector" .name | nindent 4 }}
  ports:
    - {name: metrics, port: {{ $metrics }}, targetPort: metrics}
    {{- if $webhook }}
    - {name: https, port: {{ $own.port }}, targetPort: https}
    {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "berth.meta" (list .root $full) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" .name | nindent 6 }}
{{- end }}

{{/* A component's Deployment, with its Service and disruption budget. Takes root, name, args and volumes. */}}
{{- define "berth.component" -}}
{{- $values := .root.Values }}
{{- $own := index $values .name }}
{{- $full := printf "berth-%s" .name }}
{{- $webhook := eq .name "webhook" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "berth.meta" (list .root $full) | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "berth.selector" .name | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "berth.selector" .name | fromYaml) $values.podLabels) | nindent 8 }}
      annotations:
        {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $values.metrics.port) }}
        {{- toYaml (merge (dict) $values.podAnnotations $scrape) | nindent 8 }}
    spec:
      serviceAccountName: {{ $full }}
      priorityClassName: {{ $values.priorityClassName | default "berth" | quote }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add 25 (ternary $values.webhook.drainSeconds 0 $webhook) }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      {{- range $field, $value := dict "imagePullSecrets" $values.image.pullSecrets "nodeSelector" $values.nodeSelector "tolerations" $values.tolerations "affinity" $values.affinity }}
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
          image: {{ include "berth.image" .root | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          command: [/berth]
          args:
            - {{ .name }}
            - --admin-listen=[$(POD_IP)]:{{ $values.metrics.port }}
            - --namespace={{ .root.Release.Namespace }}
            {{- range .args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: BERTH_LOG_LEVEL, value: {{ quote $values.log.level }}}
            - {name: BERTH_LOG_FORMAT, value: {{ quote $values.log.format }}}
          ports:
            - {name: metrics, containerPort: {{ $values.metrics.port }}}
            {{- if $webhook }}
            - {name: https, containerPort: {{ $own.port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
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
    - {name: metrics, port: {{ $values.metrics.port }}, targetPort: metrics}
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

{{- with .Values.routes }}
{{- if .enabled }}
{{- if not .clusterCIDRs }}
{{- fail "routes.clusterCIDRs is required when routes.enabled is true" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "berth.meta" (list $ "berth-routes") | nindent 2 }}
spec:
  updateStrategy:
    # Routes stay while an agent is down.
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "berth.selector" "routes" | nindent 6 }}
  template:
    metadata:
      {{- include "berth.podMeta" (list $ "routes" .metricsPort) | nindent 6 }}
    spec:
      serviceAccountName: berth-routes
      priorityClassName: {{ .priorityClassName | default "system-node-critical" | quote }}
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      securityContext:
        # Kubernetes gives an added capability to no other user.
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: routes
          {{- include "berth.container" (list $ .resources) | nindent 10 }}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          args:
            - routes
            - --admin-listen=[$(POD_IP)]:{{ .metricsPort }}
            - --node=$(NODE_NAME)
            - {{ printf "--cluster-cidr=%s" (join "," .clusterCIDRs) | quote }}
            {{- if .nodeCondition }}
            - --node-condition
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .metricsPort }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "berth.meta" (list $ "berth-routes") | nindent 2 }}
    app.kubernetes.io/component: routes
spec:
  clusterIP: None
  selector:
    {{- include "berth.selector" "routes" | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .metricsPort }}, targetPort: metrics}
{{- end }}
{{- end }}

{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "berth.clusterMeta" (list . "berth") | nindent 2 }}
value: 1000000000
description: For Berth's own pods, which every VM create waits for.
{{- end }}
{{- if .Values.priorityQuota }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "berth.meta" (list . "berth-critical-pods") | nindent 2 }}
spec:
  # It only has to exist.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
{{- if .Values.flowControl.enabled }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  {{- include "berth.clusterMeta" (list . "berth") | nindent 2 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ .Values.flowControl.shares }}
    # A seat that was lent might be held by a request that is waiting for Berth.
    lendablePercent: 0
    limitResponse:
      type: Queue
      queuing: {queues: 16, handSize: 4, queueLengthLimit: 50}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "berth.clusterMeta" (list . "berth") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: berth}
  matchingPrecedence: 700
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range list "berth-webhook" "berth-reconciler" }}
        - {kind: ServiceAccount, serviceAccount: {namespace: {{ quote $.Release.Namespace }}, name: {{ . }}}}
        {{- end }}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
---
# A Lease never queues behind its holder's other calls.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "berth.clusterMeta" (list . "berth-lease") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 690
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range list "berth-reconciler" "berth-cloud-routes" }}
        - {kind: ServiceAccount, serviceAccount: {namespace: {{ quote $.Release.Namespace }}, name: {{ . }}}}
        {{- end }}
      resourceRules:
        - {verbs: [get, create, update], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [{{ quote .Release.Namespace }}]}
{{- end }}

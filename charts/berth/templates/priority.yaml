{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "berth.clusterMeta" (list . "berth") | nindent 2 }}
value: 1000000000
description: For Berth's own pods, which every VM create waits for.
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
# The Lease never queues behind the reconciler's other calls.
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
        - {kind: ServiceAccount, serviceAccount: {namespace: {{ quote .Release.Namespace }}, name: berth-reconciler}}
      resourceRules:
        - {verbs: [get, create, update], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [{{ quote .Release.Namespace }}]}
{{- end }}

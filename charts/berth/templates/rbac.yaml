{{- /* Takes root, name, the rules of the cluster and of the namespace as YAML, and optionally annotations. */}}
{{- define "berth.account" }}
{{- $name := printf "berth-%s" .name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.meta" (list .root $name) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- range $kind, $rules := dict "ClusterRole" .cluster "Role" .namespace }}
{{- if trim $rules }}
{{- $meta := include (ternary "berth.meta" "berth.clusterMeta" (eq $kind "Role")) (list $.root $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- $meta | nindent 2 }}
rules:
  {{- trim $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- $meta | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}
{{- end }}

{{- /* Takes the root context, and the SecurityContextConstraints that OpenShift requires of a pod. */}}
{{- define "berth.rules.openshift" }}
{{- if (first .).Capabilities.APIVersions.Has "security.openshift.io/v1" }}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ last . }}], verbs: [use]}
{{- end }}
{{- end }}

{{- /* Takes a component's name. */}}
{{- define "berth.rules.lease" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-{{ . }}], verbs: [get, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- end }}

{{- define "berth.rules.both" }}
- {apiGroups: [berth.dev], resources: [blocks], verbs: [get, list, watch, create, update, delete]}
- {apiGroups: [berth.dev], resources: [macpools, ippools, domainpools], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [berth], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, watch]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [get]}
{{- /* These can decide where a workload may go. */}}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackmachines], verbs: [get]}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackfailuredomains], verbs: [list, watch]}
- {apiGroups: [instancetype.kubevirt.io], resources: [virtualmachineinstancetypes, virtualmachineclusterinstancetypes], verbs: [get, list]}
- {apiGroups: [apps], resources: [controllerrevisions], verbs: [get]}
{{- end }}

{{- define "berth.rules.webhook" }}
{{- include "berth.rules.both" . }}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [get]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get]}
- {apiGroups: [berth.dev], resources: [addressreservations], verbs: [get]}
{{- /* To tell whether the pod that holds a value is gone. */}}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- if or (eq .Values.tls.source "selfManaged") (include "berth.addsCA" .) }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [berth]
  verbs: [list, watch, patch]
{{- end }}
{{- end }}

{{- define "berth.rules.webhook.own" }}
{{- if .Values.webhook.hostNetwork }}
{{- include "berth.rules.openshift" (list . "hostnetwork-v2") }}
{{- end }}
{{- if eq .Values.tls.source "selfManaged" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [berth-webhook-ca], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- end }}

{{- define "berth.rules.reconciler" }}
{{- include "berth.rules.both" . }}
- {apiGroups: [berth.dev], resources: [macpools/status, ippools/status, domainpools/status], verbs: [patch]}
- {apiGroups: [berth.dev], resources: [macpools, ippools, domainpools], verbs: [delete]}
{{- /* To label those that clusterctl is to move. */}}
- {apiGroups: [berth.dev], resources: [ippools, domainpools], verbs: [patch]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get]}
{{- range $kind, $pools := .Values.pools }}
{{- with $pools }}
- {apiGroups: [berth.dev], resources: [{{ $kind }}pools], resourceNames: {{ keys . | sortAlpha | toJson }}, verbs: [create, patch]}
{{- end }}
{{- end }}
- {apiGroups: [berth.dev], resources: [addressreservations], verbs: [get, list, watch, create, delete]}
- {apiGroups: [berth.dev], resources: [addressreservations/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, watch]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list, watch]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [patch]}
- {apiGroups: [vm.neon.tech], resources: [virtualmachines], verbs: [get, list, watch]}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: [cloudstackmachines], verbs: [get, list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, watch]}
{{- /* The CloudStack provider tells of a refused deploy only in an Event. */}}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
{{- if .Values.rights.remediate }}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [patch]}
{{- end }}
{{- if .Values.rights.machineAddresses }}
- {apiGroups: [cluster.x-k8s.io], resources: [machines, machines/status], verbs: [patch]}
- {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [get]}
{{- end }}
{{- if .Values.rights.replace }}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [delete]}
- {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [delete]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines/status], verbs: [patch]}
{{- end }}
- {apiGroups: [ipam.cluster.x-k8s.io], resources: [ipaddressclaims], verbs: [get, list, watch, patch]}
- {apiGroups: [ipam.cluster.x-k8s.io], resources: [ipaddressclaims/status], verbs: [patch]}
- {apiGroups: [ipam.cluster.x-k8s.io], resources: [ipaddresses], verbs: [get, list, watch, create, patch, delete]}
{{- /* An IPAddress blocks the deletion of its two owners, which takes this verb on each. */}}
- {apiGroups: [ipam.cluster.x-k8s.io, berth.dev], resources: [ipaddressclaims/finalizers, ippools/finalizers], verbs: [update]}
{{- end }}

{{- define "berth.rules.reconciler.own" }}
{{- include "berth.rules.lease" "reconciler" }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [berth-pools], verbs: [list, watch]}
{{- end }}

{{- /* Takes whether the component keeps the nodes' condition. */}}
{{- define "berth.rules.routes" }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if . }}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
{{- end }}
{{- end }}

{{- if .Values.routes.enabled }}
{{- $own := include "berth.rules.openshift" (list . "privileged") }}
{{- include "berth.account" (dict "root" $ "name" "routes" "cluster" (include "berth.rules.routes" .Values.routes.nodeCondition) "namespace" $own) }}
{{- end }}
{{- if (.Values.cloudRoutes).enabled }}
{{- $own := print (include "berth.rules.lease" "cloud-routes") (include "berth.rules.openshift" (list . "hostnetwork-v2")) }}
{{- include "berth.account" (dict "root" $ "name" "cloud-routes" "cluster" (include "berth.rules.routes" true) "namespace" $own
  "annotations" .Values.cloudRoutes.serviceAccountAnnotations) }}
{{- end }}
{{- range $name := list "webhook" "reconciler" }}
{{- $rules := printf "berth.rules.%s" $name }}
{{- include "berth.account" (dict "root" $ "name" $name "cluster" (include $rules $) "namespace" (include (printf "%s.own" $rules) $)) }}
{{- end }}
{{- /* An upgrade with --reuse-values has no value for this. */}}
{{- range $namespace := (.Values.cloudStack).secretNamespaces | default list | uniq }}
{{- $meta := set (include "berth.meta" (list $ "berth-cloudstack") | fromYaml) "namespace" $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $meta }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $meta }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-cloudstack}
subjects:
  - {kind: ServiceAccount, name: berth-reconciler, namespace: {{ quote $.Release.Namespace }}}
{{- end }}

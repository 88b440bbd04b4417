{{- /* What does not match here never depends on Berth. docs/operations.md lists what does. */}}
{{- $multus := "'k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network'" }}
{{- $choices := "'berth.dev/mac-pool', 'berth.dev/ip-pool', 'berth.dev/domain-pool', 'berth.dev/placed'" }}
{{- /* These two are generated from the code. */}}
{{- $guestPlace := .Files.Get "files/guest-places.cel" | trim }}
{{- $pluginPlace := .Files.Get "files/plugin-places.cel" | trim }}
{{- /* An upgrade with --reuse-values has no value for this. */}}
{{- $plugins := ne (toString .Values.webhook.pluginAnnotations) "false" }}
{{- $kubevirt := printf "request.userInfo.username in %s" (toJson .Values.kubevirt.users) }}
{{- $launcher := printf "(%s && object.metadata.?labels[?'kubevirt.io'].orValue('') == 'virt-launcher')" $kubevirt }}
{{- $ofVm := printf "(%s && object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'VirtualMachine'))" $kubevirt }}

{{- /* Takes a path below the object. */}}
{{- define "berth.changed" }}object{{ . }}.orValue(null) != oldObject{{ . }}.orValue(null){{ end }}
{{- /* Takes the path of some metadata, and a list of keys. */}}
{{- define "berth.annotated" }}[{{ last . }}].exists(k, {{ include "berth.changed" (printf "%s.?annotations[?k]" (first .)) }}){{ end }}
{{- /* Takes a test of the key k, and the path of some metadata. */}}
{{- define "berth.stated" -}}
{{- $annotations := printf "%s.?annotations" (last .) -}}
[object{{ $annotations }}.orValue(null), oldObject{{ $annotations }}.orValue(null)].exists(a, type(a) == map && a.exists(k,
{{ include "berth.changed" (printf "%s[?k]" $annotations) }} &&
{{ first . }}))
{{- end }}
{{- /* Takes the path of a guest's spec. */}}
{{- define "berth.guestChanged" -}}
{{ include "berth.changed" (printf "%s.?domain.?devices.?interfaces" .) }} ||
{{ include "berth.changed" (printf "%s.?networks" .) }} ||
{{ include "berth.changed" (printf "%s.?nodeSelector[?'topology.kubernetes.io/zone']" .) }}
{{- end }}

{{- /* Takes a list of volumes. */}}
{{- define "berth.networkData" -}}
{{ . }}.orValue([]).map(v, v.?cloudInitNoCloud.or(v.?cloudInitConfigDrive).orValue({})).map(c,
c.?networkData.or(c.?networkDataBase64).orValue('')).filter(data, data != '')
{{- end }}

{{- /* Berth warns of a user's own network data that contradicts the VM's address. */}}
{{- $dataChanged := printf "%s &&\n%s && %s !=\n%s"
  "[object.?spec.?template.?metadata.?annotations.orValue(null)].exists(a, type(a) == map && 'berth.dev/ips' in a)"
  (include "berth.changed" ".?spec.?template.?spec.?volumes")
  (include "berth.networkData" "object.?spec.?template.?spec.?volumes")
  (include "berth.networkData" "oldObject.?spec.?template.?spec.?volumes") }}
{{- $vmChanged := join " ||\n" (list
  (include "berth.guestChanged" ".?spec.?template.?spec")
  (include "berth.annotated" (list ".?spec.?template.?metadata" "'berth.dev/ips', 'berth.dev/cloud-init'"))
  $dataChanged
  (printf "oldObject.metadata.?annotations[?'berth.dev/placed'].hasValue() && %s" (include "berth.changed" ".?spec.?instancetype"))
  (include "berth.stated" (list $guestPlace ".?spec.?template.?metadata"))
  (include "berth.annotated" (list ".metadata" (printf "%s, 'berth.dev/request-ips', 'berth.dev/cloud-init', 'berth.dev/renumber', 'berth.dev/adopt'" $choices)))) }}
{{- /* Unplugging can bring a guest's own Multus annotation into force. */}}
{{- $rewired := printf "(%s ||\nobject.metadata.?annotations[?'k8s.v1.cni.cncf.io/networks'].hasValue() && %s)"
  (include "berth.changed" ".?spec.?networks") (include "berth.changed" ".?spec.?domain.?devices.?interfaces") }}
{{- /* A VMI's manifest that is applied again comes without what Berth wrote. */}}
{{- $dataLost := printf "object.metadata.?annotations[?'berth.dev/network-data'].hasValue() && (size(%s) == 0 ||\n%s)"
  (include "berth.networkData" "object.?spec.?volumes")
  "[oldObject, object].map(o, o.?spec.?domain.?devices.?disks.orValue([]).exists(d, d.name.startsWith('berth-network'))) == [true, false]" }}
{{- $vmiChanged := printf "%s ? %s :\n%s ||\n%s ||\n%s ||\n%s" $ofVm $rewired $dataLost
  (include "berth.guestChanged" ".?spec")
  (include "berth.stated" (list $guestPlace ".metadata"))
  (include "berth.annotated" (list ".metadata" (printf "%s, 'berth.dev/request-ips', 'berth.dev/ips'" $choices))) }}
{{- /* A guest with an address needs the webhook for its launcher pod anyway. */}}
{{- $starts := printf "%s && (object.metadata.?annotations[?'berth.dev/ips'].hasValue() ||\n%s)" $ofVm
  "object.metadata.?annotations[?'berth.dev/cloud-init'].orValue('').trim().lowerAscii() == 'true'" }}
{{- /* An instancetype or a preference can add annotations to a VMI. */}}
{{- $vmiAsks := printf "!%s || !(%s) &&\n[object.metadata.?annotations.orValue({})].exists(a,\na.exists(k, k.matches('%s')) &&\na.exists(k, %s))"
  $ofVm $starts "^kubevirt[.]io/(cluster-)?(instancetype|preference)-name$" $guestPlace }}
{{- $podAsks := printf "!%s && object.metadata.?annotations.orValue({}).exists(k, k.startsWith('berth.dev/') || k in [%s] ||\n%s)" $launcher $multus
  (ternary $pluginPlace "false" $plugins) }}
{{- /* Kube-OVN and OVN-Kubernetes write on every pod. Anyone can copy their marks, but not their right to every pod. */}}
{{- $byPlugin := "(object.metadata.?annotations.orValue({}).exists(k, k.endsWith('.kubernetes.io/allocated') || k == 'k8s.ovn.org/pod-networks') &&\n(authorizer.group('').resource('pods').check('patch').allowed() || authorizer.group('').resource('pods').check('update').allowed()))" }}
{{- $podChanged := printf "!%s && (%s ||\n(%t || oldObject.metadata.?annotations[?'berth.dev/ip-pool'].hasValue()) && %s &&\n!%s)" $launcher
  (include "berth.annotated" (list ".metadata" (printf "%s, %s" $multus $choices)))
  $plugins (include "berth.stated" (list $pluginPlace ".metadata")) $byPlugin }}
{{- $launcherAsks := printf "%s && (oldObject == null ? object.metadata.?annotations[?'berth.dev/ips'].hasValue() :\n%s)" $launcher
  (include "berth.annotated" (list ".metadata" $multus)) }}

{{- $worker := "!object.metadata.?labels.orValue({}).exists(k, k in ['cluster.x-k8s.io/control-plane', 'cluster.x-k8s.io/pool-name']) &&\n!object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'MachinePool' || o.apiVersion.startsWith('controlplane.'))" }}
{{- /* Berth puts its mark back. Without it a Machine is only not replaced, which is no reason to hold up an edit. */}}
{{- $markLost := "[oldObject, object].map(o, o.metadata.?annotations[?'berth.dev/placed'].hasValue()) == [true, false] &&\nobject.?spec.?failureDomain == oldObject.?spec.?failureDomain" }}

{{- $reservationChanged := printf "object.spec != oldObject.spec ||\n%s" (include "berth.annotated" (list ".metadata" $choices)) }}

{{- $neonNames := "!(object.metadata.?annotations[?'berth.dev/ip-pool'].orValue('').trim().lowerAscii() in ['', 'none'])" }}
{{- /* NeonVM writes a VM's address once, and its status all the time. */}}
{{- $neonAsks := printf "%s &&\n[oldObject, object].map(o, o.?status.?extraNetIP.orValue('') != '') == [false, true]" $neonNames }}
{{- $neonApplied := printf "%s &&\n(oldObject == null || %s)" $neonNames (include "berth.annotated" (list ".metadata" "'berth.dev/ip-pool'")) }}

{{- $hooks := list
  (dict "name" "vm-create" "group" "kubevirt.io" "resource" "virtualmachines" "on" (list "CREATE"))
  (dict "name" "vm-update" "group" "kubevirt.io" "resource" "virtualmachines" "on" (list "UPDATE") "if" $vmChanged)
  (dict "name" "vmi-create" "group" "kubevirt.io" "resource" "virtualmachineinstances" "on" (list "CREATE") "if" $vmiAsks)
  (dict "name" "vmi-start" "group" "kubevirt.io" "resource" "virtualmachineinstances" "on" (list "CREATE") "if" $starts "evenIfDisabled" true)
  (dict "name" "vmi-update" "group" "kubevirt.io" "resource" "virtualmachineinstances" "on" (list "UPDATE") "if" $vmiChanged)
  (dict "name" "pod-create" "group" "" "resource" "pods" "on" (list "CREATE") "if" $podAsks)
  (dict "name" "pod-update" "group" "" "resource" "pods" "on" (list "UPDATE") "if" $podChanged)
  (dict "name" "machine-create" "group" "cluster.x-k8s.io" "resource" "machines" "on" (list "CREATE") "if" $worker)
  (dict "name" "machine-update" "group" "cluster.x-k8s.io" "resource" "machines" "on" (list "UPDATE") "if" $markLost "optional" true)
  (dict "name" "cloudstack-create" "group" "infrastructure.cluster.x-k8s.io" "resource" "cloudstackmachines" "on" (list "CREATE") "if" "object.?spec.?networks.hasValue()")
  (dict "name" "cloudstack-update" "group" "infrastructure.cluster.x-k8s.io" "resource" "cloudstackmachines" "on" (list "UPDATE") "if" (include "berth.changed" ".?spec.?networks"))
  (dict "name" "neonvm-advise" "group" "vm.neon.tech" "resource" "virtualmachines" "on" (list "CREATE" "UPDATE") "if" $neonApplied "optional" true)
  (dict "name" "neonvm-status" "group" "vm.neon.tech" "resource" "virtualmachines/status" "on" (list "UPDATE") "if" $neonAsks "unlessDisabled" true)
  (dict "name" "reservation-create" "group" "berth.dev" "resource" "addressreservations" "on" (list "CREATE") "path" "/reserve" "evenIfDisabled" true)
  (dict "name" "reservation-update" "group" "berth.dev" "resource" "addressreservations" "on" (list "UPDATE") "if" $reservationChanged "path" "/reserve")
  (dict "name" "launcher" "group" "" "resource" "pods" "on" (list "CREATE" "UPDATE") "if" $launcherAsks) }}

{{- /* These hooks only warn or explain. Each has the rules, selectors and condition that it needs. */}}
{{- $workloads := dict "apiGroups" (list "" "kubevirt.io" "cluster.x-k8s.io" "infrastructure.cluster.x-k8s.io") "apiVersions" (list "*")
  "resources" (list "pods" "virtualmachines" "virtualmachineinstances" "machines" "cloudstackmachines") }}
{{- $reservations := dict "apiGroups" (list "berth.dev") "apiVersions" (list "*") "resources" (list "addressreservations") }}
{{- $others := dict "apiGroups" (list "" "apps" "batch" "kubevirt.io" "pool.kubevirt.io" "cluster.x-k8s.io" "k8s.cni.cncf.io" "ipam.cluster.x-k8s.io") "apiVersions" (list "*")
  "resources" (list "namespaces" "deployments" "statefulsets" "daemonsets" "jobs" "cronjobs" "virtualmachinepools" "virtualmachineinstancereplicasets" "machinedeployments" "network-attachment-definitions" "ipaddressclaims") }}
{{- /* The other hooks see only some of these when they are created. */}}
{{- $partly := merge (dict "resources" (list "pods" "machines" "cloudstackmachines")) $workloads }}
{{- $create := dict "operations" (list "CREATE") }}
{{- $update := dict "operations" (list "UPDATE") }}
{{- $both := dict "operations" (list "CREATE" "UPDATE") }}
{{- $skipped := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" (append .Values.skipNamespaces .Release.Namespace | uniq) }}
{{- $seen := merge (dict "operator" "NotIn") $skipped }}
{{- $keys := list }}
{{- range $at := list "" ".?spec.?template" ".?spec.?jobTemplate.?spec.?template" ".?spec.?virtualMachineTemplate" ".?spec.?virtualMachineTemplate.?spec.?template" }}
{{- range $map := list "labels" "annotations" }}
{{- $path := printf "%s.?metadata.?%s" $at $map }}
{{- $keys = append $keys (printf "object%s.orValue({}).exists(k, k.startsWith('berth') &&\n(oldObject == null || %s))" $path (include "berth.changed" (printf "%s[?k]" $path))) }}
{{- end }}
{{- end }}
{{- $newKey := printf "!(%s) && !request.userInfo.username.startsWith('system:serviceaccount:%s:') &&\n(%s)" $kubevirt .Release.Namespace (join " ||\n" $keys) }}
{{- /* A new pod with one of Berth's annotations gets its warnings from pod-create. */}}
{{- $unwarned := printf "(oldObject != null || request.kind.kind != 'Pod' ||\n!object.metadata.?annotations.orValue({}).exists(k, k.startsWith('berth.dev/'))) &&\n%s" $newKey }}
{{- $asked := dict "matchExpressions" (list (dict "key" "berth.dev/explain" "operator" "Exists")) }}
{{- $explainable := list (merge (dict) $both $workloads) (merge (dict) $both $reservations) }}
{{- $advisers := list
  (dict "name" "explain-all" "path" "/explain-all" "rules" $explainable "in" (list $seen) "objects" $asked
    "if" "request.?dryRun.orValue(false) && authorizer.group('berth.dev').resource('ippools').check('list').allowed()")
  (dict "name" "explain" "path" "/explain" "rules" $explainable "in" (list $seen) "objects" $asked "if" "request.?dryRun.orValue(false)")
  (dict "name" "advise" "path" "/advise" "in" (list $seen) "if" $unwarned
    "rules" (list (merge (dict) $both $others) (merge (dict) $update $workloads) (merge (dict) $update $reservations) (merge (dict) $create $partly)))
  (dict "name" "advise-disabled" "path" "/advise" "rules" (list (merge (dict) $create $workloads)) "if" $newKey
    "in" (list $seen (dict "key" "berth.dev/allocate" "operator" "In" "values" (list "disabled"))))
  (dict "name" "advise-skipped" "path" "/advise-skipped" "in" (list $skipped)
    "if" (printf "oldObject == null && request.kind.kind == 'AddressReservation' ||\n%s" $newKey)
    "rules" (append $explainable (merge (dict) $both $others))) }}

{{- /* Takes the root context, a name, a path, and whether the request goes on without an answer. */}}
{{- define "berth.hook" -}}
{{- $root := first . -}}
{{- $name := printf "%s.berth.dev" (index . 1) -}}
name: {{ $name }}
admissionReviewVersions: [v1]
failurePolicy: {{ ternary "Ignore" "Fail" (last .) }}
timeoutSeconds: {{ ternary 1 $root.Values.webhook.timeoutSeconds (last .) }}
clientConfig:
  service: {namespace: {{ quote $root.Release.Namespace }}, name: berth-webhook, port: {{ $root.Values.webhook.port }}, path: {{ index . 2 }}}
  {{- with include "berth.caBundle" (list $root $name) }}
  caBundle: {{ . }}
  {{- end }}
{{- end }}

{{- $states := false }}
{{- range concat $advisers $hooks }}
{{- $states = or $states (include "berth.caBundle" (list $ (printf "%s.berth.dev" .name))) }}
{{- end }}

{{- /* Takes the root context, and whether the chart states any caBundle. */}}
{{- define "berth.admissionMeta" -}}
{{- $root := first . -}}
{{ include "berth.clusterMeta" (list $root "berth") }}
annotations:
  {{- if last . }}
  berth.dev/states-ca-bundle: "true"
  {{- end }}
  # AKS would rewrite each namespaceSelector.
  admissions.enforcer/disabled: "true"
{{- if eq $root.Values.tls.source "certManager" }}
  cert-manager.io/inject-ca-from: {{ $root.Release.Namespace }}/berth-webhook
{{- end }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "berth.admissionMeta" (list . $states) | nindent 2 }}
webhooks:
  {{- /* They come first, to see an object as its user wrote it. */}}
  {{- range $advisers }}
  - {{ include "berth.hook" (list $ .name .path (not .objects)) | indent 4 | trim }}
    sideEffects: None
    reinvocationPolicy: Never
    rules: {{ toJson .rules }}
    namespaceSelector: {matchExpressions: {{ toJson .in }}}
    {{- with .objects }}
    objectSelector: {{ toJson . }}
    {{- end }}
    matchConditions:
      - name: concerns-berth
        expression: |-
          {{- .if | nindent 10 }}
  {{- end }}
  {{- range $hooks }}
  - {{ include "berth.hook" (list $ .name (.path | default "/mutate") (.optional | default false)) | indent 4 | trim }}
    sideEffects: NoneOnDryRun
    # A second call for a nameless object could not tell the first call's entries from a stranger's.
    reinvocationPolicy: Never
    rules:
      - {apiGroups: [{{ quote .group }}], apiVersions: ["*"], resources: [{{ .resource }}], operations: {{ toJson .on }}, scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ append $.Values.skipNamespaces $.Release.Namespace | uniq | toJson }}}
        {{- if or .unlessDisabled (not (or .evenIfDisabled (has "UPDATE" .on))) }}
        - {key: berth.dev/allocate, operator: NotIn, values: [disabled]}
        {{- end }}
    {{- with .if }}
    matchConditions:
      - name: concerns-berth
        expression: |-
          {{- . | nindent 10 }}
    {{- end }}
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "berth.admissionMeta" (list . $states) | nindent 2 }}
webhooks:
  - {{ include "berth.hook" (list . "pools" "/validate" false) | indent 4 | trim }}
    sideEffects: None
    rules:
      - {apiGroups: [berth.dev], apiVersions: [v1], resources: [macpools, ippools, domainpools], operations: [CREATE, UPDATE], scope: Cluster}
    matchConditions:
      - name: spec-changes
        expression: oldObject == null || object.spec != oldObject.spec

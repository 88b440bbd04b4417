image:
  # No image is published: build one with `cargo xtask image` or the Dockerfile, push it, and name it here.
  repository: berth
  # Default: the chart's appVersion.
  tag: ""
  # If set, it is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Pools for the reconciler to apply: each is a name and a spec. One that is dropped from here is deleted.
# Uninstalling deletes none.
pools:
  mac: {}
  #  default:
  #    ranges: ["02:b7:00:00:00:00-02:b7:00:ff:ff:ff"]
  ip: {}
  domain: {}

crds:
  # The CRDs are upgraded with the chart and outlive it. Turn this off if you apply `berth crds` yourself.
  install: true

# What the reconciler may do to other projects' objects.
rights:
  # For a DomainPool with onFailure: Remediate. Patches Machines.
  remediate: false
  # For a DomainPool with onFailure: Replace. Deletes Machines, and restarts a VM that was moved.
  replace: false
  # For Machines with the annotation berth.dev/vm. Patches Machines, and reads infrastructure machines.
  machineAddresses: false

# Namespaces that Berth gives nothing in, besides its own. No request in them depends on the webhook.
skipNamespaces: [kube-system]

kubevirt:
  # The users that KubeVirt's controller acts as. Only their pods are taken for launcher pods.
  users: ["system:serviceaccount:kubevirt:kubevirt-controller"]

# For a DomainPool with freeAddressesFrom: CloudStack.
cloudStack:
  # The namespaces of the Secrets that CloudStackFailureDomains name. The reconciler may read any Secret in them.
  secretNamespaces: []
  # The time between counts. A count is used for five times as long.
  interval: 30s
  # A ConfigMap with ca.crt, for an endpoint whose certificate is from no public CA.
  caConfigMap: ""

kubemacpool:
  # The modes in which KubeMacPool's namespace labels are read.
  vms: opt-out
  pods: opt-in
  # Export kmp_mac_collisions.
  metrics: false

webhook:
  replicas: 2
  port: 9443
  # For a control plane that cannot reach pods. port and metrics.port are then ports of the node.
  hostNetwork: false
  timeoutSeconds: 10
  # Admissions that may wait for the ledger in one replica, four fifths of them for one namespace. More get 429.
  maxWaiting: 256
  # Check pods that state a MAC or an address to Calico, Kube-OVN or OVN-Kubernetes. They then wait for Berth too.
  # Turn this off only if no pool has such values, or if all tenants trust each other.
  pluginAnnotations: true
  # How long a replica goes on serving after SIGTERM, while the Service learns of it.
  drainSeconds: 5
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    # docs/limits.md has the figures behind each memory limit. One that is below its request is left out.
    limits: {memory: 256Mi}

reconciler:
  replicas: 2
  # How long a value stays reserved for an object that has not been seen. Under 40s is for tests only.
  hold: 60s
  # The time between full passes.
  resync: 10m
  # Virtual addresses that are never reported as a VM's own: CIDRs, ranges or addresses.
  vips: []
  # The kinds of workload that get a Placed Event, which repeats their annotation: Machine, VirtualMachine and Pod.
  placedEvents: [Machine]
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# A DaemonSet that routes each node's pod CIDRs through that node's address. Its namespace must allow privileged pods.
routes:
  enabled: false
  # The ranges that pod CIDRs lie in. Required if enabled.
  clusterCIDRs: []
  # Keep each node's NetworkUnavailable condition.
  nodeCondition: false
  # A port of the node.
  metricsPort: 9465
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

# A Deployment that routes each node's pod CIDRs in AWS' route tables. It runs on the host's network, so its namespace
# must allow privileged pods.
cloudRoutes:
  enabled: false
  provider: aws
  # The tables are those with the tag kubernetes.io/cluster/NAME. Required if enabled.
  clusterName: ""
  # The ranges that pod CIDRs lie in. Required if enabled.
  clusterCIDRs: []
  # Default: that of the instance that it runs on.
  region: ""
  # The time between lists of the tables when nothing changes.
  resync: 5m
  replicas: 2
  # A port of the node.
  metricsPort: 9466
  # For web identity, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  # More variables for the container, such as AWS_ACCESS_KEY_ID from a Secret.
  env: []
  # Default: the chart's nodeSelector.
  nodeSelector: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

tls:
  # selfManaged, certManager or secret.
  source: selfManaged
  minVersion: "1.2"
  selfManaged:
    # The CA is replaced after two thirds of this.
    validity: 365d
  certManager:
    # Default: a CA of the chart's own.
    issuerRef: {}
  secret:
    # A Secret with tls.crt and tls.key, for the name berth-webhook.NAMESPACE.svc.
    name: ""
    # Its CA, in PEM.
    caBundle: ""
  # A ConfigMap with ca.crt. If set, only clients with a certificate from that CA are served.
  clientCAConfigMap: ""

networkPolicy:
  enabled: false
  # Who may call the webhook. One of these three is required if enabled.
  # The addresses that the API servers call from.
  apiServerCIDRs: []
  # NetworkPolicy peers, for calls that arrive from pods, such as Konnectivity's agents.
  apiServerPeers: []
  # For a network plugin that can match the API servers by neither.
  anyCaller: false
  # NetworkPolicy peers that may scrape metrics. Default: all.
  metricsFrom: []

metrics:
  # Serves /healthz, /readyz and /metrics.
  port: 9464
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# A FlowSchema and priority level, so that Berth's calls never queue behind the requests that wait for Berth.
flowControl:
  enabled: true
  shares: 30

log:
  level: info
  format: json

# Default: the class `berth`, which the chart creates, just below the system's own.
priorityClassName: ""
# A ResourceQuota for the system- priority classes, without which GKE refuses such pods.
priorityQuota: false
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}

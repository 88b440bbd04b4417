# GKE Standard. See docs/platforms.md.
webhook:
  # The firewall lets a private control plane reach only 443 and 10250.
  port: 10250
# GKE admits a system- priority class outside kube-system only under a quota.
priorityQuota: true
networkPolicy:
  # For networkPolicy.enabled. A control plane that calls through Konnectivity arrives from these pods.
  apiServerPeers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: konnectivity-agent}}

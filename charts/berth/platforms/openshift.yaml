# OpenShift with OpenShift Virtualization. See docs/platforms.md.
kubevirt:
  # On OKD the namespace is kubevirt-hyperconverged.
  users: ["system:serviceaccount:openshift-cnv:kubevirt-controller"]
# What Berth's own pods depend on must not wait for Berth.
skipNamespaces: [kube-system, openshift-dns, openshift-multus, openshift-network-operator, openshift-ovn-kubernetes]
networkPolicy:
  # For networkPolicy.enabled. The API servers are on the host's network, which this label stands for.
  apiServerPeers:
    - namespaceSelector: {matchLabels: {policy-group.network.openshift.io/host-network: ""}}

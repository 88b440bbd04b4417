apiVersion: v2
name: berth
description: Unique, stable MAC addresses, IP addresses and failure domains for VMs, pods and machines
type: application
version: 0.1.0
appVersion: 0.1.0
# Match conditions, which keep ordinary pods away from the webhook, are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [kubevirt, multus, cluster-api, ipam]

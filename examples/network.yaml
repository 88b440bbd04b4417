# A Multus network that takes its addresses from Berth.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: blue
  namespace: default
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "blue",
      "type": "bridge",
      "bridge": "blue0",
      "capabilities": {"ips": true, "mac": true},
      "ipam": {"type": "static"}
    }

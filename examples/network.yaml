# A Multus network that takes its addresses from Berth. Its routes are for pods, and for guests without cloud-init.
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
      "ipam": {
        "type": "static",
        "routes": [
          {"dst": "0.0.0.0/0", "gw": "192.0.2.1", "priority": 2048},
          {"dst": "198.51.100.0/24", "gw": "192.0.2.1"}
        ]
      }
    }

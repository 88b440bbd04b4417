# It gets two MACs, an address on blue, and a zone.
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: example
  namespace: default
spec:
  runStrategy: Halted
  template:
    spec:
      domain:
        memory: {guest: 128Mi}
        devices:
          interfaces:
            - {name: default, masquerade: {}}
            - {name: n1, bridge: {}}
      networks:
        - {name: default, pod: {}}
        - {name: n1, multus: {networkName: blue}}

# MACs for every VM.
apiVersion: berth.dev/v1
kind: MacPool
metadata:
  name: default
spec:
  ranges: ["02:b7:00:00:00:00-02:b7:00:ff:ff:ff"]
---
# An address for every interface on the Multus network default/blue. Guests get the rest by cloud-init.
apiVersion: berth.dev/v1
kind: IpPool
metadata:
  name: blue
spec:
  ranges: ["192.0.2.0/24"]
  gateway: 192.0.2.1
  dns: {servers: [198.51.100.53], search: [corp.example]}
  routes: [{to: 198.51.100.0/24}]
  cloudInit: true
  networks: [default/blue]
---
# A zone for every VM. Put in the zones of your nodes: a VM that is given another cannot be scheduled.
apiVersion: berth.dev/v1
kind: DomainPool
metadata:
  name: zones
spec:
  kinds: [VirtualMachine]
  domains:
    - {name: zone-a, capacity: 40}
    - {name: zone-b, capacity: 40}
    - {name: zone-c, capacity: 40}

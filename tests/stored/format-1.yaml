# Pools, Blocks and workloads as users have them stored. Every version must read this file, so it is never edited.
apiVersion: v1
kind: List
items:
  - apiVersion: berth.dev/v1
    kind: MacPool
    metadata: {name: default}
    spec:
      ranges: ["02:b7:00:00:00:00-02:b7:00:00:00:0f"]
      exclude: ["02:b7:00:00:00:0f"]
      requestOnly: ["02:b7:00:00:00:0e"]
      networks: []
      maxPerNamespace: 100
      duplicates: Warn
      statefulSetRelease: OnScaleDown
      priority: 5
      paused: false
      selector: {matchExpressions: [{key: unmanaged, operator: DoesNotExist}]}
      namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
  - apiVersion: berth.dev/v1
    kind: IpPool
    metadata: {name: blue}
    spec:
      ranges: ["192.0.2.0/29"]
      prefix: 24
      gateway: 192.0.2.1
      defaultRoute: true
      delivery: Multus
      domain: zone-a
      networks: ["*/blue"]
      space: default
  - apiVersion: berth.dev/v1
    kind: IpPool
    metadata: {name: blue6}
    spec: {ranges: ["2001:db8::/48"], networks: [default/blue], space: default}
  - apiVersion: berth.dev/v1
    kind: DomainPool
    metadata: {name: zones}
    spec:
      kinds: [VirtualMachine, Machine, Pod]
      domains: [{name: zone-a, capacity: 4}, {name: zone-b, capacity: 4, cordoned: true}]
      strategy: MostFreeAddresses
      provisionTimeout: 10m
      coolDown: 5m
      onFailure: Replace
      maxReplacements: 3
      terminalErrorCodes: [4250]
    status:
      cooling:
        - cluster: default/prod
          domain: zone-b
          failures: 2
          lastFailure: "2026-01-01T00:00:00Z"
          until: "2126-01-01T00:00:00Z"
          reason: CloudStack error 4250
      counted: [0b5f3c1e-6f0e-4a57-9d0a-0f6a5d1c2e01]
      replacements: [{cluster: default/prod, attempt: 0b5f3c1e-6f0e-4a57-9d0a-0f6a5d1c2e01, time: "2026-01-01T00:00:01Z"}]
  - apiVersion: berth.dev/v1
    kind: Block
    metadata: {name: mac.02b700000000}
    spec:
      format: 1
      space: mac
      first: "02:b7:00:00:00:00"
      entries:
        - 02:b7:00:00:00:00 bound VirtualMachine/default/web 7c1d n1 2026-01-01T00:00:00Z 00000000000000a1 pool=default
        - 02:b7:00:00:00:01 pending Pod/default/job-* - net1 2026-01-01T00:00:00Z 00000000000000a2 via=picked pool=default
        - 02:b7:00:00:00:02 pending VirtualMachineInstance/default/bare - a%20b 2026-01-01T00:00:00Z 00000000000000a3 via=asked
        - 02:b7:00:00:00:03 bound StatefulSet/default/db-0 8d2e net1 2026-01-01T00:00:00Z 00000000000000a4 pool=default
        - 02:b7:00:00:00:03 pending VirtualMachine/default/twin - n1 2026-01-01T00:00:00Z 00000000000000a5 via=renewed
  - apiVersion: berth.dev/v1
    kind: Block
    metadata: {name: ipv4.default.192.0.2.0}
    spec:
      format: 1
      space: ipv4/default
      first: 192.0.2.0
      closed: 00000000000000b0
      entries:
        - 192.0.2.2 bound VirtualMachine/default/web 7c1d n1 2026-01-01T00:00:00Z 00000000000000a1 pool=blue
        - 192.0.2.3 bound IPAddress/default/claim 9e3f address 2026-01-01T00:00:00Z 00000000000000a6 pool=blue
        - 192.0.2.4 bound CloudStackMachine/default/worker af40 Tenant%20Net 2026-01-01T00:00:00Z 00000000000000a7 pool=blue
        - 192.0.2.5 bound NeonVM/default/neon b051 extraNet 2026-01-01T00:00:00Z 00000000000000a8 pool=blue
  - apiVersion: berth.dev/v1
    kind: Block
    metadata: {name: ipv6.default.20010db8000000000000000000000000}
    spec:
      format: 1
      space: ipv6/default
      first: "2001:db8::"
      entries:
        - 2001:db8::7 bound VirtualMachine/default/web 7c1d n1 2026-01-01T00:00:00Z 00000000000000a1 pool=blue6
  - apiVersion: berth.dev/v1
    kind: Block
    metadata: {name: seat.zones-zone-a-01f06955838a.0}
    spec:
      format: 1
      space: seat/zones/zone-a
      first: "0"
      entries:
        - 0 bound VirtualMachine/default/web 7c1d - 2026-01-01T00:00:00Z 00000000000000a1
        - 1 bound Machine/default/worker c162 - 2026-01-01T00:00:00Z 00000000000000a9 group=md-0 note=unaddressed
        - 2 bound Machine/default/old d273 - 2026-01-01T00:00:00Z 00000000000000aa group=md-0 note=leaving
  - apiVersion: kubevirt.io/v1
    kind: VirtualMachine
    metadata:
      name: web
      namespace: default
      annotations:
        berth.dev/placed: zone-a
        berth.dev/placed-because: DomainPool "zones" chose "zone-a"
        berth.dev/movable: "true"
        berth.dev/request-ips: '{"n1": ["192.0.2.2"]}'
    spec:
      runStrategy: Halted
      template:
        metadata:
          annotations: {berth.dev/ips: '{"n1":["192.0.2.2/24","2001:db8::7/48"]}'}
        spec:
          nodeSelector: {topology.kubernetes.io/zone: zone-a}
          domain:
            devices:
              interfaces: [{name: n1, bridge: {}, macAddress: "02:b7:00:00:00:00"}]
          networks: [{name: n1, multus: {networkName: blue}}]

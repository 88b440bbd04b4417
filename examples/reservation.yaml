apiVersion: berth.dev/v1
kind: AddressReservation
metadata:
  name: orders
spec:
  network: default/blue
  for: {kind: VirtualMachine, name: orders}
  ips: ["192.0.2.50"]
  mac: "02:b7:00:00:00:50"
  description: Orders database

# It gets an address on blue, and a MAC because it names a MacPool.
apiVersion: v1
kind: Pod
metadata:
  name: example
  namespace: default
  annotations:
    k8s.v1.cni.cncf.io/networks: blue
    berth.dev/mac-pool: default
spec:
  containers:
    - {name: main, image: busybox, command: [sleep, infinity]}

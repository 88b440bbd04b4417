# EKS with a network plugin other than the VPC CNI. See docs/platforms.md.
webhook:
  # The control plane has no route to pods.
  hostNetwork: true
  # The AWS Load Balancer Controller's webhook is on the host's network for the same reason, and has 9443.
  port: 9467

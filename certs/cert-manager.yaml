# Chart values for a certificate from one of your own cert-manager issuers:
#   helm upgrade berth charts/berth -n berth-system --reuse-values -f certs/cert-manager.yaml
# The issuer must put its CA into the Secret's ca.crt. Without issuerRef, the chart makes a CA of its own.
tls:
  source: certManager
  certManager:
    issuerRef: {kind: ClusterIssuer, name: internal-ca}

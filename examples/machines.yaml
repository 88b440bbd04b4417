# Spreads Cluster API workers over their Cluster's failure domains, and replaces one that fails to come up.
# Replace needs rights.replace=true in the chart.
apiVersion: berth.dev/v1
kind: DomainPool
metadata:
  name: workers
spec:
  kinds: [Machine]
  provisionTimeout: 10m
  onFailure: Replace

# promtool's unit tests of the chart's alerts. Each is quiet at first, and fires once its series have turned.
rule_files: [../charts/berth/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'berth_webhook_ready{instance="a"}', values: 0+0x50}
      - {series: 'berth_webhook_ready{instance="b"}', values: 1+0x20 stale}
      - {series: 'berth_leader{instance="a"}', values: 0+0x50}
      - {series: 'berth_leader{instance="b"}', values: 1+0x20 0+0x30}
      - {series: 'berth_pool_free{kind="IpPool",pool="blue"}', values: 10+0x20 9+0x30}
      - {series: 'berth_pool_bound{kind="IpPool",pool="blue"}', values: 90+0x50}
      - {series: 'berth_pool_pending{kind="IpPool",pool="blue"}', values: 0+0x20 1+0x30}
      - {series: 'berth_pool_ready{kind="IpPool",pool="blue"}', values: 1+0x20 0+0x30}
      - {series: berth_hold_seconds, values: 60+0x50}
      - {series: berth_oldest_pending_age_seconds, values: 120+0x20 121+0x30}
      - {series: 'berth_duplicate_values{resource="mac"}', values: 0+0x20 1+0x30}
      - {series: 'berth_duplicate_values{resource="ip"}', values: 0+0x50}
      - {series: 'berth_routes_wanted{instance="a"}', values: 2+0x50}
      - {series: 'berth_routes_present{instance="a"}', values: 2+0x20 1+0x30}
      - {series: 'berth_cloud_routes_active{instance="a"}', values: 0+0x50}
      - {series: 'berth_cloud_routes_active{instance="b"}', values: 1+0x20 0+0x30}
      - {series: 'berth_unexpected_addresses{cause="held"}', values: 0+0x20 1+0x30}
      - {series: 'berth_domain_free_addresses_error{pool="zones",domain="a"}', values: 0+0x20 1+0x30}
      # One week and twenty minutes from the start.
      - {series: berth_certificate_expiry_timestamp_seconds, values: 606000+0x50}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 22m, exp_samples: []}
      - expr: count by (alertname, severity, pool, resource) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{alertname="BerthWebhookDown",severity="critical"}'}
          - {value: 1, labels: '{alertname="BerthReconcilerDown",severity="warning"}'}
          - {value: 1, labels: '{alertname="BerthPoolNearlyFull",severity="warning",pool="blue"}'}
          - {value: 1, labels: '{alertname="BerthPoolNotReady",severity="warning",pool="blue"}'}
          - {value: 1, labels: '{alertname="BerthPendingTooLong",severity="warning"}'}
          - {value: 1, labels: '{alertname="BerthDuplicateValue",severity="warning",resource="mac"}'}
          - {value: 1, labels: '{alertname="BerthCertificateExpiring",severity="warning"}'}
          - {value: 1, labels: '{alertname="BerthRoutesMissing",severity="warning"}'}
          - {value: 1, labels: '{alertname="BerthCloudRoutesStalled",severity="warning"}'}
          - {value: 1, labels: '{alertname="BerthUnexpectedAddress",severity="warning"}'}
          - {value: 1, labels: '{alertname="BerthAddressesNotCounted",severity="warning",pool="zones"}'}

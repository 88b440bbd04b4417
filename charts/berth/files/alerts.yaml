groups:
  - name: berth
    rules:
      - alert: BerthWebhookDown
        expr: absent(berth_webhook_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Berth webhook is ready, so VMs and Multus pods cannot be created.
          description: >-
            Read the log of the Deployment berth-webhook, where a replica that is not ready says why. Running workloads
            are not affected. If you cannot bring a replica up, pause GitOps and then delete the
            MutatingWebhookConfiguration berth; a helm upgrade puts it back.
      - alert: BerthReconcilerDown
        expr: absent(berth_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No Berth reconciler leads, so no value is freed and no pool becomes Ready.
          description: >-
            Look at the pods of the Deployment berth-reconciler, and at the Lease of that name. Creates still work while
            their pools have room. Nothing is lost meanwhile, as the next leader catches up from the objects.
      - alert: BerthPoolNearlyFull
        expr: max by (kind, pool) (berth_pool_free / (berth_pool_free + berth_pool_bound + berth_pool_pending)) < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.pool }} has less than a tenth of its values free."
          description: >-
            Widen spec.ranges, raise a capacity, or add a pool of lower priority for it to spill into. Stopped VMs and
            scaled-down StatefulSets keep their values, so deleting unused ones helps too. Many pending values mean
            that something keeps making creates that are refused; the RolledBack Events name it.
      - alert: BerthPoolNotReady
        expr: max by (kind, pool) (berth_pool_ready) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.pool }} is not Ready, and gives nothing."
          description: >-
            Read the pool's Ready condition. With the reason Invalid it names the field to correct. With Adopting it
            names the kinds that the reconciler cannot list, and workloads that match the pool are refused until it can.
      - alert: BerthPendingTooLong
        expr: max(berth_oldest_pending_age_seconds - 2 * berth_hold_seconds) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An entry has been pending for more than twice the hold.
          description: >-
            The reconciler cannot read the holder or write the Block, and keeps the value rather than guess. Its log has
            the error, which is usually a missing permission, or a conversion webhook that is down. Once that is
            mended, the entry is confirmed or rolled back within seconds.
      - alert: BerthDuplicateValue
        expr: max by (resource) (berth_duplicate_values) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Several live workloads carry the same {{ $labels.resource }} address."
          description: >-
            Both holders have an Event with the reason Duplicate. Berth never changes a running workload's address, so
            give one of them another value yourself, and restart it. Duplicates come from objects that were stored
            without Berth, and from pools with duplicates set to Warn.
      - alert: BerthCertificateExpiring
        expr: min(berth_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate of Berth's webhook expires in less than a week.
          description: >-
            When it expires, VMs cannot be created. If Berth manages it, the webhook's log says why it cannot write the
            Secret berth-webhook-ca or the caBundle. With cert-manager, describe the Certificate berth-webhook. With your
            own Secret, replace its contents; the webhook loads them without a restart.
      - alert: BerthRoutesMissing
        expr: max(berth_routes_wanted - berth_routes_present) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node lacks a route to another node's pods.
          description: >-
            Look for the Events FailedToCreateRoute and RouteInTheWay on nodes. The first usually means that two nodes are
            not on one link, or that a link is down. The second names a destination that has another program's route,
            which Berth will not touch; remove that route, and Berth adds its own. In a cloud, the Event has the cloud's
            own answer.
      - alert: BerthCloudRoutesStalled
        expr: max(berth_cloud_routes_active) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Berth cannot list the cloud's route tables, so new nodes may get no routes.
          description: >-
            Read the log of the Deployment berth-cloud-routes. The usual causes are credentials, the IAM policy, and a
            table without the cluster's tag. The routes that exist stay as they are.
      - alert: BerthUnexpectedAddress
        expr: max by (cause) (berth_unexpected_addresses) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A guest reports an address that is not its own ({{ $labels.cause }})."
          description: >-
            The VM has an Event with the reason UnexpectedAddress. Correct the guest's network configuration. If the address
            is a virtual one that moves between guests, add it to reconciler.vips and exclude it from its pool.
      - alert: BerthAddressesNotCounted
        expr: max by (pool, workload_cluster, domain) (berth_domain_free_addresses_error) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Berth cannot count the free addresses of {{ $labels.domain }} in {{ $labels.workload_cluster }}."
          description: >-
            New Machines of that cluster go to a random domain, which may be full. The error is in status.freeAddresses of
            the DomainPool, and berth status shows it.

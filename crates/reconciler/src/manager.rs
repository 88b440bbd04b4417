//! Starts the caches and the controllers of one leader. None of this outlives its Lease.

use std::convert::Infallible;
use std::sync::Arc;

use berth_api::kinds::capi::{self, WorkloadCluster};
use berth_cluster::{Cache, Caches, Cluster, Events, NamespaceLimit};
use berth_ledger::Ledger;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::controllers::Reporter;
use crate::controllers::addresses::{Addresses, Guests};
use crate::controllers::clusterctl::MoveLabels;
use crate::controllers::declared_pools::DeclaredPools;
use crate::controllers::domains::{DomainHealth, Replacer, ReplacerInputs, Spreads, Workloads};
use crate::controllers::duplicates::Duplicates;
use crate::controllers::entries::{Adoption, Entries, Listings};
use crate::controllers::free_addresses::FreeAddresses;
use crate::controllers::ipam::Ipam;
use crate::controllers::kubemacpool::{Finalizers, Stranded};
use crate::controllers::pool_status::PoolStatuses;
use crate::controllers::reservations::{Reservations, Reserved};
use crate::engine::{Engine, EngineReader};
use crate::{Options, Reconciler};

pub(crate) async fn run(reconciler: &Reconciler, cluster: &Cluster) -> Infallible {
    let Options { namespace, webhook_config, hold, resync, kubemacpool_metrics, pools_config_map, vips } =
        &reconciler.options;
    let writer = &Arc::new(Ledger::new(fastrand::u64(..), reconciler.ledger_metrics.clone()));
    let (ledger, engine, resync) = (writer.reader(), &Engine::new(writer.clone(), *hold), *resync);
    let (caches, clusters, events) = &(Caches::default(), Cache::default(), Events::default());
    let (listings, adoption) = &(Listings::default(), Adoption::default());
    let (guests, workloads, stranded) = &(Guests::default(), Workloads::default(), Stranded::default());
    let reserved = &Reserved::default();
    let report = Reporter { events, metrics: &reconciler.metrics };

    let entries = Entries {
        cluster,
        caches,
        ledger,
        engine,
        listings,
        adoption,
        resync,
        retaining: NamespaceLimit::new(8).of_total(32),
        placed_events: &reconciler.placed_events,
        report,
    };
    let spreads = Spreads { caches, clusters, workloads };
    let statuses = PoolStatuses {
        cluster,
        caches,
        ledger,
        engine: EngineReader::new(engine),
        listings,
        adoption,
        spreads,
        report,
    };
    let duplicates =
        Duplicates { caches, ledger, engine: EngineReader::new(engine), as_kubemacpool: *kubemacpool_metrics, report };
    let declared =
        DeclaredPools { cluster, caches, namespace, config_map: pools_config_map.as_deref(), resync, events };
    let ipam = Ipam { cluster, caches, clusters, ledger: writer, engine, report };
    let health = DomainHealth { cluster, caches, clusters, workloads, ledger, resync, report };
    let replacer = Replacer::new(ReplacerInputs { cluster, caches, clusters, ledger: writer, report });
    let addresses = Addresses { cluster, caches, clusters, guests, ledger, vips, resync, report };
    let reservations = Reservations { cluster, reserved, ledger, engine: EngineReader::new(engine), listings, report };
    let labels = MoveLabels { cluster, caches, clusters, ledger, resync, report };
    let options = &reconciler.cloudstack;
    let counts = FreeAddresses { cluster, caches, clusters, options, ledger, report };
    let finalizers = Finalizers { cluster, stranded, report };

    let controllers = async {
        caches.synced().await;
        let _ = ledger.changes().wait_for(|synced| *synced).await;
        // The other controllers share the watches of `entries`.
        let entries = entries.run(|adapter, event| {
            guests.observe(adapter, event);
            workloads.observe(adapter, event, ledger.time());
            stranded.observe(adapter, event);
            reserved.observe(adapter, event);
        });
        run_all([
            entries.boxed_local(),
            statuses.run().boxed_local(),
            duplicates.run().boxed_local(),
            declared.run().boxed_local(),
            ipam.run().boxed_local(),
            health.run(replacer).boxed_local(),
            addresses.run().boxed_local(),
            reservations.run().boxed_local(),
            labels.run().boxed_local(),
            counts.run().boxed_local(),
            finalizers.run().boxed_local(),
        ])
        .await
    };
    run_all([
        writer.run(cluster).boxed_local(),
        caches.follow(cluster, webhook_config).boxed_local(),
        events.send(cluster, "berth-reconciler").boxed_local(),
        clusters
            .follow(cluster, capi::CLUSTER.into(), |meta, json| Some(WorkloadCluster::read(meta, json)))
            .boxed_local(),
        controllers.boxed_local(),
    ])
    .await
}

/// Runs loops side by side in the caller's task, so that dropping the result stops them all at once.
pub(crate) async fn run_all<F: Future<Output = Infallible>>(loops: impl IntoIterator<Item = F>) -> Infallible {
    match FuturesUnordered::from_iter(loops).next().await {
        Some(never) => never,
        None => std::future::pending().await,
    }
}

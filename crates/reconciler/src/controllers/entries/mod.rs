//! Runs the engine on the real cluster: `watches` feed it, `reads` are its consistent reads, and `passes` are the full
//! passes that let a pool become Ready. This file reports what it does.

mod passes;
mod reads;
mod watches;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::kinds::reservation::{RESERVATION, Reservation};
use berth_api::kinds::{ADAPTERS, Adapter};
use berth_cluster::{ApiError, Caches, Cluster, NamespaceLimit, Scope, Subject};
use berth_core::{Action, Catalog, Holder, HolderKey, Kind, Labels, Name, Observed, Reason, Retention, Space, Value};
use berth_ledger::{LedgerReader, history};
use futures::FutureExt;

pub(crate) use self::passes::Adoption;
use self::reads::adapters_of;
pub(crate) use self::watches::{Listings, WatchEvent, with_meta};
use crate::controllers::Reporter;
use crate::engine::{Engine, World};
use crate::manager::run_all;

pub(crate) struct Entries<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub ledger: LedgerReader<'a>,
    pub engine: &'a Engine,
    pub listings: &'a Listings,
    pub adoption: &'a Adoption,
    pub resync: Duration,
    /// How many reservations are being made at once for each namespace.
    pub retaining: NamespaceLimit,
    /// The kinds of workload that get an Event when they are placed.
    pub placed_events: &'a [Kind],
    pub report: Reporter<'a>,
}

impl Entries<'_> {
    /// `share` gets each event of the watches, which saves other controllers watches of their own.
    pub async fn run(&self, share: impl Fn(&Adapter, WatchEvent<'_>)) -> Infallible {
        let watches = ADAPTERS.map(|adapter| self.watch(adapter, &share).boxed_local());
        run_all(watches.into_iter().chain([self.engine.run(self).boxed_local(), self.passes().boxed_local()])).await
    }

    /// Tells why Berth chose a confirmed seat's domain. At admission there was no object yet to tell it of.
    fn explain(&self, value: &Value, holder: &Holder) {
        let Space::Seat { pool, domain } = &value.space else { return };
        let why = self.engine.observations(&holder.key(), |observations| {
            let mut placed = observations.iter().filter_map(|observed| observed.placed.as_deref());
            placed.find(|placed| placed.zone == *domain && !placed.why.is_empty()).map(|placed| placed.why.to_string())
        });
        if let Some((subject, why)) = Subject::holder(holder).zip(why) {
            self.report.metrics.domains.placed(pool, domain);
            if self.placed_events.contains(&holder.key().kind) {
                self.report.events.inform(subject, "Placed", domain, why);
            }
        }
    }
}

impl World for Entries<'_> {
    fn catalog(&self) -> Arc<Catalog> {
        self.caches.pools().catalog.clone()
    }

    fn namespace(&self, name: &str) -> Labels {
        self.caches.namespace(name).unwrap_or_default()
    }

    fn knows(&self, holder: &Kind) -> bool {
        // It takes their owners to tell which objects count as another holder.
        let mut adapters =
            adapters_of(holder).chain(adapters_of(holder).filter_map(|adapter| Some(adapter.counts_as?.owner)));
        adapters_of(holder).next().is_some() && adapters.all(|adapter| self.listings.has_listed(adapter))
    }

    async fn read(&self, keys: &[HolderKey]) -> Vec<Result<Vec<Observed>, ApiError>> {
        self.read_holders(keys).await
    }

    async fn retain(&self, retention: &Retention) -> Result<(), ApiError> {
        let Retention { namespace, name, kept_for, .. } = retention;
        let (scope, object) =
            (Scope::within(RESERVATION.resource, namespace), Reservation::retaining(retention, self.ledger.time()));
        let _turn = self.retaining.enter(namespace).await;
        match self.cluster.create(scope.metadata_only(), &object).await {
            Ok(_) => tracing::info!(%namespace, reservation = %name, "retained"),
            Err(error) if error.code() == Some(409) => {}
            // The namespace may be going, or a quota may forbid it. Waiting would keep the values for ever.
            Err(error) if matches!(error.code(), Some(400 | 403 | 404 | 422)) => {
                tracing::warn!(%namespace, name = %kept_for.name, %error, "cannot retain");
                let (kind, name) = (kept_for.kind.clone(), Name::Exact(kept_for.name.clone()));
                if let Some(subject) = Subject::holder(&Holder { kind, namespace: namespace.clone(), name, uid: None })
                {
                    self.report.events.warn(subject, "NotRetained", "", format!("its values become free: {error}"));
                }
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn done(&self, action @ Action { reason, value, entry, .. }: &Action, after: Duration) {
        let (holder, resource) = (&entry.holder, value.space.resource());
        if let Some(counter) = self.report.metrics.counter(*reason) {
            counter.with_label_values(&[resource]).inc();
        }
        if let Some((event, why)) = action.history() {
            history::record(event, value, entry, why);
        }
        if *reason == Reason::Confirm {
            self.report.metrics.confirmation_delay.with_label_values::<&str>(&[]).observe(after.as_secs_f64());
            self.explain(value, holder);
        }
        if let Some(subject) = Subject::holder(holder).filter(|_| *reason == Reason::RollBack) {
            let message =
                format!("what it was given at admission was never stored, and is free again, starting with {value}");
            self.report.events.warn(subject, "RolledBack", "", message);
        }
    }

    fn failed(&self, key: &HolderKey, error: &dyn std::error::Error) {
        self.report.metrics.errors.inc();
        // In an outage every holder fails, every two seconds.
        let count = self.report.metrics.errors.get();
        if count < 100 || count.is_multiple_of(100) {
            tracing::warn!(holder = %key, %error, "cannot reconcile; retrying");
        }
    }
}

//! Shows whether each reservation is in use, and deletes those that have expired or have done their work.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::crds::reservation::ReservationStatus;
use berth_api::kinds::reservation::{RESERVATION, Reservation};
use berth_api::kinds::{self, Adapter};
use berth_api::{Head, Meta};
use berth_cluster::{ApiError, Backoff, Cache, Cluster, Controller, Requeue, Scope, Subject, Triggers};
use berth_core::{Holder, Observed, Use};
use berth_ledger::LedgerReader;
use serde_json::json;

use crate::controllers::entries::{Listings, WatchEvent, with_meta};
use crate::controllers::{Name, Reporter};
use crate::engine::EngineReader;

const PACE: Duration = Duration::from_millis(500);
const WORKERS: usize = 8;

#[derive(Clone, PartialEq)]
struct Seen {
    /// Only what names this version of it.
    meta: Box<Meta>,
    status: ReservationStatus,
    expires: Option<u64>,
    is_retained: bool,
}

/// The reservations, as the watch has them.
#[derive(Default)]
pub(crate) struct Reserved(Cache<Seen>);

impl Reserved {
    pub fn observe(&self, adapter: &Adapter, event: WatchEvent<'_>) {
        let read = |meta: &Meta, json: &str| {
            let reservation: Reservation = serde_json::from_str(json).ok()?;
            let Meta { namespace, name, uid, resource_version, .. } = meta.clone();
            Some(Seen {
                meta: Box::new(Meta { namespace, name, uid, resource_version, ..Meta::default() }),
                expires: reservation.expires(),
                is_retained: reservation.is_retained(),
                status: reservation.status,
            })
        };
        if adapter.resource == RESERVATION.resource {
            self.0.observe(with_meta(event), read);
        }
    }
}

#[derive(Clone, PartialEq)]
enum Step {
    Expire,
    /// A new object has all that was retained. If that is deleted in its turn, its values are retained anew.
    HandOver(Holder),
    Show(ReservationStatus),
}

pub(crate) struct Reservations<'a> {
    pub cluster: &'a Cluster,
    pub reserved: &'a Reserved,
    pub ledger: LedgerReader<'a>,
    pub engine: EngineReader<'a>,
    pub listings: &'a Listings,
    pub report: Reporter<'a>,
}

impl Reservations<'_> {
    fn next_step(&self, seen: &Seen, now: u64) -> Option<Step> {
        if seen.expires.is_some_and(|expires| expires <= now) {
            return Some(Step::Expire);
        }
        let key = seen.meta.holder(RESERVATION.holder.clone()).key();
        let exists = |user: &Use| {
            let runs_or_waits = |object: &&Observed| object.keeps_for().is_none();
            self.engine.observations(&user.holder.key(), |objects| objects.iter().any(runs_or_waits))
        };
        let user = self.ledger.read(|index| index.uses_of(&key)).into_iter().find(exists);
        let used_by = user.as_ref().map(|user| format!("{}/{}", user.holder.key().kind, user.holder.name));
        let status = ReservationStatus { in_use: user.is_some(), used_by };
        match user {
            Some(user) if seen.is_retained && user.has_all => Some(Step::HandOver(user.holder)),
            _ => (status != seen.status).then_some(Step::Show(status)),
        }
    }

    /// Whether this very object exists, and so is not the one whose values were retained.
    async fn is_alive(&self, holder: &Holder) -> Result<bool, ApiError> {
        let Some((resource, name)) = kinds::resource_of(&holder.kind).zip(holder.name.exact()) else {
            return Ok(false);
        };
        let json = self.cluster.get(Scope::within(resource, &holder.namespace).metadata_only(), name).await?;
        let head = json.map(|json| serde_json::from_str::<Head>(&json)).transpose()?;
        Ok(head.is_some_and(|head| Some(head.metadata.uid) == holder.uid))
    }

    async fn take(&self, meta: &Meta, step: Step) -> Result<(), ApiError> {
        let resource = RESERVATION.resource;
        match step {
            Step::Show(status) => drop(self.cluster.edit(resource, meta, json!({"status": status})).await?),
            Step::HandOver(holder) if self.is_alive(&holder).await? => self.cluster.remove(resource, meta).await?,
            Step::HandOver(_) => {}
            Step::Expire => {
                self.cluster.remove(resource, meta).await?;
                tracing::info!(namespace = %meta.namespace, reservation = %meta.name, "expired");
                let message = "spec.expires has passed, so it is deleted".to_owned();
                self.report.events.inform(Subject::of(resource, meta), "Expired", "", message);
            }
        }
        Ok(())
    }

    pub async fn run(&self) -> Infallible {
        let (controller, Reserved(cache)) = (Controller::new(WORKERS, Backoff::default()), self.reserved);
        let mut triggers = Triggers::paced(PACE).on(cache.changes()).on(self.engine.progress());
        let plan = async {
            loop {
                let (now, is_known) = (self.ledger.time(), self.listings.has_listed_all());
                let next = triggers.timed(|| {
                    let all = cache.now();
                    let step = |(name, seen): (&Name, &Seen)| {
                        let step = self.next_step(seen, now)?;
                        Some((name.clone(), (seen.meta.clone(), step)))
                    };
                    controller.sync(all.items.iter().filter(|_| is_known).filter_map(step).collect::<Vec<_>>());
                    all.items.values().filter_map(|seen| seen.expires).filter(|expires| *expires > now).min()
                });
                let wait = next.map_or(u64::MAX, |next| next - now).min(if is_known { 600 } else { 1 });
                triggers.wait(false, Duration::from_secs(wait)).await;
            }
        };
        let work = async |name: &Name, (meta, step): (Box<Meta>, Step)| {
            self.report.requeue("update a reservation", name, self.take(&meta, step).await, Requeue::OnChange)
        };
        tokio::select! {
            never = plan => never,
            never = controller.run(work) => never,
        }
    }
}

//! Admits a workload: reads it, has the ledger assign its values, and patches them in.
//!
//! `kubevirt` admits the objects that KubeVirt makes from a VM, `guest` tells a guest its network, `reserved` finds a
//! workload's reservations, `pass_on` lets a value go from one pod to the next, and `pool` checks a pool.

mod guest;
mod kubevirt;
mod pass_on;
mod pool;
mod reserved;

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::kinds::{self, Review, cni, kubemacpool};
use berth_cluster::{ApiError, Subject};
use berth_core::{Cause, IpWant, Lineage, Link, NetworkPattern, Plan, Refusal, Workload, quote};
use berth_ledger::Admission;
use tokio::time::{Instant, timeout_at};

use crate::Webhook;
use crate::review::{Allowed, Answer, Request, malformed};

/// How long a pool that was applied just before the workload is given to arrive by the watch.
const POOL_LAG: Duration = Duration::from_millis(300);
/// How long what an edit has added to a pool is given to become Ready.
const EDIT_LAG: Duration = Duration::from_secs(5);

/// Runs reads that an admission depends on. If they fail, or outlast it, it is refused.
pub(crate) async fn read_by<T>(
    deadline: Instant,
    what: &str,
    read: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, Refusal> {
    let limit = deadline.saturating_duration_since(Instant::now());
    let result = timeout_at(deadline, read).await.unwrap_or(Err(ApiError::Timeout(limit)));
    result.map_err(|error| Refusal::new(Cause::Busy, format!("Berth cannot read {what}: {error}; retry in a moment")))
}

impl Webhook {
    pub(crate) async fn mutate(&self, request: &Request<'_>, deadline: Instant) -> Answer {
        let (Some((new, old)), Some(adapter)) =
            (request.objects()?, kinds::find(&request.kind.group, &request.kind.kind))
        else {
            return Ok(Allowed::default());
        };
        let began = Instant::now();
        let mut review =
            adapter.review(new, old, &request.namespace).map_err(|error| malformed(format!("the object: {error}")))?;
        if !self.is_synced() {
            return Err(Refusal::new(Cause::NotReady, "this replica of Berth is still starting; retry in a moment"));
        }
        if let Some(answer) = self.serve_kubevirt(request, &review, new, deadline).await {
            return answer;
        }
        if cni::is_left_to_plugin(&review, &self.caches.pools().catalog) {
            return Ok(Allowed::default());
        }
        // A clone keeps its mark, and shows it again when it is restored from a backup.
        if review.new.lineage == Lineage::Clone && !self.is_kubevirt(request) {
            review.new.lineage = Lineage::Unknown;
        }
        let mut plan = loop {
            let refusal = match self.assign(request, &mut review.new, review.old.as_mut(), deadline).await {
                Ok(plan) => break plan,
                Err(refusal) => refusal,
            };
            self.await_pass_on(&review, refusal, (began, deadline))
                .await
                .map_err(|why| self.explain(request, &review, why))?;
        };
        plan.warnings.extend(self.expiry_warning(&review, new));
        for claim in plan.claims.iter().filter(|_| request.dry_run != Some(true)) {
            tracing::debug!(value = %claim.value(), slot = ?claim.entry.slot, "pending");
        }
        let told = self.tell_guest(request, &review, &mut plan)?;
        if let Some(old) = old.filter(|_| !plan.deferred.is_empty())
            && self.is_running(&review, old, deadline).await
        {
            plan.warnings.append(&mut plan.deferred);
        }
        let undeliverable_networks = self.undeliverable_networks(&review.new, &plan, told.by_cloud_init);
        Ok(Allowed {
            patch: [review.patch(&plan.assignment), told.patch, pass_on::mark(&review, &plan)].concat(),
            warnings: plan.warnings.into_iter().chain(undeliverable_networks).collect(),
        })
    }

    pub(crate) async fn assign(
        &self,
        request: &Request<'_>,
        new: &mut Workload,
        mut old: Option<&mut Workload>,
        deadline: Instant,
    ) -> Result<Plan, Refusal> {
        let labels = match new.holder.is_valid() {
            true => {
                read_by(deadline, "the namespace", self.caches.find_namespace(&self.cluster, &request.namespace))
                    .await?
            }
            false => None,
        };
        let namespace =
            &kubemacpool::namespace(labels.unwrap_or_default(), &new.holder.key().kind, self.options.kubemacpool);
        for workload in [Some(&mut *new), old.as_deref_mut()].into_iter().flatten() {
            if !self.caches.pools().catalog.macs.is_empty() {
                read_by(deadline, "the networks", self.caches.mark_unfit(&self.cluster, workload)).await?;
            }
        }
        let (mut changes, began) = (self.caches.pool_changes(), Instant::now());
        let (dry_run, max_waiting) = (request.dry_run == Some(true), self.options.max_waiting);
        loop {
            let catalog = &changes.borrow_and_update().catalog.clone();
            let asks_anew = |old: &Workload| old.placement.zone.is_none() && old.choices.domain != new.choices.domain;
            if new.placement.zone.is_none() && old.as_deref().is_none_or(asks_anew) {
                read_by(
                    deadline,
                    "where the workload could run",
                    self.caches.complete_placement(&self.cluster, new, &namespace.labels),
                )
                .await?;
            }
            self.find_reservations(new, deadline).await?;
            let admission = Admission { new, old: old.as_deref(), namespace, catalog, dry_run, deadline, max_waiting };
            let result = self.ledger.assign(admission).await;
            let lag = match &result {
                Err(Refusal { cause: Cause::UnknownPool, .. }) => POOL_LAG,
                Err(Refusal { cause: Cause::NotReady, pool: Some(key), .. }) if catalog.edited.contains_key(key) => {
                    EDIT_LAG
                }
                _ => return result,
            };
            // The rest of the time is for writing the ledger.
            let until = began + lag.min(deadline.saturating_duration_since(began).mul_f32(0.6));
            if Instant::now() >= until || timeout_at(until, changes.changed()).await.is_err() {
                return result;
            }
        }
    }

    /// A warning for each Multus network that would not honour an address that it is newly given, or the pool's routes.
    fn undeliverable_networks(&self, workload: &Workload, plan: &Plan, by_cloud_init: bool) -> Vec<String> {
        let (pools, mut warnings) = (self.caches.pools(), BTreeMap::new());
        for claim in plan.claims.iter().filter(|claim| claim.value().as_ip().is_some()) {
            let interface = workload.interface(&claim.entry.slot).filter(|own| own.ip_want == IpWant::EachFamily);
            let Some(Link::Network(network)) = interface.map(|interface| &interface.link) else { continue };
            let pool = pools.catalog.ips.iter().find(|pool| pool.key.name == claim.entry.pool);
            let Some(pool) = pool.filter(|_| !warnings.contains_key(network)) else { continue };
            let pattern = NetworkPattern { namespace: Some(network.namespace.clone()), name: network.name.clone() };
            let worst = self.caches.worst_gap(&[pattern], &pool.gives, by_cloud_init).flatten();
            warnings
                .extend(worst.filter(|worst| worst.gap.is_fault).map(|worst| (network, worst.explain(&pools.catalog))));
        }
        warnings.iter().map(|(network, text)| format!("the network {} {text}", quote(&network.to_string()))).collect()
    }

    /// Tells the operator of a full pool, and the user of a likely cause that the decision cannot know.
    fn explain(&self, request: &Request<'_>, review: &Review, mut refusal: Refusal) -> Refusal {
        if let Some(key) =
            refusal.pool.as_ref().filter(|_| refusal.cause == Cause::Full && request.dry_run != Some(true))
        {
            let uid = self.caches.pools().get(key).map(|object| object.meta.uid.clone());
            self.events.warn(Subject::pool(key, uid), "Exhausted", "", format!("a workload was refused: {refusal}"));
        }
        if refusal.cause == Cause::Held {
            refusal.message.extend(kubevirt::hints_if_held(review));
        }
        refusal
    }
}

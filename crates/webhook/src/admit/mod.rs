//! Admits a workload: reads it, has the ledger assign its values, and patches them in.
//!
//! `kubevirt` admits the objects that KubeVirt makes from a VM, `guest` tells a guest its network, `reserved` finds a
//! workload's reservations, `pass_on` lets a value go from one pod to the next, and `pool` checks a pool.
//! `advice` has the warnings that no plan gives, `inquiry` explains a decision, and `neonvm` serves NeonVM's VMs.

mod advice;
mod guest;
mod inquiry;
mod kubevirt;
mod neonvm;
mod pass_on;
mod pool;
mod reserved;

use std::time::Duration;

use berth_api::kinds::{self, Review, cni, kubemacpool};
use berth_cluster::{ApiError, Subject};
use berth_core::{Cause, Lineage, Namespace, Plan, PoolKey, PoolKind, Refusal, Text, Workload};
use berth_ledger::Admission;
use json_patch::PatchOperation;
use tokio::time::{Instant, timeout_at};

use crate::Webhook;
use crate::review::{Allowed, Answer, Request, malformed};

/// How long a pool that was applied just before the workload is given to arrive by the watch.
const POOL_LAG: Duration = Duration::from_millis(300);
/// How long what an edit has added to a pool is given to become Ready.
const EDIT_LAG: Duration = Duration::from_secs(5);

const ROLLOUT: &str = ". A rollout creates Machines before it deletes any: give each domain room for the MachineDeployment's \
                       maxSurge, or set its maxSurge to 0 and its maxUnavailable to 1";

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
    /// `None` for a request that stores no workload.
    fn read_workload(&self, request: &Request<'_>) -> Result<Option<Review>, Refusal> {
        let (Some((new, old)), Some(adapter)) =
            (request.objects()?, kinds::find(&request.kind.group, &request.kind.kind))
        else {
            return Ok(None);
        };
        let review =
            adapter.review(new, old, &request.namespace).map_err(|error| malformed(format!("the object: {error}")))?;
        if !self.is_synced() {
            return Err(Refusal::new(Cause::NotReady, "this replica of Berth is still starting; retry in a moment"));
        }
        Ok(Some(review))
    }

    pub(crate) async fn mutate(&self, request: &Request<'_>, deadline: Instant) -> Answer {
        let Some((mut review, (json, _))) = self.read_workload(request)?.zip(request.objects()?) else {
            return Ok(Allowed::default());
        };
        if review.new.holder.kind == kinds::neonvm::VM.holder {
            return self.serve_neonvm(request, review, deadline).await;
        }
        if let Some(answer) = self.serve_kubevirt(request, &review, json, deadline).await {
            return answer;
        }
        if cni::is_left_to_plugin(&review, &self.caches.pools().catalog) {
            return Ok(Allowed::default());
        }
        let (plan, for_guest) = self.decide(request, &mut review, deadline).await?;
        self.tell_controller(request, &review, advice::WARNED, &plan.warnings);
        let patch = [review.patch(&plan.assignment), for_guest, pass_on::mark(&review, &plan)].concat();
        Ok(Allowed { patch, warnings: plan.warnings })
    }

    /// The plan with all its warnings, and the patch that tells a guest its network.
    async fn decide(
        &self,
        request: &Request<'_>,
        review: &mut Review,
        deadline: Instant,
    ) -> Result<(Plan, Vec<PatchOperation>), Refusal> {
        let (began, (new, old)) = (Instant::now(), request.objects()?.unwrap_or_default());
        // A clone keeps its mark, and shows it again when it is restored from a backup.
        if review.new.lineage == Lineage::Clone && !self.is_kubevirt(request) {
            review.new.lineage = Lineage::Unknown;
        }
        let mut plan = loop {
            let refusal = match self.assign(request, &mut review.new, review.old.as_mut(), deadline).await {
                Ok(plan) => break plan,
                Err(refusal) => refusal,
            };
            self.await_pass_on(review, refusal, (began, deadline))
                .await
                .map_err(|why| self.annotate(request, review, why))?;
        };
        plan.warnings.splice(..0, self.misplaced_keys(request, None));
        plan.warnings.extend(self.expiry_warning(review, new));
        let told = self.tell_guest(request, review, &mut plan)?;
        if let Some(old) = old.filter(|_| !plan.deferred.is_empty())
            && self.is_running(review, old, deadline).await
        {
            plan.warnings.append(&mut plan.deferred);
        }
        let addresses = plan.claims.iter().filter(|claim| claim.value().as_ip().is_some());
        let pool = |name: &Text| PoolKey { kind: PoolKind::Ip, name: name.clone() };
        let given = Vec::from_iter(addresses.map(|claim| (&claim.entry.slot, pool(&claim.entry.pool))));
        let undeliverable =
            self.undeliverable(&review.new, given.iter().map(|(slot, key)| (*slot, key)), told.by_cloud_init);
        let before = review.old.as_ref().and_then(|old| old.placement.zone.as_ref());
        let zone = plan.assignment.zone.as_ref().filter(|zone| before.is_none_or(|before| before.name != zone.name));
        let unknown = self.unknown_zone(&review.new, zone).await;
        plan.warnings.extend(undeliverable.into_iter().chain(unknown));
        Ok((plan, told.patch))
    }

    async fn namespace_of(
        &self,
        request: &Request<'_>,
        new: &Workload,
        deadline: Instant,
    ) -> Result<Namespace, Refusal> {
        let read = self.caches.find_namespace(&self.cluster, &request.namespace);
        let labels = if new.holder.is_valid() { read_by(deadline, "the namespace", read).await? } else { None };
        Ok(kubemacpool::namespace(labels.unwrap_or_default(), &new.holder.key().kind, self.options.kubemacpool))
    }

    pub(crate) async fn assign(
        &self,
        request: &Request<'_>,
        new: &mut Workload,
        mut old: Option<&mut Workload>,
        deadline: Instant,
    ) -> Result<Plan, Refusal> {
        let namespace = &self.namespace_of(request, new, deadline).await?;
        let both = Vec::from_iter([Some(&mut *new), old.as_deref_mut()].into_iter().flatten());
        read_by(deadline, "the networks", self.caches.look_up_networks(&self.cluster, both)).await?;
        let (mut changes, began) = (self.caches.pool_changes(), Instant::now());
        let (dry_run, max_waiting) = (request.is_dry_run(), self.options.max_waiting);
        loop {
            let catalog = &changes.borrow_and_update().catalog.clone();
            read_by(deadline, "where the workload could run", self.look_up_places(new, old.as_deref(), namespace))
                .await?;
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

    async fn look_up_places(
        &self,
        new: &mut Workload,
        old: Option<&Workload>,
        namespace: &Namespace,
    ) -> Result<(), ApiError> {
        match old {
            Some(old) if old.placement.zone.as_ref().is_some_and(|zone| zone.placed) => {
                if old.placement.instancetype == new.placement.instancetype {
                    return Ok(());
                }
                self.caches.check_instancetype(&self.cluster, new).await
            }
            _ if new.placement.zone.is_none() && old.is_none_or(|old| old.choices.domain != new.choices.domain) => {
                self.caches.complete_placement(&self.cluster, new, &namespace.labels).await
            }
            _ => Ok(()),
        }
    }

    /// Tells the operator of a full pool, and the user of a likely cause that the decision cannot know.
    fn annotate(&self, request: &Request<'_>, review: &Review, mut refusal: Refusal) -> Refusal {
        if refusal.cause == Cause::Full && review.meta.controlled_by("cluster.x-k8s.io", "MachineSet").is_some() {
            refusal.message += ROLLOUT;
            // A MachineSet shows only that it has failed, and not why.
            self.tell_controller(request, review, "Refused", &[refusal.message.clone()]);
        }
        if let Some(key) = refusal.pool.as_ref().filter(|_| refusal.cause == Cause::Full && !request.is_dry_run()) {
            let uid = self.caches.pools().get(key).map(|object| object.meta.uid.clone());
            self.events.warn(Subject::pool(key, uid), "Exhausted", "", format!("a workload was refused: {refusal}"));
        }
        if refusal.cause == Cause::Held {
            refusal.message.extend(kubevirt::hints_if_held(review));
        }
        refusal
    }
}

//! Replaces failed Machines and moves failed VMs, one at a time, since each takes from its pool's budget and room.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::crds::pools::PoolObject;
use berth_api::kinds::capi::WorkloadCluster;
use berth_api::kinds::kubevirt::{VM, VMI};
use berth_api::kinds::{Review, capi, kubemacpool, kubevirt};
use berth_cluster::{ApiError, Backoff, Cache, Caches, Cluster, Key, PatchKind, Scope, Subject, WorkQueue};
use berth_core::{
    Domains, Failed, Guard, HolderKey, OnFailure, Plan, Pool, Provisioning, Remedy, Text, check_successor,
    check_untied, plan_replacement, quote, successor,
};
use berth_ledger::{Admission, Ledger};
use serde_json::json;
use tokio::time::Instant;

use super::time_share::TimeShare;
use super::workloads::is_paused;
use crate::controllers::{ASSIGN_LIMIT, Reporter};

/// How long the webhook's replicas are given to learn that a domain is cooling.
const LAG: Duration = Duration::from_secs(1);
const RETRY_LIMIT: Duration = Duration::from_secs(30);

/// When a workload was put into its domain, its name and its id. The oldest goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ByAge(u64, HolderKey, Text);

impl Key for ByAge {}

/// The failed workloads of one pool.
struct Backlog {
    /// The cause is what the pool says to do, and whether it is paused.
    queue: WorkQueue<ByAge, (OnFailure, bool)>,
    /// The last guard that each was told of.
    told: BTreeMap<ByAge, Guard>,
}

pub(crate) struct Replacer<'a> {
    inputs: ReplacerInputs<'a>,
    backlogs: BTreeMap<Text, Backlog>,
    /// The webhooks may not know of an extended cool-down before then.
    not_before: Instant,
}

#[derive(Clone, Copy)]
pub(crate) struct ReplacerInputs<'a> {
    pub cluster: &'a Cluster,
    pub caches: &'a Caches,
    pub clusters: &'a Cache<WorkloadCluster>,
    pub ledger: &'a Ledger,
    pub report: Reporter<'a>,
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Guard(#[from] Guard),
    #[error("the cool-down has been extended")]
    Extended,
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl<'a> Replacer<'a> {
    pub fn new(inputs: ReplacerInputs<'a>) -> Self {
        Self { inputs, backlogs: BTreeMap::new(), not_before: Instant::now() }
    }

    pub(super) fn retain(&mut self, has_failures: impl Fn(&Text) -> bool) {
        self.backlogs.retain(|pool, _| has_failures(pool));
    }

    pub(super) async fn run(
        &mut self,
        mut pool: Pool<Domains>,
        mut object: PoolObject,
        failed: &[Failed],
    ) -> Result<(), ApiError> {
        let counted = failed.iter().filter(|failed| pool.gives.health.counted.contains(&failed.workload.id));
        let counted: BTreeMap<_, _> = counted
            .map(|failed| (ByAge(failed.began, failed.workload.holder.key(), failed.workload.id.clone()), failed))
            .collect();
        let new = || Backlog { queue: WorkQueue::new(1, Backoff { failures: 3 }), told: BTreeMap::new() };
        let Backlog { queue, told } = self.backlogs.entry(pool.key.name.clone()).or_insert_with(new);
        let (now, mut share, Reporter { events, metrics }) = (Instant::now(), TimeShare::default(), self.inputs.report);
        queue.sync(counted.keys().map(|key| (key.clone(), (pool.gives.policy.on_failure, pool.paused))), now + LAG);
        told.retain(|key, _| counted.contains_key(key));
        while now >= self.not_before
            && let Some(key) = queue.start(now)
        {
            queue.finish(&key);
            let Some(failed @ Failed { workload, .. }) = counted.get(&key) else { continue };
            let Some(subject) = Subject::holder(&workload.holder) else { continue };
            let job = Job { inputs: self.inputs, pool: &mut pool, object: &mut object, failed };
            let Some(result) = share.run(&workload.holder.namespace, job.run()).await else {
                queue.add(key, Instant::now());
                continue;
            };
            queue.back_off(&key, now, RETRY_LIMIT);
            match result {
                Ok((reason, message)) => {
                    tracing::info!(holder = %workload.holder, "{message}");
                    metrics.domains.replaced(&pool.key.name, &workload.domain, &reason.to_lowercase());
                    events.inform(subject, reason, &workload.domain, message);
                }
                Err(Stop::Guard(guard)) if guard == Guard::NotDue || told.insert(key.clone(), guard) == Some(guard) => {
                }
                Err(Stop::Guard(guard)) => {
                    events.warn(
                        subject,
                        "NotReplaced",
                        &guard.to_string(),
                        format!("it stays in {}: {guard}", quote(&workload.domain)),
                    );
                }
                Err(Stop::Extended) => {
                    self.not_before = Instant::now() + LAG;
                    queue.add(key, self.not_before);
                }
                Err(Stop::Api(error)) => return Err(error),
            }
        }
        Ok(())
    }
}

struct Job<'a> {
    inputs: ReplacerInputs<'a>,
    /// These two follow the writes of the pool's health.
    pool: &'a mut Pool<Domains>,
    object: &'a mut PoolObject,
    failed: &'a Failed,
}

/// The reason and the message of an Event that says what was done.
type Done = (&'static str, String);

impl Job<'_> {
    async fn run(mut self) -> Result<Done, Stop> {
        let remedy = plan_replacement(self.failed, self.pool, self.inputs.ledger.time())?.remedy;
        let review = self.read_unchanged(remedy).await?;
        // Berth may patch VMs anyway, so it is the right to delete VMIs that says that moves are wanted.
        let (verb, resource) = match remedy {
            Remedy::Remediate => ("patch", capi::MACHINE.resource),
            Remedy::Delete => ("delete", capi::MACHINE.resource),
            Remedy::Move => ("delete", VMI.resource),
        };
        match self.replace(remedy, &review).await {
            Err(Stop::Api(error))
                if error.code() == Some(403) && !self.inputs.cluster.may(verb, resource, &review.meta).await? =>
            {
                Err(Guard::NoRight.into())
            }
            result => result,
        }
    }

    async fn replace(&mut self, remedy: Remedy, review: &Review) -> Result<Done, Stop> {
        let ReplacerInputs { cluster, ledger, .. } = self.inputs;
        self.place_elsewhere(review, true).await?;
        if remedy == Remedy::Move {
            cluster.try_delete(VMI.resource, &review.meta).await?;
        }
        let plan = plan_replacement(self.failed, self.pool, ledger.time())?;
        if plan.health != self.pool.gives.health {
            self.object.meta = super::store(cluster, self.object, &plan.health).await?;
            self.pool.gives.health = plan.health;
        }
        match remedy {
            _ if plan.extends_cooling => Err(Stop::Extended),
            Remedy::Move => self.move_vm(review).await,
            Remedy::Delete => {
                cluster.remove(capi::MACHINE.resource, &review.meta).await?;
                let domain = quote(&self.failed.workload.domain);
                Ok(("Deleted", format!("deleted after failing in {domain}, so that its MachineSet makes another")))
            }
            Remedy::Remediate => {
                cluster.edit(capi::MACHINE.resource, &review.meta, capi::progress::remediate()).await?;
                Ok((
                    "Remediated",
                    "marked for replacement, which takes a MachineHealthCheck that selects it".to_owned(),
                ))
            }
        }
    }

    /// The object as it is now, if that is still as it was when it failed.
    async fn read_unchanged(&self, remedy: Remedy) -> Result<Review, Stop> {
        let workload @ Provisioning { holder, .. } = &*self.failed.workload;
        let (adapter, read): (_, fn(&_, &_) -> _) = if remedy == Remedy::Move {
            (&VM, kubevirt::progress::read)
        } else {
            (&capi::MACHINE, capi::progress::read)
        };
        let scope = Scope::within(adapter.resource, &holder.namespace);
        let json = self.inputs.cluster.get(scope, &holder.name.to_string()).await?.ok_or(Guard::NotDue)?;
        let review = adapter.review(&json, Some(&json), &holder.namespace).map_err(ApiError::from)?;
        let is_same =
            read(&review.meta, &json).as_ref() == Some(workload) && !is_paused(self.inputs.clusters, workload);
        if is_same { Ok(review) } else { Err(Guard::NotDue.into()) }
    }

    /// Plans the workload into another domain, as the webhook would.
    async fn place_elsewhere(&self, review: &Review, dry_run: bool) -> Result<Plan, Stop> {
        let ReplacerInputs { cluster, caches, ledger, .. } = self.inputs;
        let catalog = &*caches.pools().catalog.clone();
        let mut workload =
            successor(review.new.clone(), &self.failed.workload, &self.pool.gives.health, catalog, ledger.time())?;
        let labels = caches.namespace(&workload.holder.namespace).unwrap_or_default();
        let namespace = &kubemacpool::namespace(labels, &workload.holder.kind, Default::default());
        caches.complete_placement(cluster, &mut workload, &namespace.labels).await?;
        check_untied(&workload)?;
        let (new, deadline) = (&workload, Instant::now() + ASSIGN_LIMIT);
        let admission =
            Admission { new, old: Some(new), namespace, catalog, dry_run, deadline, max_waiting: usize::MAX };
        Ok(check_successor(ledger.assign(admission).await)?)
    }

    /// The entries are written first, so the webhook finds the new values to be the VM's own.
    async fn move_vm(&self, review: &Review) -> Result<Done, Stop> {
        let (cluster, meta, plan) = (self.inputs.cluster, &review.meta, self.place_elsewhere(review, false).await?);
        let unchanged = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": meta.resource_version});
        let patch: Vec<_> =
            [unchanged].into_iter().chain(review.patch(&plan.assignment).iter().map(|step| json!(step))).collect();
        cluster.patch(Scope::within(VM.resource, &meta.namespace), &[&meta.name], PatchKind::Json, &patch).await?;
        let (from, to) = (quote(&self.failed.workload.domain), plan.assignment.zone.unwrap_or_default().name);
        let restarted = super::vms::restart(cluster, &self.failed.workload, &to).await.unwrap_or(false);
        let advice = if restarted { "" } else { "; restart it to have it start there" };
        Ok(("Moved", format!("moved from {from} to {}{advice}", quote(&to))))
    }
}

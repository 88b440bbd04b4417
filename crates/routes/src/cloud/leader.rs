//! The leader's loops. One lists the cloud, one plans, and two work queues make the changes and set the conditions.
//!
//! Plans are made from the last list and Berth's own changes since. So a node's event costs only the calls that it
//! needs, and a list that fails holds up no change.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use berth_api::Resource;
use berth_clouds::ec2::Refusal;
use berth_cluster::{Backoff, Cache, Cluster, Controller, Events, Requeue, Triggers};
use berth_core::Text;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::plan::{Change, Failure, Member, Target, View, explain, plan};
use super::{CloudError, CloudRoutes, ec2};
use crate::plan::Problem;
use crate::report::{self, FAILED, MAX_EVENTS, subject};

const PACE: Duration = Duration::from_millis(50);
const WORKERS: usize = 4;
/// Its first pause is 0.8 s, by when the next plan has dropped what is done.
const FIRST_RETRY: Backoff = Backoff { failures: 4 };
const RETRY_LIMIT: Duration = Duration::from_secs(120);
/// A worker rests for this long when it is throttled. All together then call about as fast as EC2 lets them.
const REST: Duration = Duration::from_secs(1);
/// After a change the cloud is listed again in 3.2 s, and ever more rarely if each list leads to another change.
const FIRST_CHECK: Backoff = Backoff { failures: 6 };

/// A change that has failed is tried again at once when any of this changes.
#[derive(Clone, PartialEq)]
struct Job {
    change: Change,
    node: Option<(berth_cluster::Subject, bool)>,
    /// How many routes have been removed from its table, which may have been full, if it is next in line.
    removed: Option<usize>,
}

pub(super) struct Leader<'a> {
    routes: &'a CloudRoutes,
    nodes: Cache<Member>,
    view: watch::Sender<View>,
    failures: watch::Sender<BTreeMap<Target, Failure>>,
    removed: Mutex<BTreeMap<Text, usize>>,
    /// The view may differ from the cloud.
    doubt: Notify,
    jobs: Controller<Target, Job>,
    conditions: Controller<(Text, ()), Option<String>>,
    events: Events,
}

impl<'a> Leader<'a> {
    pub fn new(routes: &'a CloudRoutes) -> Self {
        let (nodes, view, failures, removed, doubt, events) = Default::default();
        let (jobs, conditions) = (Controller::new(WORKERS, FIRST_RETRY), Controller::new(WORKERS, FIRST_RETRY));
        Self { routes, nodes, view, failures, removed, doubt, jobs, conditions, events }
    }

    pub async fn run(&self, cluster: &Cluster) -> Infallible {
        let set_condition = async |(node, ()): &(Text, ()), outage: Option<String>| {
            if let Err(error) = report::set_condition(cluster, node, outage.as_deref()).await {
                tracing::warn!(%node, %error, "cannot set the node's condition; retrying");
            }
            Requeue::BackOff(RETRY_LIMIT)
        };
        tokio::select! {
            never = self.nodes.follow(cluster, Resource::NODE.into(), Member::read) => never,
            never = self.events.send(cluster, "berth-cloud-routes") => never,
            never = self.lists() => never,
            never = self.plans() => never,
            never = self.jobs.run(async |target, job| self.work(target, job).await) => never,
            never = self.conditions.run(set_condition) => never,
        }
    }

    async fn lists(&self) -> Infallible {
        self.nodes.synced().await;
        let (resync, mut retry, mut check) = (self.routes.options.resync, FIRST_RETRY, FIRST_CHECK);
        loop {
            let result = self.list().await;
            self.note(&result);
            if result.is_err() {
                sleep(retry.next(RETRY_LIMIT.min(resync))).await;
                continue;
            }
            retry = FIRST_RETRY;
            let (listed, mut next) = (Instant::now(), check);
            let doubted = async {
                self.doubt.notified().await;
                let pause = next.next(resync);
                // A doubt that comes long after a list is none of that list's making.
                if listed.elapsed() > pause {
                    next = FIRST_CHECK;
                    return sleep(next.next(resync)).await;
                }
                sleep(pause).await;
            };
            check = tokio::select! {
                () = doubted => next,
                () = sleep_until(listed + resync) => FIRST_CHECK,
            };
            let _ = futures::FutureExt::now_or_never(self.doubt.notified());
        }
    }

    async fn list(&self) -> Result<(), CloudError> {
        let CloudRoutes { client, options, .. } = self.routes;
        // An instance that is found meanwhile is not in this list, and stays.
        let (members, before) = (self.nodes.all(), self.view.borrow().instances.clone());
        let instances = client.instances(&ec2::instance_ids(&members)).await?;
        let tables = ec2::tables(client, &options.cluster_name).await?;
        self.view.send_modify(|view| {
            view.tables = tables;
            view.instances.retain(|id, _| !before.contains_key(id));
            view.add_instances(instances);
        });
        Ok(())
    }

    fn note(&self, listed: &Result<(), CloudError>) {
        let failure = listed.as_ref().err().map(ToString::to_string);
        self.routes.cloud_metrics.active.set(failure.is_none().into());
        if let Some(why) = &failure {
            self.routes.metrics.errors.inc();
            tracing::warn!(error = why, "cannot list the routes; retrying");
            // Without a table there is no change that could fail and tell the nodes.
            let members = if self.view.borrow().tables.is_empty() { self.nodes.all() } else { Vec::new() };
            for member in members.iter().filter(|one| one.peer.network_unavailable != Some(false)).take(MAX_EVENTS) {
                self.events.warn(subject(&member.peer), FAILED, "", format!("cannot list the routes: {why}"));
            }
        }
        *self.routes.failure.lock() = failure;
    }

    async fn plans(&self) -> Infallible {
        let _ = self.view.subscribe().wait_for(|view| !view.tables.is_empty()).await;
        let triggers = Triggers::paced(PACE).on(self.nodes.changes()).on(self.view.subscribe());
        let mut known = BTreeSet::new();
        triggers.on(self.failures.subscribe()).each(|| self.pass(&mut known)).await
    }

    fn pass(&self, known: &mut BTreeSet<Problem>) {
        let (members, metrics) = (self.nodes.all(), &self.routes.metrics);
        let plan = plan(&members, &self.routes.options.cluster_cidrs, &self.view.borrow());
        let next = plan.next_in_line();
        let job = |(change, member): &(Change, Option<&Member>)| {
            let removed = match change {
                Change::Route(table, _) if next.contains(&change.target()) => self.removed.lock().get(table).copied(),
                _ => None,
            };
            let node = member.map(|member| (subject(&member.peer), member.is_ready));
            (change.target(), Job { change: change.clone(), node, removed })
        };
        let jobs = BTreeMap::from_iter(plan.changes.iter().map(job));
        self.failures.send_if_modified(|failures| {
            failures.retain(|target, _| jobs.contains_key(target));
            metrics.failing.set(failures.len() as f64);
            false
        });
        self.jobs.sync(jobs);

        let outages = plan.outages(&members, |target| self.failures.borrow().get(target).cloned());
        let due = outages.into_iter().filter(|(member, why)| member.peer.network_unavailable != Some(why.is_some()));
        self.conditions.sync(due.map(|(member, why)| ((member.peer.name.clone(), ()), why)));

        metrics.show(plan.wanted, plan.present, &plan.problems);
        let before = std::mem::replace(known, plan.problems.iter().cloned().collect());
        for (nth, problem) in known.difference(&before).enumerate() {
            let (text, topic) = (explain(problem), problem.cidr.to_string());
            tracing::warn!("{text}");
            for member in members.iter().filter(|member| nth < MAX_EVENTS && member.peer.name == problem.node) {
                self.events.warn(subject(&member.peer), report::reason(problem.cause), &topic, text.clone());
            }
        }
    }

    /// Even a change that works is queued again. If it is still wanted by then, it has not held.
    async fn work(&self, target: &Target, Job { change, node, .. }: Job) -> Requeue {
        let forget = || self.failures.send_if_modified(|failures| failures.remove(target).is_some());
        match ec2::apply(&self.routes.client, &self.view, &change).await {
            Ok(()) => {
                forget();
                if let Change::Route(table, step) = &change {
                    if step.is_removal() {
                        *self.removed.lock().entry(table.clone()).or_default() += 1;
                    }
                    self.routes.metrics.changes.with_label_values(&[step.parts().0]).inc();
                }
                if !matches!(change, Change::Find(_)) {
                    tracing::info!("{change}");
                    self.doubt.notify_one();
                }
            }
            Err(CloudError::Ec2(error)) if error.is(Refusal::Outdated) => {
                tracing::info!(%error, "cannot {change}, as EC2's list was out of date; listing again");
                forget();
                self.doubt.notify_one();
            }
            Err(error) => {
                self.routes.metrics.errors.inc();
                let answer = if let CloudError::Ec2(error) = &error { Some(error) } else { None };
                let is_of_the_call = answer.is_some_and(|error| error.is_transient());
                let failure = Failure { why: format!("cannot {change}: {error}"), is_of_the_call };
                if self.failures.borrow().get(target) != Some(&failure) {
                    tracing::warn!(%error, "cannot {change}; retrying");
                    node.into_iter()
                        .for_each(|(node, _)| self.events.warn(node, FAILED, &failure.why, failure.why.clone()));
                    self.failures.send_modify(|failures| drop(failures.insert(target.clone(), failure)));
                    // The instance may have changed since it was listed.
                    if answer.is_some_and(|error| error.is(Refusal::Other)) {
                        self.doubt.notify_one();
                    }
                }
                if answer.is_some_and(|error| error.is(Refusal::Throttled)) {
                    sleep(REST).await;
                }
            }
        }
        Requeue::BackOff(RETRY_LIMIT)
    }
}

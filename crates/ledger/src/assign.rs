//! One admission, from plan to stored entries. It answers only with values that are written.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::limits::is_within_share;
use berth_core::{
    Backlog, BlockId, Catalog, Cause, Change, Namespace, Outcome, Plan, Refusal, Request, Terms, Text, Value, Workload,
    check_pending, plan,
};
use futures::future::join_all;
use tokio::time::Instant;

use crate::store::StoreError;
use crate::{Ledger, State, Written};

/// How long a take-back is tried. If it fails, the hold covers it.
const TAKE_BACK_LIMIT: Duration = Duration::from_secs(5);
const BACKLOG_PAUSE: Duration = Duration::from_millis(50);
/// The admissions of one namespace that wait on a backlog pause for this many times as long as they all take to plan.
const BACKLOG_REST: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    pub new: &'a Workload,
    pub old: Option<&'a Workload>,
    pub namespace: &'a Namespace,
    pub catalog: &'a Catalog,
    pub dry_run: bool,
    /// When the answer is due.
    pub deadline: Instant,
    /// An admission that needs the ledger is refused at once if this many are waiting for it already, or if its
    /// namespace has its share of those. `usize::MAX` is for Berth's own, which no bound on pending values holds back
    /// either.
    pub max_waiting: usize,
}

/// A place among the admissions that wait for the ledger, and since when it has been taken.
struct Waiting<'a>(&'a Ledger, Text, Instant);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let admissions = &mut self.0.state.lock().admissions;
        if let Some(count) = admissions.remove(&self.1).filter(|count| *count > 1) {
            admissions.insert(self.1.clone(), count - 1);
        }
        self.0.metrics.waiting.dec();
    }
}

struct Assigning<'a> {
    ledger: &'a Ledger,
    admission: Admission<'a>,
    request: Request<'a>,
    /// Claims end a little before the answer is due, to leave time for taking them back.
    claim_by: Instant,
    place: Option<Waiting<'a>>,
    /// Values that were claimed and not refused, so their entries may be stored.
    tried: BTreeSet<Value>,
    granted: BTreeSet<Value>,
    reread: BTreeSet<BlockId>,
}

/// Why a round has stored nothing.
enum Stop {
    Refused(Refusal),
    /// It is worth planning again after a pause.
    Backlog(Backlog),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Ledger {
    pub async fn assign(&self, admission: Admission<'_>) -> Result<Plan, Refusal> {
        let Admission { new, old, namespace, deadline, .. } = admission;
        let ((nonce, time), now) = (self.nonce(), Instant::now());
        let mut assigning = Assigning {
            ledger: self,
            admission,
            request: Request { new, old, namespace, nonce, time },
            claim_by: now + deadline.saturating_duration_since(now).mul_f32(0.8),
            place: None,
            tried: BTreeSet::new(),
            granted: BTreeSet::new(),
            reread: BTreeSet::new(),
        };
        let result = loop {
            if let Some(result) = assigning.round().await.transpose() {
                break result;
            }
        };
        for claim in result.iter().flat_map(|plan| &plan.claims) {
            assigning.tried.remove(&claim.value());
            if !admission.dry_run {
                crate::history::record("given", &claim.value(), &claim.entry, &claim.basis.why().message);
            }
        }
        let times = (Instant::now(), Some(Instant::now() + TAKE_BACK_LIMIT));
        let take_back = |value: &Value| {
            let (place, number) = ((BlockId::of(value), new.holder.namespace.clone()), value.number);
            self.enqueue(&mut self.state.lock(), place, Change::TakeBack { number, nonce }, times)
        };
        let _ = tokio::time::timeout_at(deadline, join_all(assigning.tried.iter().map(take_back))).await;
        result
    }
}

fn busy(error: &StoreError) -> Refusal {
    Refusal::new(Cause::Busy, format!("Berth cannot record the values: {error}; retry in a moment"))
}

impl Assigning<'_> {
    /// Plans, and stores the claims that are new. `None` if the Blocks were not as the plan assumed.
    async fn round(&mut self) -> Result<Option<Plan>, Refusal> {
        let began = Instant::now();
        let (plan, claims) = match self.plan() {
            Ok(planned) => planned,
            Err(Stop::Backlog(Backlog { until, refusal })) => {
                let (now, end) = (Instant::now(), self.claim_by.min(self.ledger.instant(until)));
                if now + BACKLOG_PAUSE >= end {
                    return Err(refusal);
                }
                self.start_waiting(&mut self.ledger.state.lock())?;
                let waiting = self.ledger.state.lock().admissions.get(self.namespace()).copied().unwrap_or(1);
                let pause = BACKLOG_PAUSE.max((now - began) * BACKLOG_REST * waiting as u32);
                tokio::time::sleep_until((now + pause).min(end - BACKLOG_PAUSE)).await;
                return Ok(None);
            }
            Err(Stop::Refused(refusal)) => {
                let Some(id) = refusal.doubt.as_deref().filter(|id| self.reread.insert((*id).clone())) else {
                    return Err(refusal);
                };
                let times = (self.start_waiting(&mut self.ledger.state.lock())?, Some(self.claim_by));
                let place = (id.clone(), self.namespace().clone());
                let read = self.ledger.enqueue(&mut self.ledger.state.lock(), place, Change::Refresh, times);
                return read.await.map(|_| None).map_err(|error| busy(&error));
            }
        };
        let mut whole = true;
        for (value, terms, written) in claims {
            if written.await.map_err(|error| busy(&error))? != Outcome::Refused {
                self.granted.insert(value);
                continue;
            }
            whole = false;
            if terms == Terms::Free {
                self.ledger.state.lock().cursors.leave(&BlockId::of(&value));
            }
            self.tried.remove(&value);
        }
        Ok(whole.then_some(plan))
    }

    /// Plans and queues under one lock, so that the next admission's plan sees these claims.
    #[expect(clippy::type_complexity, reason = "a future's type has no name to alias")]
    fn plan(&mut self) -> Result<(Plan, Vec<(Value, Terms, impl Future<Output = Written> + use<>)>), Stop> {
        let (ledger, mut queued) = (self.ledger, Vec::new());
        let state = &mut *ledger.state.lock();
        if self.admission.dry_run {
            let plan = plan(self.request, self.admission.catalog, &state.index, &mut state.cursors.clone())?;
            // A real claim would be checked against a deleted Block once that is back, so a dry run waits for it too.
            let is_restoring = |id: &BlockId| state.restoring.iter().any(|(lost, _)| lost == id);
            let Some(id) = plan.claims.iter().map(|claim| BlockId::of(&claim.value())).find(is_restoring) else {
                return Ok((plan, queued));
            };
            let why = format!("the Block {} was deleted or edited and is being rebuilt; retry in a minute", id.name());
            return Err(Refusal { doubt: Some(Box::new(id)), ..Refusal::new(Cause::NotReady, why) }.into());
        }
        let plan = plan(self.request, self.admission.catalog, &state.index, &mut state.cursors)?;
        if self.tried.is_empty() && self.admission.max_waiting != usize::MAX {
            check_pending(self.request.new, &plan, self.admission.catalog, &state.index, ledger.now())
                .map_err(Stop::Backlog)?;
        }
        for claim in &plan.claims {
            let (value, terms) = (claim.value(), claim.terms);
            if !self.granted.contains(&value) {
                let times = (self.start_waiting(state)?, Some(self.claim_by));
                let change = Change::Claim { entry: claim.entry.clone(), terms };
                queued.push((
                    value.clone(),
                    terms,
                    ledger.enqueue(state, (BlockId::of(&value), self.namespace().clone()), change, times),
                ));
                self.tried.insert(value);
            }
        }
        Ok((plan, queued))
    }

    fn namespace(&self) -> &Text {
        &self.request.new.holder.namespace
    }

    /// Returns since when it has been waiting.
    fn start_waiting(&mut self, state: &mut State) -> Result<Instant, Refusal> {
        let admissions = &mut state.admissions;
        if let Some(Waiting(.., since)) = self.place {
            return Ok(since);
        }
        let (waiting, of_namespace) =
            (admissions.values().sum::<usize>(), admissions.get(self.namespace()).copied().unwrap_or(0));
        if !is_within_share(of_namespace, self.admission.max_waiting.saturating_sub(waiting)) {
            self.ledger.metrics.shed.inc();
            return Err(Refusal::new(
                Cause::Busy,
                format!(
                    "Berth has {waiting} admissions waiting already, {of_namespace} of this namespace; retry in a moment"
                ),
            ));
        }
        admissions.insert(self.namespace().clone(), of_namespace + 1);
        self.ledger.note_waiting(state, self.namespace(), of_namespace + 1);
        self.ledger.metrics.waiting.inc();
        Ok(self.place.insert(Waiting(self.ledger, self.namespace().clone(), Instant::now())).2)
    }
}

#[cfg(test)]
mod tests {
    use berth_api::block::Stored;
    use berth_cluster::{Event, Metrics};
    use berth_core::{
        AddressRules, Addresses, Block, Interface, Link, MacWant, Network, Pool, PoolKind, Space, Version,
    };

    use super::*;
    use crate::LedgerMetrics;
    use crate::store::Prompt;

    #[tokio::test(start_paused = true)]
    async fn a_dry_run_shows_no_value_of_a_deleted_block_that_is_not_back_yet() {
        let ranges = ["02:00:00:00:00:3f-02:00:00:00:00:40".to_owned()];
        let macs = Addresses::macs(AddressRules { ranges: &ranges, ..AddressRules::default() }).unwrap();
        let catalog = Catalog::new(vec![Pool::new(PoolKind::Mac, "macs", macs)], Vec::new(), Default::default());
        let interface = Interface::new("n1", Link::Network(Network::new("blue", "default")));
        let interfaces = vec![Interface { mac_want: MacWant::Always, ..interface }];
        let new = Workload { interfaces, ..Workload::new("VirtualMachine/default/new".parse().unwrap()) };
        // The seed decides which of the two Blocks is tried first.
        for seed in 0..16 {
            let ledger = Ledger::new(seed, LedgerMetrics::new(&Metrics::default()));
            let id = BlockId { space: Space::Mac, first: 0x0200_0000_0000 };
            let line = "02:00:00:00:00:3f bound Pod/default/web uid net1 2026-01-02T03:04:05Z 00000000000000ff";
            ledger.observe(Event::Deleted(Stored { block: Block::parse(&id, [line], None), id, version: Version(0) }));
            let admission = Admission {
                new: &new,
                old: None,
                namespace: &Namespace::default(),
                catalog: &catalog,
                dry_run: true,
                deadline: Instant::now() + Duration::from_secs(5),
                max_waiting: 1,
            };
            let plan = tokio::select! {
                biased;
                plan = ledger.assign(admission) => plan.unwrap(),
                never = ledger.write(&Prompt) => match never {},
            };
            assert_eq!(Vec::from_iter(plan.claims.iter().map(|claim| claim.entry.number)), [0x0200_0000_0040]);
        }
    }
}

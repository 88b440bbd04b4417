//! One admission, from plan to stored entries. It answers only with values that are written.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::{
    BlockId, Catalog, Cause, Change, Namespace, Outcome, Plan, Refusal, Request, Terms, Value, Workload, plan,
};
use futures::future::join_all;
use tokio::time::Instant;

use crate::store::StoreError;
use crate::{Ledger, State, Written};

/// How long a take-back is tried. If it fails, the hold covers it.
const TAKE_BACK_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Admission<'a> {
    pub new: &'a Workload,
    pub old: Option<&'a Workload>,
    pub namespace: &'a Namespace,
    pub catalog: &'a Catalog,
    pub dry_run: bool,
    /// When the answer is due.
    pub deadline: Instant,
    /// An admission that needs the ledger is refused at once if this many are waiting for it already.
    pub max_waiting: usize,
}

/// A place among the admissions that wait for the ledger.
struct Place<'a>(&'a Ledger);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.state.lock().admissions -= 1;
        self.0.metrics.waiting.dec();
    }
}

struct Attempt<'a> {
    ledger: &'a Ledger,
    admission: Admission<'a>,
    request: Request<'a>,
    /// Claims end a little before the answer is due, to leave time for taking them back.
    claim_by: Instant,
    place: Option<Place<'a>>,
    /// Values that were claimed and not refused, so their entries may be stored.
    tried: BTreeSet<Value>,
    granted: BTreeSet<Value>,
    reread: BTreeSet<BlockId>,
}

impl Ledger {
    pub async fn assign(&self, admission: Admission<'_>) -> Result<Plan, Refusal> {
        let Admission { new, old, namespace, deadline, .. } = admission;
        let ((nonce, time), now) = (self.nonce(), Instant::now());
        let mut attempt = Attempt {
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
            if let Some(result) = attempt.round().await.transpose() {
                break result;
            }
        };
        for claim in result.iter().flat_map(|plan| &plan.claims) {
            attempt.tried.remove(&claim.value());
        }
        let limit = Instant::now() + TAKE_BACK_LIMIT;
        let take_back =
            |value: &Value| self.submit(BlockId::of(value), Change::TakeBack { number: value.number, nonce }, limit);
        let _ = tokio::time::timeout_at(deadline, join_all(attempt.tried.iter().map(take_back))).await;
        result
    }
}

fn busy(error: &StoreError) -> Refusal {
    Refusal::new(Cause::Busy, format!("Berth cannot record the values: {error}; retry in a moment"))
}

impl Attempt<'_> {
    /// Plans, and stores the claims that are new. `None` if the Blocks were not as the plan assumed.
    async fn round(&mut self) -> Result<Option<Plan>, Refusal> {
        let (plan, claims) = match self.plan() {
            Ok(planned) => planned,
            Err(refusal) => {
                let Some(id) = refusal.doubt.as_deref().filter(|id| self.reread.insert((*id).clone())) else {
                    return Err(refusal);
                };
                self.wait_in_line(&mut self.ledger.state.lock())?;
                return self
                    .ledger
                    .submit(id.clone(), Change::Refresh, self.claim_by)
                    .await
                    .map(|_| None)
                    .map_err(|error| busy(&error));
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
    fn plan(&mut self) -> Result<(Plan, Vec<(Value, Terms, impl Future<Output = Written> + use<>)>), Refusal> {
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
            return Err(Refusal { doubt: Some(Box::new(id)), ..Refusal::new(Cause::NotReady, why) });
        }
        let plan = plan(self.request, self.admission.catalog, &state.index, &mut state.cursors)?;
        for claim in &plan.claims {
            let (value, terms) = (claim.value(), claim.terms);
            if !self.granted.contains(&value) {
                self.wait_in_line(state)?;
                let change = Change::Claim { entry: claim.entry.clone(), terms };
                queued.push((
                    value.clone(),
                    terms,
                    ledger.enqueue(state, BlockId::of(&value), change, Some(self.claim_by)),
                ));
                self.tried.insert(value);
            }
        }
        Ok((plan, queued))
    }

    fn wait_in_line(&mut self, state: &mut State) -> Result<(), Refusal> {
        let State { admissions: waiting, overlapped, .. } = state;
        if self.place.is_some() {
            return Ok(());
        }
        if *waiting >= self.admission.max_waiting {
            self.ledger.metrics.shed.inc();
            return Err(Refusal::new(
                Cause::Busy,
                format!("Berth has {waiting} admissions waiting already; retry in a moment"),
            ));
        }
        if *waiting > 0 {
            *overlapped = Some(Instant::now());
        }
        *waiting += 1;
        self.ledger.metrics.waiting.inc();
        self.place = Some(Place(self.ledger));
        Ok(())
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

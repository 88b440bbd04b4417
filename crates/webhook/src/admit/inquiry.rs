//! Answers `berth explain`, and the commands of a tenant who cannot read Blocks. See [`berth_api::inquiry`].

use berth_api::crds::pools::PoolObject;
use berth_api::inquiry::{self, EntryRow, Explanation, PoolRow, Reason, View};
use berth_api::kinds::Review;
use berth_api::names;
use berth_core::limits::MAX_ENTRIES_SHOWN;
use berth_core::{Allocate, Cause, Nonce, Plan, PoolKey, Refusal, Usage, explain};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::advice::DISABLED;
use crate::Webhook;
use crate::review::{Request, malformed};

impl Webhook {
    /// `sees_all` if the API server has found that the user may list pools.
    pub(crate) async fn inquire(
        &self,
        request: &Request<'_>,
        sees_all: bool,
        deadline: Instant,
    ) -> Result<Value, Refusal> {
        if !request.is_dry_run() {
            return Err(malformed("only a dry run can be explained"));
        }
        let mut review = self.read_workload(request)?.ok_or_else(|| malformed("it is for no workload"))?;
        match review.meta.label(names::EXPLAIN) {
            Some(inquiry::NAMESPACE) => Ok(json!(self.view(&request.namespace))),
            _ => Ok(json!(self.explanation(request, &mut review, sees_all, deadline).await?)),
        }
    }

    fn view(&self, namespace: &str) -> View {
        let (pools, labels) = (self.caches.pools(), self.caches.namespace(namespace).unwrap_or_default());
        let (catalog, serving) = (&pools.catalog, &pools.catalog.serving(&labels));
        let (held, entries, unlisted) = self.ledger.read(|index| {
            let mut lines = index.lines_within(namespace);
            let entries = lines.by_ref().take(MAX_ENTRIES_SHOWN).map(|line| EntryRow::new(serving, line)).collect();
            (Usage::of_namespace(namespace, serving, index), entries, lines.count())
        });
        let serves = |key: &PoolKey| catalog.namespaces_of(key).is_some_and(|selector| selector.matches(&labels));
        // A warning can name other tenants' pools.
        let row = |object: &PoolObject| PoolRow {
            warning: None,
            ..PoolRow::new(object, catalog, object.status.usage(), held.get(&object.key).copied())
        };
        View {
            pools: pools.objects.iter().filter(|object| serves(&object.key)).map(|object| row(object)).collect(),
            entries,
            unlisted,
        }
    }

    async fn explanation(
        &self,
        request: &Request<'_>,
        review: &mut Review,
        sees_all: bool,
        deadline: Instant,
    ) -> Result<Explanation, Refusal> {
        let namespace = &self.namespace_of(request, &review.new, deadline).await?;
        let is_unseen = namespace.allocate == Allocate::Disabled
            && review.old.is_none()
            && !review.new.holder.kind.is_reservation();
        let (plan, refusal) = match is_unseen {
            true => (None, None),
            false => match self.decide(request, review, deadline).await {
                Ok((plan, _)) => (Some(plan), None),
                Err(refusal) if refusal.cause == Cause::Busy => return Err(refusal),
                Err(refusal) => (None, Some(Reason { reason: refusal.cause.word().into(), message: refusal.message })),
            },
        };
        let (new, old, catalog) = (&review.new, review.old.as_ref(), &*self.caches.pools().catalog.clone());
        let asked = berth_core::Request { new, old, namespace, nonce: Nonce(0), time: self.ledger.time() };
        let parts = self.ledger.read(|index| explain(asked, (catalog, index), plan.as_ref(), sees_all));

        // A request is warned only of what it changes. An explanation also has what was wrong before.
        let Plan { mut warnings, assignment, .. } = plan.unwrap_or_else(|| Plan {
            warnings: self.misplaced_keys(request, is_unseen.then_some(DISABLED)),
            ..Plan::default()
        });
        let given = parts.iter().flat_map(|part| part.values.iter().map(move |value| (part, value)));
        let given = given.filter_map(|(part, value)| Some((&part.interface.as_ref()?.0, value.pool.as_ref()?)));
        let lasting = [
            self.keys_as_created(request),
            new.interfaces.iter().filter_map(|interface| interface.missing_network()).collect(),
            self.undeliverable(new, given.filter(|_| old.is_some()), self.is_told_by_cloud_init(new)),
            Vec::from_iter(self.unknown_zone(new, assignment.zone.as_ref()).await),
        ];
        for warning in lasting.into_iter().flatten() {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        Ok(Explanation { refusal, parts: parts.into_iter().map(Into::into).collect(), warnings })
    }
}

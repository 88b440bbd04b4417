//! Lets a fixed MAC or address pass from one pod to the next, as in a Deployment's rollout.
//!
//! Only the reconciler frees a value. The webhook gives it the evidence to do that early, and waits for it.

use std::time::Duration;

use berth_api::Meta;
use berth_api::kinds::pod::{self, POD};
use berth_api::kinds::{Parsed, Review};
use berth_cluster::Scope;
use berth_core::{Holder, Origin, Plan, Refusal, State};
use json_patch::PatchOperation;
use tokio::time::{Instant, timeout_at};

use super::read_by;
use crate::Webhook;

/// How long a pod waits for the reconciler to free the value of one that is gone.
const PATIENCE: Duration = Duration::from_secs(3);

/// A pod that supplies a value has an annotation already, so the mark's patch does not depend on any other.
pub(super) fn mark(review: &Review, plan: &Plan) -> Vec<PatchOperation> {
    let is_new_pod = review.old.is_none() && review.new.holder.key().kind == POD.holder;
    let asked = plan.claims.iter().find(|claim| {
        is_new_pod && claim.entry.state == State::Pending(Origin::Asked) && claim.space.domain().is_none()
    });
    asked.map(|claim| pod::mark(&review.meta, claim.entry.nonce)).unwrap_or_default()
}

/// What to do about a value that a pod which still exists holds.
fn advice(new: &Meta, holder: &Meta) -> &'static str {
    let [new_set, other] = [new, holder].map(|pod| pod.controlled_by("apps", "ReplicaSet").map(|set| &set.name));
    // A Deployment names each ReplicaSet after itself and a hash.
    let deployment = |set: &str| set.rsplit_once('-').map(|(name, _)| name.to_owned());
    match new_set.zip(other) {
        _ if holder.deletion_timestamp.is_some() => {
            ". That pod is being deleted, and the value is free once it is gone"
        }
        Some((new_set, other)) if new_set == other => ". A fixed value allows only one replica",
        Some((new_set, other)) if deployment(new_set) == deployment(other) => {
            ". A rolling update starts the new pod before it stops the old; set the Deployment's strategy to Recreate"
        }
        _ => "",
    }
}

impl Webhook {
    /// Returns once the pod that was in the way has other entries, or none. Fails with the refusal if it is not worth
    /// waiting for. `times` are when the admission began and when it is due.
    pub(super) async fn await_pass_on(
        &self,
        review: &Review,
        mut refusal: Refusal,
        (began, deadline): (Instant, Instant),
    ) -> Result<(), Refusal> {
        let is_neighbour = |rival: &Holder| {
            rival.kind == POD.holder
                && review.new.holder.key().kind == POD.holder
                && rival.namespace == review.meta.namespace
        };
        let Some(rival) = refusal.rival.as_deref().filter(|rival| is_neighbour(rival)).cloned() else {
            return Err(refusal);
        };
        let entries =
            || self.ledger.read(|index| Vec::from_iter(index.lines_of(&rival.key()).map(|line| line.entry.clone())));
        let (mut changes, before) = (self.ledger.changes(), entries());
        // A nameless holder is about to be confirmed under its name.
        if let Some(name) = rival.name.exact() {
            let read = async {
                let json = self.cluster.get(Scope::within(POD.resource, &rival.namespace), name).await?;
                Ok(json.map(|json| POD.parse(&json)).transpose()?)
            };
            match read_by(deadline, "the pod", read).await {
                Ok(Some(Parsed { meta, sighting: Some(_), .. })) => {
                    refusal.message += advice(&review.meta, &meta);
                    return Err(refusal);
                }
                Ok(_) => refusal.message += ". That pod is gone, and the value becomes free within a hold",
                Err(_) => return Err(refusal),
            }
        }
        let until = began + PATIENCE.min(deadline.saturating_duration_since(began).mul_f32(0.5));
        let has_changed = async {
            while entries() == before && !before.is_empty() {
                let _ = changes.changed().await;
            }
        };
        if Instant::now() < until && timeout_at(until, has_changed).await.is_ok() { Ok(()) } else { Err(refusal) }
    }
}

//! Admits NeonVM's VMs, which get their address in a write of their status.

use berth_api::kinds::{Review, neonvm};
use berth_cluster::Subject;
use tokio::time::Instant;

use super::advice::WARNED;
use crate::Webhook;
use crate::review::{Allowed, Answer, Request};

impl Webhook {
    pub(super) async fn serve_neonvm(&self, request: &Request<'_>, mut review: Review, deadline: Instant) -> Answer {
        let asks = neonvm::ask(&mut review);
        if request.sub_resource.is_empty() {
            return Ok(self.foretell(request, review, deadline).await);
        }
        if !asks {
            return Ok(Allowed::default());
        }
        let result = self.assign(request, &mut review.new, review.old.as_mut(), deadline).await;
        let mut result = result.map_err(|refusal| self.annotate(request, &review, refusal));
        if let (Ok(plan), Some((json, _))) = (&mut result, request.objects()?) {
            plan.warnings.extend(neonvm::mask_warning(json, &plan.assignment));
        }
        // Only NeonVM's controller sees the answer.
        let told = match &result {
            Ok(plan) => plan.warnings.first().map(|_| (WARNED, plan.warnings.join(". "))),
            Err(refusal) if refusal.cause.is_transient() => None,
            Err(refusal) => Some(("Refused", format!("the VM cannot start without an address: {refusal}"))),
        };
        if let Some((reason, message)) = told.filter(|_| !request.is_dry_run()) {
            self.events.warn(Subject::of(neonvm::VM.resource, &review.meta), reason, "", message);
        }
        result.map(|plan| Allowed { patch: review.patch(&plan.assignment), warnings: plan.warnings })
    }

    /// Warns the user who applies a VM of what that write will meet.
    async fn foretell(&self, request: &Request<'_>, mut review: Review, deadline: Instant) -> Allowed {
        let warnings = match self.assign(&request.as_dry_run(), &mut review.new, review.old.as_mut(), deadline).await {
            Ok(plan) => plan.warnings,
            Err(refusal) if refusal.cause.is_transient() => Vec::new(),
            Err(refusal) => vec![format!("the VM can get no address for now: {refusal}")],
        };
        Allowed { patch: Vec::new(), warnings }
    }
}

//! Refuses a bad pool when it is applied.

use berth_api::crds::pools::{self, AnyPool, PoolObject};
use berth_core::{Advice, Cause, FieldError, Refusal};

use crate::Webhook;
use crate::review::{Allowed, Answer, Request};

impl Webhook {
    pub(crate) fn validate(&self, request: &Request<'_>) -> Answer {
        let (Some((new, old)), Some(kind)) = (request.objects()?, pools::kind_named(&request.kind.kind)) else {
            return Ok(Allowed::default());
        };
        let (object, stored) = (PoolObject::read(kind, new), old.map(|old| PoolObject::read(kind, old)));
        // A pool that is invalid already can still lose a finalizer or gain a label.
        if stored.as_ref().is_some_and(|stored| stored.meta.generation == object.meta.generation) {
            return Ok(Allowed::default());
        }
        let invalid = |error: &FieldError| Refusal::new(Cause::Malformed, format!("{}: {error}", object.key));
        let mut warnings = Vec::new();
        if let AnyPool::Addresses(pool) = object.pool.as_ref().map_err(invalid)? {
            if kind == berth_core::PoolKind::Ip {
                self.caches.pools().catalog.check_space(pool).map_err(|error| invalid(&error))?;
            }
            if pool.gives.default_route {
                warnings
                    .push("spec.defaultRoute fails in Multus 4.2.2 to 4.3.0: pods keep the cluster's route".to_owned());
            }
            warnings.extend(pool.gives.subnets.warnings());
            let in_use = stored.filter(|stored| stored.status.bound > 0);
            if let Some(Ok(AnyPool::Addresses(before))) = in_use.map(|stored| stored.pool) {
                warnings.extend(pool.gives.advice_after_edit(&before.gives).iter().map(Advice::to_string));
            }
        }
        Ok(Allowed { patch: Vec::new(), warnings })
    }
}

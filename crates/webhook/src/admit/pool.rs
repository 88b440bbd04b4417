//! Refuses a bad pool when it is applied, and warns of a doubtful one.

use berth_api::crds::pools::{self, AnyPool, PoolObject};
use berth_api::kinds::capi::MACHINE;
use berth_core::{
    Addresses, Advice, Catalog, Cause, Domains, FieldError, Pool, PoolKind, Refusal, Text, Why, Wiring, quote,
};

use crate::Webhook;
use crate::review::{Allowed, Answer, Request};

impl Webhook {
    pub(crate) async fn validate(&self, request: &Request<'_>) -> Answer {
        let (Some((new, old)), Some(kind)) = (request.objects()?, pools::kind_named(&request.kind.kind)) else {
            return Ok(Allowed::default());
        };
        let (object, stored) = (PoolObject::read(kind, new), old.map(|old| PoolObject::read(kind, old)));
        // A pool that is invalid already can still lose a finalizer or gain a label.
        if stored.as_ref().is_some_and(|stored| stored.meta.generation == object.meta.generation) {
            return Ok(Allowed::default());
        }
        let invalid = |error: &FieldError| Refusal::new(Cause::Malformed, format!("{}: {error}", object.key));
        let before = stored.as_ref().and_then(|stored| stored.pool.as_ref().ok());
        let warnings = match object.pool.as_ref().map_err(invalid)? {
            AnyPool::Addresses(pool) => {
                if kind == PoolKind::Ip {
                    self.caches.pools().catalog.check_space(pool).map_err(|error| invalid(&error))?;
                }
                let before = if let Some(AnyPool::Addresses(before)) = before { Some(&**before) } else { None };
                let in_use = before.filter(|_| stored.as_ref().is_some_and(|stored| stored.status.bound > 0));
                let advice = in_use.into_iter().flat_map(|before| pool.gives.advice_after_edit(&before.gives));
                let advice = Vec::from_iter(advice.map(|advice| Advice::to_string(&advice)));
                [pool.gives.subnets.warnings(), advice, self.doubts_of_addresses(pool, before).await].concat()
            }
            AnyPool::Domains(pool) => {
                let before = if let Some(AnyPool::Domains(before)) = before { Some(&**before) } else { None };
                self.doubts_of_domains(pool, before).await
            }
        };
        Ok(Allowed { patch: Vec::new(), warnings })
    }

    async fn doubts_of_addresses(&self, pool: &Pool<Addresses>, before: Option<&Pool<Addresses>>) -> Vec<String> {
        // The pool as it will be, without the gateways and servers that other pools name.
        let present = self.caches.pools().catalog.clone();
        let others = present.addresses().filter(|other| other.key != pool.key && other.gives.space == pool.gives.space);
        let catalog = Catalog::new(others.chain([pool]).cloned().collect(), Vec::new(), Default::default());
        let pool = catalog.addresses().find(|other| other.key == pool.key).unwrap_or(pool);
        let left = before.and_then(|before| self.ledger.read(|index| pool.leaves_outside(before, &catalog, index)));
        let concerns = pool.concerns(&catalog).into_iter().chain(pool.overruled_by(&catalog)).chain(left);
        let mut warnings = Vec::from_iter(concerns.map(|why| why.message));
        warnings.extend(
            pool.gives
                .strays
                .iter()
                .take(8)
                .map(|item| format!("{item} has no effect, since it is outside spec.ranges")),
        );
        if pool.gives.default_route {
            warnings.push("spec.defaultRoute fails in Multus 4.2.2 to 4.3.0: pods keep the cluster's route".to_owned());
        }

        let is_new = |pattern: &&_| before.is_none_or(|before| !before.gives.networks.contains(pattern));
        for (network, like) in self.caches.undefined(&self.cluster, pool.gives.networks.iter().filter(is_new)).await {
            warnings.push(format!("spec.networks: {} {}", quote(&network.to_string()), Wiring::missing(like.as_ref())));
        }
        let is_for_machines = present.domains.iter().any(|pool| pool.gives.kinds.contains(&MACHINE.holder));
        let zones = Vec::from_iter(pool.gives.domain.iter().filter(|_| !is_for_machines));
        warnings.extend(self.unknown_zones("spec.domain", zones).await);
        warnings
    }

    async fn doubts_of_domains(&self, pool: &Pool<Domains>, before: Option<&Pool<Domains>>) -> Vec<String> {
        let left = before.and_then(|before| self.ledger.read(|index| pool.leaves_outside(before, index)));
        let is_for_nodes = pool.gives.kinds.iter().any(|kind| *kind != MACHINE.holder);
        let open = pool.gives.listed.iter().filter(|domain| is_for_nodes && !domain.cordoned);
        let unknown = self.unknown_zones("spec.domains", open.map(|domain| &domain.name).collect()).await;
        pool.concerns().into_iter().chain(left).map(|why| why.message).chain(unknown).collect()
    }

    async fn unknown_zones(&self, field: &str, zones: Vec<&Text>) -> Vec<String> {
        let known = if zones.is_empty() { None } else { self.caches.zones_of_nodes().await };
        let unknown = zones.into_iter().filter_map(|zone| Why::unknown_zone(zone, known.as_deref()));
        unknown.map(|why| format!("{field}: {}", why.message)).collect()
    }
}

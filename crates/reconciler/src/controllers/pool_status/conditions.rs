//! The conditions in a pool's status.

use berth_api::crds::pools::{AnyPool, DEGRADED, DELIVERABLE, PoolObject, READY};
use berth_cluster::{NetworkGap, Pools};
use berth_core::{PoolKind, Why};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::PoolStatuses;

/// A condition that keeps its time of transition while its status stays.
pub(super) fn condition(object: &PoolObject, name: &str, holds: bool, reason: &str, message: String) -> Condition {
    let status = if holds { "True" } else { "False" };
    let since =
        object.status.condition(name).filter(|old| old.status == status).map(|old| old.last_transition_time.clone());
    Condition {
        type_: name.to_owned(),
        status: status.to_owned(),
        reason: reason.to_owned(),
        message,
        observed_generation: Some(object.meta.generation),
        last_transition_time: since.unwrap_or_else(berth_api::now),
    }
}

/// A pool that is fine has no such condition.
pub(super) fn degradation(object: &PoolObject, concerns: &[Why], holders_outside: u64) -> Option<Condition> {
    let holders = format!("{holders_outside} of its holders");
    let all =
        Vec::from_iter(concerns.iter().cloned().chain((holders_outside > 0).then(|| Why::holders_outside(&holders))));
    let message = Vec::from_iter(all.iter().map(|why| why.message.as_str())).join("; and ");
    Some(condition(object, DEGRADED, true, all.first()?.reason, message))
}

impl PoolStatuses<'_> {
    pub(super) fn readiness(&self, pools: &Pools, object: &PoolObject) -> Condition {
        if let Some(why) = pools.catalog.broken.get(&object.key) {
            return condition(object, READY, false, "Invalid", why.clone());
        }
        if object.is_ready(&pools.installation) || self.adoption.covers(object, &pools.installation) {
            return condition(object, READY, true, "Adopted", "the values already on objects are recorded".to_owned());
        }
        let message = match self.listings.awaited().join(", ") {
            kinds if kinds.is_empty() => "recording the values already on objects".to_owned(),
            kinds => format!("waiting for a list of every {kinds}"),
        };
        let meanwhile = if pools.catalog.edited.contains_key(&object.key) {
            "; what it served before the edit, it still does"
        } else {
            ""
        };
        condition(object, READY, false, "Adopting", message + meanwhile)
    }

    /// Only an IpPool that names networks has this condition.
    pub(super) fn deliverability(&self, pools: &Pools, object: &PoolObject) -> Option<Condition> {
        let Ok(AnyPool::Addresses(pool)) = &object.pool else { return None };
        let networks =
            Some(&pool.gives.networks).filter(|networks| object.key.kind == PoolKind::Ip && !networks.is_empty())?;
        let Some(worst) = self.caches.worst_gap(networks, &pool.gives, pool.gives.subnets.cloud_init) else {
            return object.status.condition(DELIVERABLE).cloned();
        };
        let route = if pool.gives.default_route { "; defaultRoute fails in Multus 4.2.2 to 4.3.0" } else { "" };
        let takes = format!("its networks take a static address{route}");
        let Some(worst @ NetworkGap { network, gap, .. }) = &worst else {
            return Some(condition(object, DELIVERABLE, true, "Static", takes));
        };
        let text = worst.explain(&pools.catalog);
        let before = if gap.reason() == "Static" { takes + ", but " } else { String::new() };
        Some(condition(
            object,
            DELIVERABLE,
            !gap.is_fault,
            gap.reason(),
            format!("{before}the network {network} {text}"),
        ))
    }
}

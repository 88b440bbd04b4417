//! Checks and records a value that the user supplied.

use super::pick_address::Source;
use super::{Planner, place, subnet_of};
use crate::{BlockId, Cause, Coverage, Delivery, Duplicates, Entry, Interface, Refusal, Terms, Value, quote};

impl<'a> Planner<'a> {
    /// Another holder's entry for the value.
    pub(super) fn rival(&self, value: &Value, interface: &Interface) -> Option<&'a Entry> {
        let subnet = subnet_of(value, interface);
        self.index
            .entries_for(value)
            .find(|entry| entry.rivals(&self.new.holder, subnet) && entry.nonce != self.request.nonce)
    }

    /// Of the pools that cover a value, the first that may give it to this workload.
    pub(super) fn source_pool(&self, value: &Value, covering: &[Source<'a>]) -> Result<Option<Source<'a>>, Refusal> {
        let zone = self.plan.assignment.zone.as_ref().map(|zone| &zone.name);
        let objection = |pool: Source<'a>| match &pool.gives.domain {
            _ if !self.serves_namespace(pool) => {
                Some(format!("{value} is in {}, which does not serve this namespace", pool.key))
            }
            _ if pool.gives.delivery != Delivery::Multus && !pool.selector.matches(&self.new.labels) => {
                Some(format!("{value} is in {}, whose selector does not match this workload", pool.key))
            }
            _ if !pool.gives.givable.contains(value.number) => Some(format!(
                "{value} is never given by {}: it is excluded, a gateway, or otherwise reserved",
                pool.key
            )),
            Some(domain) if Some(domain) != zone => {
                Some(format!("{value} is in {}, which serves only workloads in the zone {}", pool.key, quote(domain)))
            }
            _ => None,
        };
        match covering.iter().find(|pool| objection(pool).is_none()) {
            Some(pool) => Ok(Some(pool)),
            None => match covering.first().and_then(|pool| objection(pool)) {
                Some(why) => Err(Refusal::new(Cause::Forbidden, why)),
                None => Ok(None),
            },
        }
    }

    /// Claims a supplied value. `source_pool` is the pool that has it, and `policy_pool` the one whose policy applies.
    pub(super) fn supply(
        &mut self,
        value: &Value,
        interface: &Interface,
        source_pool: Option<Source<'a>>,
        policy_pool: Option<Source<'a>>,
    ) -> Result<(), Refusal> {
        // Two places can state one value for one interface.
        if self.claimed.contains(value) {
            return Ok(());
        }
        let is_covered = |coverage: &Coverage| {
            source_pool.is_none() || coverage.has_link(&interface.link) && coverage.values.contains(value.number)
        };
        policy_pool.map_or(Ok(()), |pool| self.check_ready(pool, is_covered))?;
        let duplicates = policy_pool.map_or(Duplicates::Deny, |pool| pool.gives.duplicates);
        let conflict = self.conflict(value, interface);
        if let Some(conflict) = conflict.clone().filter(|_| duplicates == Duplicates::Deny) {
            return Err(conflict);
        }
        if !self.existing_values.contains(value) {
            // A workload chooses its labels and networks, so matching no pool gets it round no quota.
            let quota_pool = policy_pool.or_else(|| self.catalog.macs.iter().find(|pool| self.serves_namespace(pool)));
            quota_pool.map_or(Ok(()), |pool| self.check_quota(pool, source_pool.is_none()))?;
            if self.index.get(&BlockId::of(value)).is_some_and(|(_, block)| !block.has_room_for(value.number)) {
                let why = format!("{value} cannot be recorded: its Block has too many duplicates, or a newer format");
                return Err(Refusal::new(Cause::Held, why));
            }
        }
        // An object is let in beside a holder only if it was told so.
        let terms = if conflict.is_some() { Terms::Shared } else { Terms::Unheld };
        if let Some(conflict) = conflict {
            self.warn(format!("{}: {conflict}", place(interface)));
        }
        self.claim(value, Some(interface), source_pool.map(|pool| &pool.key), terms);
        Ok(())
    }

    /// Says who else has the value.
    pub(super) fn conflict(&self, value: &Value, interface: &Interface) -> Option<Refusal> {
        let id = BlockId::of(value);
        let by = match self.rival(value, interface) {
            Some(entry) => format!("{} ({})", entry.holder.told_to(&self.new.holder.namespace), entry.state.word()),
            None if self.index.get(&id)?.1.hides(&id, value.number) => {
                format!("something in the Block {} that Berth cannot read", id.name())
            }
            None => return None,
        };
        let message = format!("{value} is held by {by}; choose another, or leave it out to have one picked");
        Some(Refusal { doubt: Some(Box::new(id)), ..Refusal::new(Cause::Held, message) })
    }
}

//! Checks and records a value that the user supplied.

use super::pick_address::Source;
use super::{Planner, place, subnet_of};
use crate::{BlockId, Cause, Coverage, Duplicates, Entry, Interface, Refusal, Terms, Value, quote};

impl<'a> Planner<'a> {
    /// Another holder's entry for the value, a reservation's before any other.
    pub(super) fn rival(&self, value: &Value, interface: &Interface) -> Option<&'a Entry> {
        let (slot, subnet) = (self.slot_of(interface), subnet_of(value, interface));
        let others = self.index.entries_for(value).filter(|entry| entry.nonce != self.request.nonce);
        let rivals = others.filter(|entry| entry.rivals(&self.new.holder, &slot, subnet));
        rivals.min_by_key(|entry| !entry.holder.kind.is_reservation())
    }

    /// Of the pools that cover a value, the first that may give it to this workload.
    pub(super) fn source_pool(&self, value: &Value, covering: &[Source<'a>]) -> Result<Option<Source<'a>>, Refusal> {
        let zone = self.plan.assignment.zone.as_ref().map(|zone| &zone.name);
        let objection = |pool: Source<'a>| match &pool.gives.domain {
            _ if !self.serves_namespace(pool) => {
                Some(format!("{value} is in {}, which does not serve this namespace", pool.key))
            }
            _ if pool.gives.delivery.is_to_primary() && !pool.selector.matches(&self.new.labels) => {
                Some(format!("{value} is in {}, whose selector does not match this workload", pool.key))
            }
            _ if !pool.gives.givable.contains(value.number) => Some(format!(
                "{value} is never given by {}: it is excluded, a gateway, or otherwise reserved",
                pool.key
            )),
            _ if pool.gives.withheld.contains(&value.number) && self.index.holding(value).next().is_none() => {
                Some(format!(
                    "{value} is withheld by {}: workloads that started with a narrower subnet take it for their network or \
                 broadcast address; restart them",
                    pool.key
                ))
            }
            Some(domain) if Some(domain) != zone && !self.is_reservation() => {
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
        let is_reserved = |conflict: &Refusal| conflict.rival.as_ref().is_some_and(|rival| rival.kind.is_reservation());
        let is_denied =
            |conflict: &Refusal| duplicates == Duplicates::Deny || self.is_reservation() || is_reserved(conflict);
        if let Some(conflict) = conflict.clone().filter(is_denied) {
            return Err(conflict);
        }
        if !self.existing_values.contains(value) {
            // A workload chooses its labels and networks, so matching no pool gets it round no quota.
            let quota_pool = policy_pool.or_else(|| self.catalog.macs.iter().find(|pool| self.serves_namespace(pool)));
            // A value counts once, however many of the namespace's objects hold it.
            let is_counted =
                self.index.entries_for(value).any(|entry| entry.holder.namespace == self.new.holder.namespace);
            quota_pool.filter(|_| !is_counted).map_or(Ok(()), |pool| self.check_quota(pool, source_pool.is_none()))?;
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
        let (rival, namespace) = (self.rival(value, interface), &self.new.holder.namespace);
        let by = match rival {
            Some(entry) if entry.holder.kind.is_reservation() => match entry.kept_for() {
                _ if entry.holder.namespace != *namespace => "a reservation in another namespace".to_owned(),
                Some(kept) => format!(
                    "{}, which keeps it for {} {}",
                    entry.holder.told_to(namespace),
                    kept.kind,
                    quote(&kept.name)
                ),
                None => entry.holder.told_to(namespace),
            },
            Some(entry) => format!("{} ({})", entry.holder.told_to(namespace), entry.state.word()),
            None if self.index.get(&id)?.1.hides(&id, value.number) => {
                format!("something in the Block {} that Berth cannot read", id.name())
            }
            None => return None,
        };
        let message = format!("{value} is held by {by}; choose another, or leave it out to have one picked");
        let rival = rival.map(|entry| Box::new(entry.holder.clone()));
        Some(Refusal { doubt: Some(Box::new(id)), rival, ..Refusal::new(Cause::Held, message) })
    }
}

//! The values that a workload gets without asking: those of its reservations, and those retained from a deleted
//! namesake. They are claimed as if it had supplied them.

use std::cmp::Reverse;

use std::net::IpAddr;

use super::ips::has;
use super::{Planner, macs, place};
use crate::{
    Choice, Entry, Family, Holder, Interface, IpWant, Link, Mac, Note, Refusal, Space, StoredEntry, Text, Value,
    Workload, quote,
};

/// Who keeps a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeper<'a> {
    /// A user's reservation. The workload is refused if it cannot have the value.
    Reservation(&'a Holder),
    /// A pool's `retain`. If the workload cannot have the value, it gets another.
    Retention,
}

impl Keeper<'_> {
    pub fn name(self) -> String {
        match self {
            Self::Reservation(holder) => holder.told_to(&holder.namespace),
            Self::Retention => "retained for it".to_owned(),
        }
    }
}

/// What one keeper has for one interface.
struct Offer<'a> {
    by: Keeper<'a>,
    slot: Option<Text>,
    link: &'a Link,
    values: Vec<Value>,
}

/// What is kept for one of the workload's interfaces.
#[derive(Clone, Default)]
pub(super) struct Kept<'a>(Vec<(Value, Keeper<'a>)>);

/// A MAC, or an address of which family.
fn sort_of(value: &Value) -> Option<Family> {
    value.as_ip().map(Family::of)
}

impl<'a> Kept<'a> {
    pub fn mac(&self) -> Option<(Mac, Keeper<'a>)> {
        self.0.iter().find_map(|(value, by)| Some((value.as_mac()?, *by)))
    }

    pub fn ips(&self, family: Family) -> impl Iterator<Item = (IpAddr, Keeper<'a>)> {
        self.0.iter().filter_map(move |(value, by)| Some((value.as_ip().filter(|ip| Family::of(*ip) == family)?, *by)))
    }

    pub fn keeper_of(&self, value: &Value) -> Option<Keeper<'a>> {
        self.0.iter().find(|(kept, _)| kept == value).map(|(_, by)| *by)
    }

    pub fn has(&self, value: &Value) -> bool {
        self.keeper_of(value).is_some()
    }

    fn has_like(&self, value: &Value) -> bool {
        self.0.iter().any(|(other, _)| sort_of(other) == sort_of(value))
    }
}

fn carries(interface: &Interface, value: &Value) -> bool {
    let has_ip = |ip| has(&interface.ips, ip) || has(&interface.requested, ip);
    value.as_mac().is_some_and(|mac| macs::has(interface, mac)) || value.as_ip().is_some_and(has_ip)
}

impl<'a> Planner<'a> {
    fn offer_of(&self, reservation: &'a Workload) -> Option<Offer<'a>> {
        let Workload { holder, interfaces, kept_for, choices, .. } = reservation;
        let kept_for = kept_for.as_ref().filter(|kept| kept.key(&holder.namespace) == self.new.holder.key())?;
        let Interface { link, mac, ips, .. } = interfaces.first()?;
        let locate = |ip| self.catalog.locate_for(link, ip, &choices.ip, &self.request.namespace.labels);
        let ips = ips.iter().map(|address| locate(address.value.ip).unwrap_or_else(|| Value::ip("", address.value.ip)));
        Some(Offer {
            by: if holder.is_retention() { Keeper::Retention } else { Keeper::Reservation(holder) },
            slot: kept_for.slot.clone(),
            link,
            values: mac.get().map(|mac| Value::mac(mac.value)).into_iter().chain(ips).collect(),
        })
    }

    /// The entries of a deleted namesake that no reservation has taken over yet. If it was edited just before, an
    /// interface has two of one sort, and the later one counts.
    fn left_by_namesake(&self) -> Vec<Offer<'a>> {
        let (key, labels) = (self.new.holder.key(), &self.request.namespace.labels);
        // Only a stored object's entries have a UID.
        let is_left = |line: &StoredEntry<'_>| {
            let Entry { holder, note, .. } = line.entry;
            holder.uid.is_some()
                && *note == Note::None
                && self.catalog.retaining(&line.value(), &holder.kind, labels).is_some()
        };
        let mut lines = Vec::from_iter(self.index.lines_of(&key).filter(|line| self.old.is_none() && is_left(line)));
        lines.sort_by_key(|line| Reverse((line.entry.time, !line.entry.is_bound(), line.stamp.version)));
        let offer = |line: StoredEntry<'_>| Offer {
            by: Keeper::Retention,
            slot: Some(line.entry.slot.clone()),
            link: &Link::Unknown,
            values: vec![line.value()],
        };
        lines.into_iter().map(offer).collect()
    }

    /// Reservations come first, those that name an interface before the others. Of retained values, the latest do.
    fn offers(&self) -> Vec<Offer<'a>> {
        let (mut retained, mut reserved): (Vec<_>, Vec<_>) =
            self.new.reservations.iter().partition(|reservation| reservation.holder.is_retention());
        // By length first, so that db-10 follows db-9.
        reserved.sort_by_key(|one| {
            (one.kept_for.as_ref().is_none_or(|kept| kept.slot.is_none()), one.holder.name.exact().map(Text::len))
        });
        retained.sort_by_cached_key(|reservation| {
            Reverse(self.index.lines_of(&reservation.holder.key()).map(|line| line.entry.time).max())
        });
        let offers = |all: Vec<&'a Workload>| all.into_iter().filter_map(|reservation| self.offer_of(reservation));
        offers(reserved).chain(self.left_by_namesake()).chain(offers(retained)).collect()
    }

    /// Whether the interface could have the value. What is retained also has to be from a pool that would serve it.
    fn fits(&self, interface: &Interface, value: &Value, by: Keeper<'_>) -> bool {
        let (choices, is_firm) = (&self.new.choices, by != Keeper::Retention);
        match value.as_ip() {
            None if interface.link == Link::Primary && !macs::takes_mac(interface) => false,
            None if is_firm || self.catalog.covering(value).next().is_none() => choices.mac != Choice::None,
            None => self.catalog.covering(value).any(|pool| choices.mac.allows(&pool.key.name)),
            Some(_) if is_firm => choices.ip != Choice::None,
            Some(ip) => self.ip_pools(interface, Family::of(ip)).iter().any(|pool| pool.gives.covers(value)),
        }
    }

    /// The interface that an offer is for. Of several, it is the one that has the values, else the first without any.
    fn target_of(&self, offer: &Offer<'a>) -> Option<usize> {
        let is_on_link = |interface: &Interface| match offer.link {
            Link::Unknown => offer.values.iter().all(|value| match value.as_ip() {
                Some(_) if offer.by == Keeper::Retention => true,
                Some(_) => self.catalog.on_link(&interface.link).iter().any(|pool| pool.gives.covers(value)),
                None => macs::takes_mac(interface) || offer.values.len() > 1,
            }),
            link => interface.link == *link,
        };
        let is_open =
            |at: usize| offer.slot.is_some() || !offer.values.iter().any(|value| self.kept[at].has_like(value));
        let candidates = self.new.interfaces.iter().enumerate().filter(|(at, interface)| {
            !interface.is_stated()
                && offer.slot.as_ref().is_none_or(|slot| *slot == interface.slot)
                && is_on_link(interface)
                && is_open(*at)
        });
        let rank = |(_, interface): &(usize, &Interface)| {
            let both = [Some(*interface), self.before(interface)];
            let has_it = both.iter().flatten().any(|one| offer.values.iter().any(|value| carries(one, value)));
            (!has_it, both.iter().flatten().any(|one| one.mac.get().is_some() || !one.ips.is_empty()))
        };
        candidates.min_by_key(rank).map(|(at, _)| at)
    }

    /// Works out what is kept for each interface.
    pub(super) fn find_kept(&mut self) {
        self.kept = vec![Kept::default(); self.new.interfaces.len()];
        for offer in self.offers() {
            let Some(at) = self.target_of(&offer) else {
                if offer.by != Keeper::Retention && self.old.is_none() {
                    let slot = offer.slot.map(|slot| format!(" {}", quote(&slot))).unwrap_or_default();
                    let on = if let Link::Network(network) = offer.link { format!(" on {network}") } else { "".into() };
                    self.warn(format!("{} is not used: there is no interface{slot}{on} to take it", offer.by.name()));
                }
                continue;
            };
            let interface = &self.new.interfaces[at];
            let is_elsewhere = |value: &Value| {
                let mut others =
                    self.new.interfaces.iter().zip(&self.kept).filter(|(other, _)| other.slot != interface.slot);
                others.any(|(other, kept)| {
                    // An update gets back what it leaves out.
                    let has_it =
                        carries(other, value) || self.before(other).is_some_and(|before| carries(before, value));
                    has_it && (value.space == Space::Mac || other.link == interface.link) || kept.has(value)
                })
            };
            let is_usable = |value: &&Value| {
                !self.kept[at].has_like(value) && self.fits(interface, value, offer.by) && !is_elsewhere(value)
            };
            let values: Vec<_> = offer.values.iter().filter(is_usable).map(|value| (value.clone(), offer.by)).collect();
            self.kept[at].0.extend(values);
        }
    }

    /// The addresses that take the place of picks: those kept for the interface, or for a reservation its object's.
    pub(super) fn kept_ips(&self, at: usize) -> Vec<(IpAddr, Keeper<'a>)> {
        let (interface, mut all) = (&self.new.interfaces[at], Vec::new());
        for family in self.missing_families(at) {
            let pools = || self.ip_pools(interface, family);
            let is_from_named = |ip| match &interface.renumber {
                Some(Choice::Only(_)) => pools().iter().any(|pool| pool.gives.covers_ip(ip)),
                _ => true,
            };
            // A renumbering leaves the present address, and does not go back to a retained one.
            let is_new = |(ip, by): &(IpAddr, Keeper<'a>)| {
                interface.renumber.is_none()
                    || self.had(*ip).next().is_none() && *by != Keeper::Retention && is_from_named(*ip)
            };
            all.extend(self.kept[at].ips(family).filter(is_new));
            if self.is_reservation() {
                all.extend(self.ip_of_target(interface, family).map(|ip| (ip, Keeper::Retention)));
            }
        }
        all
    }

    /// Decides what it means that the workload cannot have a value that is kept for it.
    pub(super) fn do_without(&mut self, interface: &Interface, by: Keeper<'_>, why: Refusal) -> Result<(), Refusal> {
        match by {
            _ if why.cause.is_transient() => return Err(why),
            Keeper::Reservation(_) => return Err(why.at(&by.name())),
            Keeper::Retention => self.warn(format!("{}: it gets a new value, not its last: {why}", place(interface))),
        }
        Ok(())
    }

    /// Warns of each reserved value that a new or a renumbered interface does not get.
    pub(super) fn tell_unused(&mut self) {
        for (at, interface) in self.new.interfaces.iter().enumerate() {
            if self.before(interface).is_some() && interface.renumber.is_none() {
                continue;
            }
            for (value, by) in self.kept[at].0.clone() {
                let given = &self.plan.assignment.interfaces[at];
                let is_given = given.mac.as_ref().is_some_and(|mac| Some(mac.value) == value.as_mac())
                    || value.as_ip().is_some_and(|ip| has(&given.ips, ip));
                if !is_given && by != Keeper::Retention {
                    let takes_none = value.as_ip().is_some() && interface.ip_want == IpWant::Never;
                    let why = if takes_none { "takes no address" } else { "does not have it" };
                    self.warn(format!("{}: {} keeps {value} for it, but it {why}", place(interface), by.name()));
                }
            }
        }
    }
}

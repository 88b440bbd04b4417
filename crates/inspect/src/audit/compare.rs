//! Holds what the objects have against the ledger, and against each other.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::{HeldValue, HolderKey, MacOrIp, Observed, Role, StoredEntry, Text, Value};

use super::reading::{Object, Reading};
use super::{Finding, Problem};

/// A value on one of an object's interfaces.
struct Use<'a> {
    object: &'a Observed,
    held: &'a HeldValue,
    /// Whose it is.
    holder: HolderKey,
    /// It comes from Multus' status, and not from what the object asks for.
    wired: bool,
}

impl Use<'_> {
    /// Whether this is a reservation that lets the other have the value. Its slot starts with whom it is for.
    fn is_kept_for(&self, other: &Self) -> bool {
        let target = |one: &Self| match one.holder.kind.is_reservation() {
            true => Vec::from_iter(one.held.slot.split('/').take(2)).join("/"),
            false => format!("{}/{}", one.holder.kind, one.holder.name),
        };
        let may_share = !other.holder.kind.is_reservation()
            || self.object.holder.is_retention()
            || other.object.holder.is_retention();
        self.holder.kind.is_reservation()
            && self.holder.namespace == other.holder.namespace
            && may_share
            && (self.held.slot.is_empty() || target(self) == target(other))
    }
}

impl Reading {
    fn holds(&self, key: &HolderKey, value: &Value) -> bool {
        self.snapshot.index.holding(value).any(|line| line.entry.holder.key() == *key)
    }

    fn is_recorded_for(&self, object: &Observed, value: &Value) -> bool {
        [Some(object.key()), object.nameless_key()].iter().flatten().any(|key| self.holds(key, value))
    }

    /// The holder that an object counts as. Once its owner is gone, it is the only one that may have that holder's
    /// values.
    fn guest_of(&self, object: &Observed) -> Option<HolderKey> {
        let (key, (kind, uid)) = object.counts_as().zip(object.unproven_owner())?;
        let owner = self.of(&key).map(|other| &other.observed).find(|other| other.kind == *kind);
        owner.is_none_or(|owner| owner.uid == *uid).then_some(key)
    }

    /// `None` for an address on a network that no pool serves. A VM's choice of pools holds for its VMI and launchers.
    fn locate(&self, object: &Observed, held: &HeldValue) -> Option<Value> {
        let (ip, link) = match &held.thing {
            MacOrIp::Mac(mac) => return Some(Value::mac(*mac)),
            MacOrIp::Ip(ip, link) => (*ip, link),
        };
        let key = self.guest_of(object).unwrap_or_else(|| object.key());
        let chooser = self.of(&key).next().map_or(object, |first| &first.observed);
        let namespace = self.namespaces.get(&key.namespace).cloned().unwrap_or_default();
        self.snapshot.catalog.locate_for(link, ip, &chooser.ip_choice, &namespace)
    }

    /// Every value that an object asks for or that Multus reports, with where it is.
    fn uses(&self) -> BTreeMap<Value, Vec<Use<'_>>> {
        let mut uses = BTreeMap::<_, Vec<_>>::new();
        for Object { observed: object, wired } in &self.objects {
            let asked = object.carried.iter().filter(|held| held.adoptable).map(|held| (held, false));
            for (held, wired) in asked.chain(wired.iter().map(|held| (held, true))) {
                let Some(value) = self.locate(object, held) else { continue };
                // Plugins make up MACs, and may rightly repeat them. Only those that Berth has a say in matter.
                let is_known =
                    || self.snapshot.catalog.gives(&value) || self.snapshot.index.holding(&value).next().is_some();
                if (wired || held.assigned) && value.as_mac().is_some() && !is_known() {
                    continue;
                }
                let guest = self.guest_of(object).filter(|_| !self.is_recorded_for(object, &value));
                let holder = guest.unwrap_or_else(|| object.key());
                uses.entry(value).or_default().push(Use { object, held, holder, wired });
            }
        }
        uses
    }

    /// The slots in which the object may have the value. An address counts in any space while no pool names its network.
    fn slots<'a>(&self, object: &'a Object, line: StoredEntry<'_>) -> Vec<&'a Text> {
        let (value, ips) = (line.value(), &self.snapshot.catalog.ips);
        let is_it = |held: &&HeldValue| match &held.thing {
            _ if self.locate(&object.observed, held).as_ref() == Some(&value) => true,
            MacOrIp::Ip(ip, link) if value.as_ip() == Some(*ip) && !ips.iter().any(|pool| pool.gives.names(link)) => {
                let choice = &object.observed.ip_choice;
                let has_left = ips.iter().any(|pool| {
                    choice.names(&pool.key.name) && pool.gives.covers_ip(*ip) && pool.gives.space != value.space
                }) && choice.named().len() == 1;
                held.slot == line.entry.slot && !has_left || object.observed.role == Role::Pod
            }
            _ => false,
        };
        object.observed.carried.iter().chain(&object.wired).filter(is_it).map(|held| &held.slot).collect()
    }

    fn is_in_use(&self, line: StoredEntry<'_>) -> bool {
        let (holder, value) = (&line.entry.holder, line.value());
        let uses = |object @ Object { observed, .. }: &Object| {
            let running_pod = observed.role == Role::Pod && Some(&observed.uid) == holder.uid.as_ref();
            let seated = observed.placed.as_ref().is_some_and(|placed| value.space.domain() == Some(&placed.zone));
            running_pod || observed.opaque || seated || !self.slots(object, line).is_empty()
        };
        let awaits_pod = holder.key().keeper().filter(|_| holder.kind.is_keeper()).is_some_and(|(set, ordinal)| {
            let stays =
                !self.snapshot.catalog.covering(&value).next().is_some_and(|pool| pool.gives.release_on_scale_down);
            self.of(&set)
                .any(|set| stays || set.observed.keeps_for().is_some_and(|ordinals| ordinals.contains(&ordinal)))
        });
        let is_lower = |other: StoredEntry<'_>| other.id.space == value.space && other.entry.number < value.number;
        let is_spare_seat = value.space.domain().is_some()
            && holder.name.exact().is_some()
            && self.snapshot.index.lines_of(&holder.key()).any(is_lower);
        (self.of(&holder.key()).any(uses) || awaits_pod) && !is_spare_seat && !self.unclaimed.contains(&holder.key())
    }

    /// Whether the holder has the value, and on another interface than the entry says. A pod's interfaces never change.
    fn is_misplaced(&self, line: StoredEntry<'_>) -> bool {
        let key = line.entry.holder.key();
        let specs = self.of(&key).filter(|object| object.observed.role != Role::Pod && object.observed.key() == key);
        let slots = specs.map(|object| self.slots(object, line)).find(|slots| !slots.is_empty());
        slots.is_some_and(|slots| !slots.contains(&&line.entry.slot))
    }

    fn missing_seat(&self, object: &Observed) -> Option<Value> {
        let (placed, key) = (object.placed.as_ref().filter(|_| self.guest_of(object).is_none())?, object.key());
        let namespace = self.namespaces.get(&key.namespace)?;
        let pools = self.snapshot.catalog.domain_pools(&key.kind, &placed.labels, namespace, &placed.choice);
        let pool = pools.into_iter().find(|pool| pool.counts(&placed.zone))?;
        let has_seat = |key| self.snapshot.index.lines_of(key).any(|line| line.id.space.domain() == Some(&placed.zone));
        (![Some(key), object.nameless_key()].iter().flatten().any(has_seat)).then(|| pool.space(&placed.zone).value(0))
    }

    /// The holders that have the value beside another on one wire, or on two interfaces of one object.
    fn clashing<'a>(&self, value: &Value, uses: &'a [Use<'_>]) -> BTreeSet<&'a HolderKey> {
        let migrations = |key| self.of(key).flat_map(|object| &object.observed.migrations).collect::<BTreeSet<_>>();
        // Multus' status does not name the subnet, and only its entry remembers that of a stopped VM.
        let subnet = |one: &Use<'_>| {
            let named = uses.iter().filter(|other| other.holder == one.holder).map(|other| &other.held.subnet);
            let recorded = self.snapshot.index.holding(value).filter(|line| line.entry.holder.key() == one.holder);
            named.chain(recorded.map(|line| &line.entry.group)).find(|subnet| !subnet.is_empty())
        };
        let clash = |one: &'a Use<'_>, other: &'a Use<'_>| {
            if one.holder == other.holder {
                let alike = one.object.uid == other.object.uid && one.wired == other.wired;
                let apart = one.held.subnet != other.held.subnet || subnet(one).is_some() && one.wired;
                return alike
                    && !apart
                    && one.held.slot != other.held.slot
                    && !one.held.assigned
                    && !other.held.assigned;
            }
            subnet(one).zip(subnet(other)).is_none_or(|(one, other)| one == other)
                && !one.is_kept_for(other)
                && !other.is_kept_for(one)
                && migrations(&one.holder).is_disjoint(&migrations(&other.holder))
        };
        uses.iter().filter(|one| uses.iter().any(|other| clash(one, other))).map(|one| &one.holder).collect()
    }

    pub(super) fn findings(&self) -> BTreeSet<Finding> {
        let mut findings = self.unreadable.clone();
        for line in self.snapshot.index.lines() {
            let problem = if self.is_in_use(line) {
                self.is_misplaced(line).then_some(Problem::Misplaced)
            } else {
                Some(Problem::Leak)
            };
            findings.extend(problem.map(|problem| Finding::new(problem, &line.value(), [line.entry.holder.key()])));
        }
        for Object { observed: object, .. } in &self.objects {
            findings
                .extend(self.missing_seat(object).map(|seat| Finding::new(Problem::Unrecorded, &seat, [object.key()])));
        }
        for (value, uses) in self.uses() {
            for one @ Use { object, held, holder, wired } in &uses {
                // What another allocator put on the wire is on no field of the pod, so only a reservation records it.
                let is_reserved =
                    *wired && uses.iter().any(|other| other.is_kept_for(one) && self.holds(&other.holder, &value));
                let needs_entry = !is_reserved && (!(*wired || held.assigned) || self.snapshot.catalog.gives(&value));
                if needs_entry && !self.holds(holder, &value) && !self.is_recorded_for(object, &value) {
                    findings.insert(Finding::new(Problem::Unrecorded, &value, [holder]));
                }
            }
            let clashing = Some(self.clashing(&value, &uses)).filter(|holders| !holders.is_empty());
            findings.extend(clashing.map(|holders| Finding::new(Problem::Duplicate, &value, holders)));
        }
        findings
    }

    /// Addresses that guests use and that a pool could give to another, and text that is no value.
    pub(super) fn warnings(&self) -> BTreeSet<Finding> {
        let (catalog, index) = (&self.snapshot.catalog, &self.snapshot.index);
        let values = self.reports.iter().flat_map(|report| {
            report.own_addresses(|_| false).filter_map(move |address| Some((address.value(catalog)?, report)))
        });
        let open =
            values.filter(|(value, _)| self.snapshot.catalog.gives(value) && index.holding(value).next().is_none());
        let reported = open.map(|(value, report)| Finding::new(Problem::Reported, &value, [report.holder.key()]));
        reported.chain(self.malformed.iter().cloned()).collect()
    }
}

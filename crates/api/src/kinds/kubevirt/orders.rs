//! What `berth renumber` and `berth adopt` ask of a VM. Each is an annotation that the webhook acts on and removes.
//!
//! A command that edited the list of interfaces itself would come to own it, and the next server-side apply of the
//! VM's manifest would fail. What a webhook writes has no owner.

use berth_core::{Choice, Interface, IpWant, Mac, MacField, Malformed, Spelled, Workload, quote};

use super::spec::read_by_slot;
use crate::kinds::read_addresses;
use crate::{Meta, names};

/// In place of an interface's name: each that has an address, or all if none has.
pub const EVERY: &str = "*";

fn position(key: &str, slot: &str, workload: &mut Workload) -> Option<usize> {
    let at = workload.interfaces.iter().position(|interface| interface.slot == slot && !interface.is_stated());
    if at.is_none() {
        let message = format!("{key}: there is no interface {}", quote(slot));
        workload.flaws.push(Malformed { message, text: format!("{key} {slot}"), hides_values: false });
    }
    at
}

/// `old` is the stored VM, which has the addresses that an applied manifest leaves out.
pub(super) fn read(meta: &Meta, old: &Workload, workload: &mut Workload) {
    for (slot, pools) in read_by_slot(names::RENUMBER, meta.annotation(names::RENUMBER), workload) {
        let choice = Some(Choice::parse(Some(&pools.join(","))));
        let is_addressed = |one: &Interface| old.interface(&one.slot).is_some_and(|before| !before.ips.is_empty());
        if slot == EVERY {
            let has_none = !workload.interfaces.iter().any(is_addressed);
            let meant =
                workload.interfaces.iter_mut().filter(|one| !one.is_stated() && (has_none || is_addressed(one)));
            meant.for_each(|interface| interface.renumber.clone_from(&choice));
        } else if let Some(at) = position(names::RENUMBER, &slot, workload) {
            workload.interfaces[at].renumber = choice;
        }
    }
    for (slot, texts) in read_by_slot(names::ADOPT, meta.annotation(names::ADOPT), workload) {
        let Some(at) = position(names::ADOPT, &slot, workload) else { continue };
        let (macs, ips): (Vec<_>, Vec<_>) = texts.iter().partition(|text| text.parse::<Mac>().is_ok());
        let (mut ips, interface) = (read_addresses(&ips, &slot, workload), &mut workload.interfaces[at]);
        let before = old.interface(&slot).unwrap_or(interface).clone();
        if interface.mac == MacField::Empty && before.mac == MacField::Empty {
            let mac = macs.first().and_then(|text| text.parse().ok()).map(Spelled::canonical);
            interface.mac = mac.map_or(MacField::Empty, MacField::Set);
        }
        let had = || interface.ips.iter().chain(&before.ips);
        ips.retain(|new| {
            interface.ip_want != IpWant::Never && had().all(|previous| previous.value.family() != new.value.family())
        });
        interface.ips.extend(ips);
    }
}

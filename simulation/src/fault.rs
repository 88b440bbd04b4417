//! Faults that can be put into Berth, to show that the checks would notice.

use berth_core::{HeldValue, Kind, Link, MacOrIp, Malformed, Observed, Relation, Workload};

use crate::pools;

/// The rules that can be taken away, by their numbers in the design.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The webhook answers before it writes.
    WriteThenAnswer = 1,
    /// The store ignores versions.
    ConditionalWrites = 2,
    /// The reconciler's reads come from its cache.
    FreshEvidence = 4,
    /// The reconciler waits out no hold.
    Hold = 5,
}

impl Rule {
    pub const ALL: [Self; 4] = [Self::WriteThenAnswer, Self::ConditionalWrites, Self::FreshEvidence, Self::Hold];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Without(Rule),
    /// What a guest's annotations state is not read.
    TemplateUnread,
    /// A VMI takes its address along to another network.
    AddressFollows,
    /// A VM with a `null` annotation cannot be read, and may be edited all the same.
    NullAnnotation,
    /// A guest's default network is taken for its namesake in another namespace.
    DefaultNetwork,
    /// The reconciler compares addresses without their spaces.
    SpaceIgnored,
    /// Any pod that says so is a launcher.
    LaunchersWord,
    /// A Block that was edited by hand is trusted.
    EditTrusted,
    /// A Block that could not be read is not written back once it is deleted.
    ForeignForgotten,
    /// Any pod that names a StatefulSet as its owner is one of its ordinals.
    OwnersWord,
    /// Whom a reservation is for is not read, so its whole namespace may have its values.
    TargetUnread,
    /// A deleted VM's entries are released without a reservation.
    RetentionAssumed,
    /// The end of any object of a holder's name is taken to end that holder's last admission.
    AnyPodsEnd,
}

impl Fault {
    /// Each with its name on the command line.
    pub const NAMED: [(&str, Self); 12] = [
        ("template-unread", Self::TemplateUnread),
        ("address-follows", Self::AddressFollows),
        ("null-annotation", Self::NullAnnotation),
        ("default-network", Self::DefaultNetwork),
        ("space-ignored", Self::SpaceIgnored),
        ("launchers-word", Self::LaunchersWord),
        ("edit-trusted", Self::EditTrusted),
        ("foreign-forgotten", Self::ForeignForgotten),
        ("owners-word", Self::OwnersWord),
        ("target-unread", Self::TargetUnread),
        ("retention-assumed", Self::RetentionAssumed),
        ("any-pods-end", Self::AnyPodsEnd),
    ];
}

/// The slot of a guest's default network.
pub const DEFAULT: &str = "n2";
/// The VM that has a `null` annotation once it exists.
const NULLED: &str = "c";

/// A workload as Berth reads it.
pub fn read(fault: Option<Fault>, mut workload: Workload) -> Workload {
    workload.kept_for.take_if(|_| fault == Some(Fault::TargetUnread));
    match fault.filter(|_| workload.holder.key().kind == Kind::VM) {
        Some(Fault::TemplateUnread) => workload.interfaces.retain(|interface| !interface.is_stated()),
        Some(Fault::NullAnnotation) if workload.holder.name.to_string() == NULLED && workload.holder.uid.is_some() => {
            workload.interfaces.clear();
            workload.flaws.push(Malformed { message: "unreadable".into(), text: String::new(), hides_values: true });
        }
        Some(Fault::DefaultNetwork) => {
            workload
                .interfaces
                .iter_mut()
                .filter(|interface| interface.slot == DEFAULT)
                .for_each(|interface| interface.link = pools::link(0));
        }
        _ => {}
    }
    workload
}

/// An object as the reconciler takes it.
pub fn observe(fault: Option<Fault>, mut observed: Observed) -> Observed {
    match fault {
        Some(Fault::SpaceIgnored) => {
            let elsewhere = |carried: &HeldValue, link: Link| match carried.thing {
                MacOrIp::Ip(ip, _) => {
                    Some(HeldValue { thing: MacOrIp::Ip(ip, link), adoptable: false, ..carried.clone() })
                }
                MacOrIp::Mac(_) => None,
            };
            let twins = observed.carried.iter().flat_map(|held| [0, 1].map(|nth| elsewhere(held, pools::link(nth))));
            observed.carried = observed.carried.iter().cloned().chain(twins.flatten()).collect();
        }
        Some(Fault::LaunchersWord) => observed.set_proven(),
        Some(Fault::OwnersWord) if observed.keeps_for().is_some() => {
            observed.relation = Some(Box::new(Relation::KeepsFor(0..u32::MAX)))
        }
        _ => {}
    }
    observed
}

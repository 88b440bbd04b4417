//! Why a workload gets nothing, why a pool passes it over, and how to change that.

use super::matching::Mismatch;
use super::{Planner, choice, place};
use crate::{
    Addresses, Choice, Delivery, Exemption, Family, Interface, IpWant, Link, MacPolicy, MacWant, Pool, PoolKey,
    PoolKind, Wiring, quote, some_of,
};

/// A reason, as a fixed word for programs and as a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Why {
    pub reason: &'static str,
    pub message: String,
}

impl Why {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

impl Exemption {
    pub fn why(self) -> Why {
        let (reason, message) = match self {
            Self::Unlisted => (
                "NoInterfaces",
                "it lists no interface, and KubeVirt adds one only as it starts; list {name: default, masquerade: {}} \
                 in domain.devices.interfaces and {name: default, pod: {}} in networks",
            ),
            Self::Unattached => (
                "NoNetworks",
                "it is only on the pod network; attach it to another with the annotation k8s.v1.cni.cncf.io/networks",
            ),
            Self::Unplugged => ("Unplugged", "its state is absent; remove that to plug it in"),
            Self::HostNetwork => ("HostNetwork", "the pod is on the host's network; unset spec.hostNetwork"),
            Self::OwnClaim => ("OtherAllocator", "it has an ipam-claim-reference, which another allocator serves"),
            Self::Plugin => ("OtherAllocator", "an annotation of its network plugin decides that; remove it"),
        };
        Why::new(reason, message)
    }
}

impl Wiring {
    /// The rest of a sentence that starts with the name of a network that has no definition.
    pub fn missing(like: Option<&crate::Network>) -> String {
        let advice = like.map_or("create it".to_owned(), |like| format!("did you mean {}?", quote(&like.to_string())));
        format!("has no NetworkAttachmentDefinition; {advice}")
    }
}

fn serves_instead(gives: &Addresses, interface: Option<&Interface>) -> String {
    match gives.delivery {
        _ if interface.is_some_and(|one| one.only_by == Some(Delivery::NeonVm)) => {
            "its delivery is not NeonVm, so NeonVM's own address stays".to_owned()
        }
        Delivery::NeonVm => "it serves only NeonVM's VMs".to_owned(),
        Delivery::Multus if gives.networks.is_empty() => "it serves only Multus networks of its own space".to_owned(),
        Delivery::Multus => format!("it serves only {}", some_of(&gives.networks)),
        Delivery::Calico | Delivery::KubeOvn => "it serves only the pod network".to_owned(),
    }
}

impl Interface {
    /// The warning that its network has no definition.
    pub fn missing_network(&self) -> Option<String> {
        let Wiring::Missing(like) = &self.wiring else { return None };
        Some(format!(
            "{}: the network {} {}",
            place(self),
            quote(&self.link.to_string()),
            Wiring::missing(like.as_deref())
        ))
    }
}

impl<'a> Planner<'a> {
    /// `instead` says what the pool serves, if that is another network or kind.
    fn worded<T>(&self, pool: &Pool<T>, mismatch: Mismatch, instead: impl FnOnce() -> String) -> Why {
        let (key, chosen) = (pool.key.kind.annotation(), choice(&self.new.choices, pool.key.kind));
        let ask = format!("it serves only workloads that ask; add the annotation {key}: {}", pool.key.name);
        match mismatch {
            Mismatch::Network => Why::new("Network", instead()),
            Mismatch::Kind => Why::new("Kind", instead()),
            Mismatch::Namespace => {
                let unmet = pool.namespaces.unmet(&self.request.namespace.labels);
                Why::new("NamespaceSelector", format!("its namespaceSelector needs a namespace with {unmet}"))
            }
            Mismatch::Selector => {
                let unmet = pool.selector.unmet(&self.new.labels);
                Why::new("Selector", format!("its selector needs {unmet} in this object's own metadata.labels"))
            }
            Mismatch::NotChosen if *chosen == Choice::None => Why::new("NotNamed", format!("{key} is none")),
            Mismatch::NotChosen if !chosen.named().is_empty() => {
                Why::new("NotNamed", format!("{key} does not name it; add it there"))
            }
            Mismatch::NotChosen | Mismatch::NotAsked => Why::new("NotNamed", ask),
            Mismatch::Zoned => Why::new("Zone", "it is for one zone, and this object is made before it has one"),
        }
    }

    /// Every pool of a kind in the order of serving, with the mismatch if it has one. A DomainPool needs no interface.
    fn mismatches(&self, kind: PoolKind, interface: Option<&Interface>) -> Vec<(usize, Option<Mismatch>)> {
        let catalog = self.catalog;
        let all: Vec<_> = match (kind, interface) {
            (PoolKind::Domain, _) => catalog.domains.iter().map(|pool| self.domain_mismatch(pool)).collect(),
            (PoolKind::Mac, Some(one)) => catalog.macs.iter().map(|pool| self.mac_mismatch(one, pool)).collect(),
            (PoolKind::Ip, Some(one)) => {
                let near =
                    std::collections::BTreeSet::from_iter(catalog.on_link(&one.link).into_iter().map(|pool| &pool.key));
                let of = |pool: &'a Pool<Addresses>| match near.contains(&pool.key) {
                    true => self.ip_mismatch(one, pool),
                    false => Some(Mismatch::Network),
                };
                catalog.ips.iter().map(of).collect()
            }
            (_, None) => Vec::new(),
        };
        all.into_iter().enumerate().collect()
    }

    /// The pools that do not match, the nearest first. Unless the reader `sees_all`, one that does not serve the
    /// namespace is left out, as its name may be another tenant's.
    pub(super) fn unmatched(
        &self,
        kind: PoolKind,
        interface: Option<&Interface>,
        sees_all: bool,
    ) -> impl Iterator<Item = (&'a PoolKey, Why)> {
        let all = self.mismatches(kind, interface).into_iter();
        let mut all = Vec::from_iter(all.filter_map(|(at, mismatch)| Some((mismatch?, at))));
        all.sort();
        all.into_iter().filter_map(move |(mismatch, at)| match kind {
            PoolKind::Domain => {
                let pool = &self.catalog.domains[at];
                let instead = || format!("it places only {}", some_of(&pool.gives.kinds));
                (self.serves_namespace(pool) || sees_all).then(|| (&pool.key, self.worded(pool, mismatch, instead)))
            }
            _ => {
                let pool = &if kind == PoolKind::Mac { &self.catalog.macs } else { &self.catalog.ips }[at];
                let is_visible = self.serves_namespace(pool) || sees_all;
                is_visible.then(|| (&pool.key, self.worded(pool, mismatch, || serves_instead(&pool.gives, interface))))
            }
        })
    }

    /// What holds for values of every kind. `None` for a new object that a pool serves.
    fn lack(&self, kind: PoolKind, is_served: bool, unserved: &str, remedy: &str) -> Option<Why> {
        let key = kind.annotation();
        Some(match () {
            () if !self.picks() => {
                Why::new("Disabled", "the namespace has the label berth.dev/allocate=disabled; remove that")
            }
            () if *choice(&self.new.choices, kind) == Choice::None => {
                Why::new("Declined", format!("{key} is none; remove that annotation"))
            }
            () if !is_served => Why::new("NoPool", format!("no {} serves {unserved}", kind.as_str())),
            () if self.old.is_none() => return None,
            () if self.new.placement.fixed || !self.new.ips_are_record => {
                Why::new("Existing", "it was created without one; create it again")
            }
            () => Why::new("Existing", format!("it was stored without one, and Berth adds none unasked; {remedy}")),
        })
    }

    pub(super) fn lack_of_mac(&self, interface: &Interface) -> Option<Why> {
        match (interface.mac_want, &interface.link) {
            (MacWant::Never, _) => interface.exemption.map(Exemption::why),
            (MacWant::Unfit, Link::Primary) => Some(Why::new(
                "BridgeOnPodNetwork",
                "with bridge binding on the pod network, the guest takes over its pod's own MAC; use masquerade",
            )),
            (MacWant::Unfit, _) => Some(Why::new("Ipvlan", "interfaces on an ipvlan network share their parent's MAC")),
            _ if self.request.namespace.macs == MacPolicy::Never => Some(Why::new(
                "KubeMacPoolLabel",
                "by KubeMacPool's labels and the chart's kubemacpool values, this namespace gets no MACs",
            )),
            _ => self.lack(
                PoolKind::Mac,
                !self.mac_pools(interface).is_empty(),
                if self.catalog.macs.is_empty() { "it; create one" } else { "it" },
                "run berth adopt while it runs, or name a pool in the annotation berth.dev/mac-pool",
            ),
        }
    }

    pub(super) fn has_ip_pool(&self, interface: &Interface) -> bool {
        Family::BOTH.into_iter().any(|family| !self.ip_pools(interface, family).is_empty())
    }

    pub(super) fn lack_of_ip(&self, interface: &Interface) -> Option<Why> {
        let is_served = self.has_ip_pool(interface);
        let named = || self.catalog.naming(&interface.link);
        let is_named = || named().next().is_some();
        let unserved = match (&interface.link, &interface.wiring) {
            _ if interface.refuses_ips => {
                return Some(Why::new("Declined", "berth.dev/request-ips has an empty list for it; remove that"));
            }
            _ if interface.exemption.is_some() && interface.ip_want == IpWant::Never => {
                return interface.exemption.map(Exemption::why);
            }
            (Link::Primary, _) if !is_served || interface.ip_want == IpWant::Never => {
                return Some(Why::new("PodNetwork", "on the pod network, the cluster's own plugin gives addresses"));
            }
            _ if interface.ip_want == IpWant::Never => return None,
            (Link::Network(network), Wiring::Missing(like)) if !is_named() => {
                format!("{}, which {}", quote(&network.to_string()), Wiring::missing(like.as_deref()))
            }
            (Link::Network(network), _) if !is_named() => {
                format!("{}; add it to a pool's spec.networks", quote(&network.to_string()))
            }
            _ if is_named() && !named().any(|pool| self.serves_namespace(pool)) => {
                "it; the namespaceSelector of each for its network leaves this namespace out".to_owned()
            }
            _ => "it".to_owned(),
        };
        let remedy = "run berth adopt to keep its guest's, or berth renumber for a new one";
        self.lack(PoolKind::Ip, is_served, &unserved, remedy)
    }

    /// A reservation has none, and a CloudStackMachine has its Machine's.
    pub(super) fn may_have_zone(&self) -> bool {
        !self.is_reservation() && self.new.interfaces.iter().all(|one| one.ip_want != IpWant::OneV4)
    }

    pub(super) fn lack_of_zone(&self) -> Option<Why> {
        let is_served = !self.domain_pools().is_empty();
        if let Some(why) = self.new.placement.left_alone.as_ref().filter(|_| is_served) {
            return Some(why.clone());
        }
        if is_served && !self.new.placement.open {
            let why = "its own node selector, affinity, topology spread, volumes or controller decide where it runs";
            return Some(Why::new("Constrained", why));
        }
        self.lack(PoolKind::Domain, is_served, "it", "name a pool in the annotation berth.dev/domain-pool")
    }
}

//! Whether Berth writes a guest's cloud-init network data, and what its owner has to be told.

use std::net::IpAddr;

use crate::{Addresses, Family, GuestNetwork, Mac, Nic, Text, quote};

/// KubeVirt refuses longer inline data.
pub const MAX_NETWORK_DATA: usize = 2048;

/// A device that a user's own network data gives static addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StaticDevice {
    pub mac: Option<Mac>,
    pub ips: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Advice {
    #[error(
        "cloud-init network data is not written, because the interface {} has no MAC to match it by; \
         give it a macAddress, or on the pod network use masquerade binding",
        quote(.0)
    )]
    NoMac(Text),
    #[error(
        "cloud-init network data is not written, because it would be longer than the {MAX_NETWORK_DATA} bytes that \
         KubeVirt takes inline; use fewer routes or interfaces, or supply your own with networkDataSecretRef"
    )]
    TooLarge,
    #[error("{0} is in no IpPool, so the cloud-init network data has no gateway, routes or DNS for it")]
    Undescribed(IpAddr),
    #[error(
        "interface {}: your cloud-init network data has {stated}, but Berth gave {given}; \
         remove the data, correct it, or ask for {stated} with berth.dev/request-ips",
        quote(.slot)
    )]
    Contradicts { slot: Text, given: IpAddr, stated: IpAddr },
    #[error(
        "a guest that has booted before keeps its old network settings, unless its cloud-init user data already had \
         \"updates: {{network: {{when: [boot]}}}}\"; if not, add that, and restart the VM twice"
    )]
    FirstBootOnly,
    #[error("the running guest keeps the cloud-init network data that it started with; restart the VM")]
    NeedsRestart,
}

impl Advice {
    /// As an Event's reason.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoMac(_) | Self::TooLarge => "NetworkDataNotWritten",
            Self::Undescribed(_) => "NetworkDataIncomplete",
            Self::Contradicts { .. } => "NetworkDataContradicts",
            Self::FirstBootOnly | Self::NeedsRestart => "NetworkDataNotApplied",
        }
    }
}

impl Addresses {
    /// What an edit of a pool means for the guests that have booted with it.
    pub fn advice_after_edit(&self, before: &Self) -> Option<Advice> {
        let told = |Self { subnets, default_route, .. }: &Self| {
            let routes = (subnets.gateway, *default_route, subnets.routes.clone());
            subnets.cloud_init.then(|| (subnets.show(), routes, subnets.dns.clone(), subnets.mtu))
        };
        (told(self) != told(before)).then_some(Advice::FirstBootOnly)
    }
}

impl GuestNetwork {
    /// Each interface with the MAC to match it by. Network data replaces cloud-init's own DHCP, so it lists all or none.
    pub fn matched(&self) -> Result<Vec<(&Nic, Mac)>, Advice> {
        self.nics.iter().map(|nic| Ok((nic, nic.mac.ok_or_else(|| Advice::NoMac(nic.name.clone()))?))).collect()
    }

    /// What an edit means for a guest that got its network data from Berth. Its pools' own edits are not compared.
    pub fn after_edit(&self, before: &Self, applies_each_boot: bool) -> Option<Advice> {
        let wiring = |network: &Self| {
            let mut all: Vec<_> = network.nics.iter().map(|nic| (nic.mac, nic.addresses.clone())).collect();
            all.sort();
            (network.cloud_init, all)
        };
        let is_changed = (before.cloud_init || self.cloud_init) && wiring(before) != wiring(self);
        is_changed.then_some(if applies_each_boot { Advice::NeedsRestart } else { Advice::FirstBootOnly })
    }

    /// Where a user's own network data gives an interface another address than Berth did.
    pub fn contradictions(&self, devices: &[StaticDevice]) -> Vec<Advice> {
        let of_interface = |nic: &Nic| {
            let (given, stated) =
                Family::BOTH.into_iter().find_map(|family| self.contradiction(nic, family, devices))?;
            Some(Advice::Contradicts { slot: nic.name.clone(), given, stated })
        };
        self.nics.iter().filter_map(of_interface).collect()
    }

    fn contradiction(&self, nic: &Nic, family: Family, devices: &[StaticDevice]) -> Option<(IpAddr, IpAddr)> {
        let given: Vec<_> = nic.addresses.iter().filter(|net| Family::of(net.addr()) == family).collect();
        let stated_for = |mac: Option<Mac>| -> Vec<IpAddr> {
            let ips = devices.iter().filter(|device| device.mac == mac).flat_map(|device| &device.ips);
            ips.copied().filter(|ip| Family::of(*ip) == family).collect()
        };
        let (mut stated, is_given) = (stated_for(nic.mac), |ip: &IpAddr| given.iter().any(|net| net.addr() == *ip));
        if stated.is_empty() || nic.mac.is_none() {
            // A device that is matched by its name in the guest may be any interface, so only its address tells.
            let is_only_candidate = self.nics.iter().all(|other| other.name == nic.name || other.is_primary);

            let is_others = |ip: &IpAddr| self.nics.iter().flat_map(|nic| &nic.addresses).any(|net| net.addr() == *ip);
            stated = stated_for(None);
            stated.retain(|ip| {
                let is_likely = given.iter().any(|net| net.contains(ip)) || is_only_candidate;
                is_given(ip) || is_likely && !is_others(ip)
            });
        }
        Some((given.first()?.addr(), *stated.first()?)).filter(|_| !stated.iter().any(is_given))
    }
}

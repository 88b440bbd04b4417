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

/// A guest's own cloud-init volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seed {
    /// Berth adds one that applies its data at each boot, for as long as it has data to write.
    Absent,
    /// It has the user's network data.
    Supplied,
    /// NoCloud, with user data that has cloud-init apply network data only at the first boot, or at each.
    Once,
    EachBoot,
    /// ConfigDrive. cloud-init applies it only at the first boot, and crashes if told to at each.
    ConfigDrive,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Advice {
    #[error(
        "cloud-init network data is not written, because the interface {} has no MAC to match it by; \
         create a MacPool or set macAddress, and on the pod network use masquerade binding",
        quote(.0)
    )]
    NoMac(Text),
    #[error(
        "cloud-init network data is not written, because the volume {} is a cloud-init disk of your own; \
         if it configures the network, set berth.dev/cloud-init to \"false\"",
        quote(.0)
    )]
    OwnDisk(Text),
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
    #[error(
        "a guest that has booted before keeps its old network settings, since cloud-init reads a ConfigDrive only once; \
         run \"cloud-init clean\" in it, which also renews its SSH host keys, and restart the VM"
    )]
    NeedsClean,
    #[error(
        "a guest that has booted before keeps its old network settings, unless it uses NoCloud and its user data has \
         \"updates: {{network: {{when: [boot]}}}}\"; in any other, run \"cloud-init clean\" before the VM is restarted"
    )]
    PoolChanged,
    #[error(
        "a VM without a cloud-init volume gets one at its next start, so its cloud-init runs as on a first boot, \
         and makes new SSH host keys"
    )]
    FirstBootAgain,
    #[error("the running guest keeps the cloud-init network data that it started with; restart the VM")]
    NeedsRestart,
}

impl Advice {
    /// As an Event's reason.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoMac(_) | Self::OwnDisk(_) | Self::TooLarge => "NetworkDataNotWritten",
            Self::Undescribed(_) => "NetworkDataIncomplete",
            Self::Contradicts { .. } => "NetworkDataContradicts",
            Self::FirstBootOnly | Self::NeedsClean | Self::PoolChanged | Self::FirstBootAgain | Self::NeedsRestart => {
                "NetworkDataNotApplied"
            }
        }
    }
}

impl Addresses {
    /// What an edit of a pool means for the guests that have booted with it.
    pub fn advice_after_edit(&self, before: &Self) -> Vec<Advice> {
        let told = |Self { subnets, default_route, .. }: &Self| {
            let routes = (subnets.gateway, *default_route, subnets.routes.clone());
            subnets.cloud_init.then(|| (subnets.show(), routes, subnets.dns.clone(), subnets.mtu))
        };
        let is_turned_on = self.subnets.cloud_init && !before.subnets.cloud_init;
        let is_changed = told(self) != told(before);
        is_changed
            .then_some(Advice::PoolChanged)
            .into_iter()
            .chain(is_turned_on.then_some(Advice::FirstBootAgain))
            .collect()
    }
}

impl GuestNetwork {
    /// Each interface with the MAC to match it by. Network data replaces cloud-init's own DHCP, so it lists all or none.
    pub fn matched(&self) -> Result<Vec<(&Nic, Mac)>, Advice> {
        self.nics.iter().map(|nic| Ok((nic, nic.mac.ok_or_else(|| Advice::NoMac(nic.name.clone()))?))).collect()
    }

    /// What an edit of a VM means for its guest, which goes by the user data of its last boot.
    pub fn after_edit(&self, seed: Seed, before: &Self, seed_before: Seed) -> Option<Advice> {
        let written = |network: &Self, seed| {
            let mut all: Vec<_> = network.nics.iter().map(|nic| (nic.mac, nic.addresses.clone())).collect();
            all.sort();
            (network.cloud_init && seed != Seed::Supplied).then_some(all)
        };
        let each_boot = |network: &Self, seed| seed == Seed::EachBoot || seed == Seed::Absent && network.cloud_init;
        match (seed_before, seed) {
            _ if seed == Seed::Supplied || written(before, seed_before) == written(self, seed) => None,
            (Seed::Absent, Seed::Absent) if !before.cloud_init => Some(Advice::FirstBootAgain),
            (_, Seed::ConfigDrive) => Some(Advice::NeedsClean),
            _ if each_boot(before, seed_before) && each_boot(self, seed) => Some(Advice::NeedsRestart),
            _ => Some(Advice::FirstBootOnly),
        }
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
            // A MAC that no interface has, as in the data of a VM that was copied, tells no more than none.
            let known =
                |device: &StaticDevice| device.mac.filter(|mac| self.nics.iter().any(|nic| nic.mac == Some(*mac)));
            let ips = devices.iter().filter(|device| known(device) == mac).flat_map(|device| &device.ips);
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

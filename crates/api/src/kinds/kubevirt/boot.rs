//! Tells a guest its network as its VMI is created: in its cloud-init volume, and in the DNS settings that DHCP
//! passes on.

use std::collections::BTreeSet;

use berth_core::{Advice, GuestNetwork, Seed, Text};
use json_patch::PatchOperation;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::report::MASQUERADE;
use super::volumes::{Source, Volume};
use crate::kinds::cloud_init::{EACH_BOOT, Format, supplied};
use crate::limits::small;
use crate::meta::patch::Patch;
use crate::names;

/// The name of the volume that Berth adds to a guest without one for cloud-init.
const VOLUME: &str = "berth-network";

/// The parts of a guest's spec that say how it learns of its network.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Boot {
    domain: Option<Domain>,
    #[serde(deserialize_with = "small")]
    volumes: Option<Vec<Volume>>,
    dns_policy: Option<Text>,
    dns_config: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Domain {
    devices: Option<Devices>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Devices {
    #[serde(deserialize_with = "small")]
    disks: Option<Vec<Disk>>,
    #[serde(deserialize_with = "small")]
    filesystems: Option<Vec<Disk>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Disk {
    name: Text,
    disk: Option<Target>,
    cdrom: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Target {
    bus: Option<Text>,
}

#[derive(Deserialize)]
struct WithSpec<T> {
    spec: T,
}

/// What to do for one guest.
#[derive(Debug, Default)]
pub struct Prepared {
    /// For its VMI.
    pub patch: Vec<PatchOperation>,
    pub advice: Vec<Advice>,
    /// It gets network data, from Berth or from its owner, and so does not depend on DHCP.
    pub by_cloud_init: bool,
}

impl Boot {
    pub fn of_vmi(json: &str) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<WithSpec<Self>>(json)?.spec)
    }

    pub fn of_vm(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Spec {
            template: WithSpec<Boot>,
        }
        Ok(serde_json::from_str::<WithSpec<Spec>>(json)?.spec.template.spec)
    }

    fn volumes(&self) -> &[Volume] {
        self.volumes.as_deref().unwrap_or_default()
    }

    fn devices(&self) -> Option<&Devices> {
        self.domain.as_ref()?.devices.as_ref()
    }

    /// KubeVirt reads only the first cloud-init volume.
    fn source(&self) -> Option<(usize, Format, &Source)> {
        self.volumes()
            .iter()
            .enumerate()
            .find_map(|(at, volume)| volume.source().map(|(format, source)| (at, format, source)))
    }

    pub fn prepare(&self, network: &GuestNetwork) -> Prepared {
        let mut patch = Patch::default();
        let has_own_dns = self.dns_config.is_some() || self.dns_policy.as_ref().is_some_and(|text| !text.is_empty());
        if let Some(dns) = network.dhcp_dns().filter(|_| !has_own_dns) {
            patch.set(&["spec"], "dnsPolicy", "None");
            patch.set(&["spec"], "dnsConfig", json!({"nameservers": dns.servers, "searches": dns.search}));
        }
        let outcome = match (self.source(), self.own_disk()) {
            _ if !network.cloud_init || network.nics.is_empty() => Ok(Vec::new()),
            (Some((.., source)), _) if source.has_network_data() => Ok(contradictions(source, network)),
            (None, Some(disk)) => Err(Advice::OwnDisk(disk.name.clone())),
            (found, _) => found.map_or(Format::NoCloud, |(_, format, _)| format).render(network).map(|data| {
                self.write(data, &mut patch);
                network.undescribed.iter().copied().map(Advice::Undescribed).collect()
            }),
        };
        let by_cloud_init = network.cloud_init && outcome.is_ok();
        Prepared { patch: patch.0, advice: outcome.unwrap_or_else(|why| vec![why]), by_cloud_init }
    }

    /// A disk that cloud-init would read, and that one of Berth's would hide.
    fn own_disk(&self) -> Option<&Volume> {
        self.volumes().iter().find(|volume| volume.is_labelled_for_cloud_init())
    }

    pub fn seed(&self) -> Seed {
        let each_boot =
            |source: &Source| source.inline_user_data().is_some_and(|text| supplied::applies_each_boot(&text));
        match self.source() {
            Some((.., source)) if source.has_network_data() => Seed::Supplied,
            Some((_, Format::ConfigDrive, _)) => Seed::ConfigDrive,
            Some((.., source)) if each_boot(source) => Seed::EachBoot,
            Some(_) => Seed::Once,
            None if self.own_disk().is_some() => Seed::Supplied,
            None => Seed::Absent,
        }
    }

    /// Puts back the network data that Berth wrote into a VMI, where its manifest is applied again. KubeVirt would
    /// refuse the change.
    pub fn restore(&self, stored: &Self) -> Vec<PatchOperation> {
        let mut patch = Patch::default();
        let data = stored.source().and_then(|(.., source)| source.inline_network_data());
        match (self.source(), data) {
            (Some((at, ..)), _) if self.volumes()[at].name.starts_with(VOLUME) => {
                self.add_disk(&self.volumes()[at].name, &mut patch);
            }
            (Some((.., source)), _) if source.has_network_data() => {}
            (_, Some(data)) => self.write(data, &mut patch),
            (_, None) => {}
        }
        patch.0
    }

    /// The VMI has annotations by now: its addresses, or its request for cloud-init.
    fn write(&self, data: String, patch: &mut Patch) {
        let name = match self.source() {
            Some((at, format, _)) => {
                patch.set(&["spec", "volumes", &at.to_string(), Volume::field(format)], "networkData", data);
                self.volumes()[at].name.clone()
            }
            None => {
                let taken: BTreeSet<_> = self.volumes().iter().map(|volume| &volume.name).collect();
                let numbered = (2..).map(|nth| format!("{VOLUME}-{nth}").into());
                let name = [VOLUME.into()].into_iter().chain(numbered).find(|name: &Text| !taken.contains(name));
                let (name, source) = (name.unwrap_or_default(), json!({"userData": EACH_BOOT, "networkData": data}));
                let volume = json!({"name": name, Volume::field(Format::NoCloud): source});
                patch.append(&["spec"], "volumes", self.volumes.is_some(), vec![volume]);
                self.add_disk(&name, patch);
                name
            }
        };
        patch.set(&["metadata", "annotations"], names::NETWORK_DATA, name.as_str());
    }

    /// Adds a last disk, on the bus of the first, since the guest has a driver for that.
    fn add_disk(&self, name: &Text, patch: &mut Patch) {
        let Some(Devices { disks, filesystems }) = self.devices() else { return };
        let attached: BTreeSet<_> = disks.iter().chain(filesystems).flatten().map(|disk| &disk.name).collect();
        if attached.contains(name) {
            return;
        }
        // KubeVirt would add these after Berth's, which would then come before the disk to boot from.
        let implied = self.volumes().iter().filter(|volume| !attached.contains(&volume.name) && volume.name != *name);
        let mut added: Vec<Value> = implied.map(|volume| json!({"name": volume.name})).collect();
        let bus = match disks.iter().flatten().find(|disk| disk.cdrom.is_none()) {
            Some(first) => first.disk.as_ref().and_then(|target| target.bus.clone()),
            None => added.is_empty().then(|| "virtio".into()),
        };
        added.push(json!({"name": name, "disk": bus.map_or(json!({}), |bus| json!({"bus": bus}))}));
        patch.append(&["spec", "domain", "devices"], "disks", disks.is_some(), added);
    }
}

fn contradictions(source: &Source, network: &GuestNetwork) -> Vec<Advice> {
    let mut devices = source.inline_network_data().map(|text| supplied::static_devices(&text)).unwrap_or_default();
    if network.nics.iter().any(|nic| nic.is_primary) {
        for device in devices.iter_mut().filter(|device| device.mac.is_none()) {
            device.ips.retain(|ip| !MASQUERADE.contains(&ip.to_string().as_str()));
        }
    }
    network.contradictions(&devices)
}

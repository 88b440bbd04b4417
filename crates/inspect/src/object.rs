//! Objects as kubectl names them, such as `vm/web`.

use anyhow::{Context, Result, bail};
use berth_api::kinds::capi::{IP_ADDRESS, MACHINE};
use berth_api::kinds::kubevirt::launcher::{owning_vm, owning_vmi};
use berth_api::kinds::kubevirt::{VM, VMI};
use berth_api::kinds::pod::POD;
use berth_api::kinds::reservation::RESERVATION;
use berth_api::kinds::{Adapter, cloudstack};
use berth_api::{Head, Meta};
use berth_cluster::{Cluster, Scope};
use berth_core::{Text, closest, is_dns_subdomain, quote};

/// Each kind with its short name.
static KINDS: [(&Adapter, &str); 7] = [
    (&VM, "vm"),
    (&VMI, "vmi"),
    (&POD, "po"),
    (&MACHINE, "ma"),
    (&cloudstack::MACHINE, "csm"),
    (&RESERVATION, "reservation"),
    (&IP_ADDRESS, "ipaddress"),
];

#[derive(Clone)]
pub struct Object {
    pub adapter: &'static Adapter,
    pub name: Text,
}

impl Object {
    /// Reads `KIND/NAME`, or the two as words of their own. A name alone is a VM's.
    pub fn parse(words: &[impl AsRef<str>]) -> Result<Self> {
        let text = Vec::from_iter(words.iter().map(|word| word.as_ref().trim())).join("/");
        let (kind, name) = text.split_once('/').unwrap_or(("vm", &text));
        let kind = kind.to_lowercase();
        let (word, group) = kind.split_once('.').unwrap_or((&kind, ""));
        let is_meant = |(Adapter { resource, .. }, short): &&(&Adapter, &str)| {
            let is_short = word.strip_prefix(*short).is_some_and(|rest| matches!(rest, "" | "s"));
            (is_short || word == resource.plural || word.eq_ignore_ascii_case(resource.kind))
                && (group.is_empty() || group.ends_with(resource.group) && !resource.group.is_empty())
        };
        match KINDS.iter().find(is_meant) {
            Some((adapter, _)) if is_dns_subdomain(name) => Ok(Self { adapter, name: name.into() }),
            _ => bail!("{} is not an object such as vm/web, pod/web, machine/web or reservation/web", quote(&text)),
        }
    }

    pub async fn get(&self, cluster: &Cluster, namespace: &str) -> Result<Meta> {
        let resource = self.adapter.resource;
        cluster.choose_version(resource, None).await?;
        let json = cluster.get(Scope::within(resource, namespace).metadata_only(), &self.name).await?;
        let json = json.with_context(|| format!("there is no {self} in the namespace {}", quote(namespace)))?;
        Ok(serde_json::from_str::<Head>(&json)?.metadata)
    }

    /// The object that this one has its values from: a launcher pod's VMI, or a VMI's VM.
    pub fn source(&self, meta: &Meta) -> Option<Self> {
        let of_pod = owning_vmi(meta).filter(|_| self.adapter.resource == POD.resource).map(|owner| (&VMI, owner));
        let of_vmi = owning_vm(meta).filter(|_| self.adapter.resource == VMI.resource).map(|owner| (&VM, owner));
        of_pod.or(of_vmi).map(|(adapter, owner)| Self { adapter, name: owner.name.clone() })
    }
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.adapter.resource.kind, quote(&self.name))
    }
}

/// `blue`, or `ippool/blue` as kubectl or `berth status` prints it.
#[derive(Clone, Copy)]
pub struct PoolName<'a> {
    kind: Option<&'a str>,
    name: &'a str,
}

impl<'a> PoolName<'a> {
    pub fn parse(text: &'a str) -> Self {
        text.split_once('/').map_or(Self { kind: None, name: text }, |(kind, name)| Self { kind: Some(kind), name })
    }

    pub fn is(self, (kind, name): (&str, &str)) -> bool {
        let is_kind =
            |typed: &str| kind.eq_ignore_ascii_case(typed.trim_end_matches(".berth.dev").trim_end_matches('s'));
        self.name == name && self.kind.is_none_or(is_kind)
    }

    /// Fails if it is none of these kinds and names.
    pub fn check(self, all: &[(&str, &str)]) -> Result<()> {
        if all.iter().any(|pool| self.is(*pool)) {
            return Ok(());
        }
        let like = closest(self.name, all.iter().map(|(_, name)| *name)).filter(|like| *like != self.name);
        let advice = like.map(|like| format!("; did you mean {}?", quote(like))).unwrap_or_default();
        bail!("there is no {} {}{advice}", self.kind.unwrap_or("pool"), quote(self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_named_as_for_kubectl() {
        for (text, kind) in [
            ("web", Some("VirtualMachine")),
            ("vm web", Some("VirtualMachine")),
            ("VMs/web", Some("VirtualMachine")),
            ("virtualmachine.kubevirt.io/web", Some("VirtualMachine")),
            ("virtualmachines.v1.kubevirt.io/web", Some("VirtualMachine")),
            ("vmis/web", Some("VirtualMachineInstance")),
            ("pod/web", Some("Pod")),
            ("machines web", Some("Machine")),
            ("reservations/web", Some("AddressReservation")),
            ("virtualmachine.vm.neon.tech/web", None),
            ("node/web", None),
            ("vm/Web", None),
            ("vm/shop/web", None),
        ] {
            let object = Object::parse(&Vec::from_iter(text.split(' '))).ok();
            assert_eq!(object.map(|object| object.adapter.resource.kind), kind, "{text}");
        }
    }
}

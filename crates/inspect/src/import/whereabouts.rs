//! `berth import whereabouts`. It only prints.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_api::crds::pools::{self, PoolObject};
use berth_api::crds::reservation::{ReservationSpec, TargetKind, TargetSpec};
use berth_api::kinds::kubevirt::launcher::{hashed, owning_vm, owning_vmi};
use berth_api::kinds::kubevirt::{VM, VMI};
use berth_api::kinds::pod::POD;
use berth_api::kinds::reservation::Reservation;
use berth_api::kinds::whereabouts::{self, Allocation, Served, Subnet};
use berth_api::kinds::{Adapter, Review, cni};
use berth_api::{Head, Meta, Owner, Resource, names};
use berth_cluster::{Cluster, Scope};
use berth_core::{
    Addresses, Catalog, Interface, IpWant, Link, MacOrIp, Network, Pool, PoolKind, Text, Value as Held, Workload,
    bounded, quote,
};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use serde_json::{Value, json};

use crate::output;
use crate::sheet::cells::object_name;
use crate::snapshot::Snapshot;

const LABEL: (&str, &str) = ("app.kubernetes.io/created-by", "berth-import-whereabouts");

const HEADER: &str = "\
# The pools are paused, so that Berth picks nothing while Whereabouts still can. Once you apply them, new workloads on
# these networks are refused until you have done every step of the manual's page Move from Whereabouts.
";

#[derive(Default)]
struct Remarks {
    /// What is left out, and so needs the user.
    faults: Vec<String>,
    notes: Vec<String>,
}

fn as_name(text: &str, limit: usize) -> String {
    let name = object_name(&text.replace(['.', ':', '/'], "-")).unwrap_or_else(|| "whereabouts".to_owned());
    bounded(&name, limit).replace('~', "-")
}

/// The pool is paused, so that it picks nothing while Whereabouts still may.
fn pool(name: &str, subnet: &Subnet, networks: BTreeSet<String>) -> Value {
    let Subnet { space, net, ends: (first, last), exclude, gateway } = subnet;
    let mut spec = json!({"paused": true, "networks": networks});
    match (*first, *last) == (net.network(), net.broadcast()) {
        true => spec["ranges"] = json!([net.to_string()]),
        false => (spec["ranges"], spec["prefix"]) = (json!([format!("{first}-{last}")]), json!(net.prefix_len())),
    }
    let optional = [
        ("exclude", Some(json!(exclude)).filter(|_| !exclude.is_empty())),
        ("gateway", gateway.map(|ip| json!(ip))),
        ("space", Some(json!(as_name(space, 63))).filter(|_| !space.is_empty())),
    ];
    optional.into_iter().for_each(|(key, value)| value.into_iter().for_each(|value| spec[key] = value));
    let metadata = json!({"name": name, "labels": {LABEL.0: LABEL.1, "app.kubernetes.io/component": "pool"}});
    json!({"apiVersion": "berth.dev/v1", "kind": "IpPool", "metadata": metadata, "spec": spec})
}

/// Networks with the same range share its addresses in Whereabouts, and so share a pool. One that is `stored` keeps
/// the networks that have moved already.
fn all_pools(served: &BTreeMap<Network, Served>, stored: &Catalog) -> Vec<Value> {
    let mut networks = BTreeMap::<&Subnet, Vec<&Network>>::new();
    for (network, converted) in served {
        converted.subnets.iter().for_each(|subnet| networks.entry(subnet).or_default().push(network));
    }
    let mut counts = BTreeMap::<String, usize>::new();
    let named = |(subnet, networks): (&Subnet, Vec<&Network>)| {
        let base = as_name(&format!("{}-{}", networks[0].name, subnet.net), 200);
        let count = *counts.entry(base.clone()).and_modify(|count| *count += 1).or_insert(1);
        let name = if count == 1 { base } else { format!("{base}-{count}") };
        let moved = stored.ips.iter().filter(|pool| pool.key.name == name).flat_map(|pool| &pool.gives.networks);
        pool(&name, subnet, networks.iter().map(ToString::to_string).chain(moved.map(ToString::to_string)).collect())
    };
    networks.into_iter().map(named).collect()
}

fn reviewed(adapter: &Adapter, json: &str) -> Option<Review> {
    adapter.review(json, None, &serde_json::from_str::<Head>(json).ok()?.metadata.namespace).ok()
}

/// The pods that Whereabouts has served, and the VMIs that they may run.
struct Holders {
    pods: BTreeMap<(Text, Text), Meta>,
    guests: BTreeMap<(Text, Text), (Meta, Workload)>,
}

impl Holders {
    async fn read(cluster: &Cluster, allocations: &[Allocation]) -> Result<Self> {
        let wanted = BTreeSet::from_iter(allocations.iter().map(|one| (one.namespace.clone(), one.pod.clone())));
        let (mut pods, mut guests) = (BTreeMap::new(), BTreeMap::new());
        let key = |meta: &Meta| (meta.namespace.clone(), meta.name.clone());
        let each = |json: &str| {
            let meta = serde_json::from_str::<Head>(json).ok().map(|head| head.metadata);
            pods.extend(meta.filter(|meta| wanted.contains(&key(meta))).map(|meta| (key(&meta), meta)));
        };
        cluster.list(&Scope::from(POD.resource).metadata_only(), each).await.context("cannot list pods")?;
        let each = |json: &str| {
            guests.extend(reviewed(&VMI, json).map(|review| (key(&review.meta), (review.meta, review.new))));
        };
        cluster.list(&VMI.resource.into(), each).await.context("cannot list VMIs")?;
        Ok(Self { pods, guests })
    }

    /// Whom a pod's address is to be reserved for, and the object whose deletion ends that.
    fn target(&self, pod: &Meta, interface: &str, link: &Link) -> (TargetSpec, Owner) {
        let as_owner = |kind: &str, api_version: &str, meta: &Meta| Owner {
            api_version: api_version.into(),
            kind: kind.into(),
            name: meta.name.clone(),
            uid: meta.uid.clone(),
            controller: None,
        };
        let guest = owning_vmi(pod).and_then(|vmi| self.guests.get(&(pod.namespace.clone(), vmi.name.clone())));
        let Some((vmi, guest)) = guest else {
            let owner = pod.controlled_by("apps", "StatefulSet").cloned().unwrap_or_else(|| as_owner("Pod", "v1", pod));
            let interface = Some(interface.to_owned()).filter(|name| !name.is_empty());
            return (TargetSpec { kind: TargetKind::Pod, name: pod.name.to_string(), interface }, owner);
        };
        let on_link = Vec::from_iter(guest.interfaces.iter().filter(|one| one.link == *link && !one.is_stated()));
        let slot = on_link.iter().find(|one| on_link.len() == 1 || hashed(&one.slot) == interface);
        let owner = owning_vm(vmi).cloned().unwrap_or_else(|| as_owner(VMI.resource.kind, "kubevirt.io/v1", vmi));
        let interface = slot.map(|one| one.slot.to_string());
        (TargetSpec { kind: TargetKind::VirtualMachine, name: vmi.name.to_string(), interface }, owner)
    }
}

/// The pool that an allocation is in. Multus' status tells the network, which matters only if there are several spaces.
fn pool_of<'a>(catalog: &'a Catalog, ip: IpAddr, link: &Link) -> Result<Option<&'a Pool<Addresses>>, String> {
    let mut pools = catalog.on_link(link);
    pools.retain(|pool| pool.gives.covers_ip(ip) && !pool.gives.networks.is_empty());
    if pools.iter().any(|pool| pool.gives.space != pools[0].gives.space) {
        return Err("the pod has no network-status to tell which of several networks it is on".to_owned());
    }
    Ok(pools.into_iter().find(|pool| pool.gives.givable.contains(Held::ip("", ip).number)))
}

/// What one interface has.
#[derive(Default)]
struct Given<'a> {
    owner: Owner,
    ips: BTreeSet<IpAddr>,
    pools: BTreeSet<&'a str>,
}

/// One for each interface, so that both of its families go to it together.
fn reservations(allocations: &[Allocation], holders: &Holders, catalog: &Catalog, remarks: &mut Remarks) -> Vec<Value> {
    let mut interfaces = BTreeMap::new();
    for Allocation { namespace, pod, interface, ip } in allocations {
        let about = format!("{ip} of the pod {namespace}/{pod} is not reserved");
        let Some(meta) = holders.pods.get(&(namespace.clone(), pod.clone())) else {
            remarks.notes.push(format!("{about}, since that pod is gone"));
            continue;
        };
        let wired = cni::status::read(meta).unwrap_or_default().into_iter().filter_map(|held| match held.thing {
            MacOrIp::Ip(other, link @ Link::Network(_)) if other == *ip => Some((held.slot, link)),
            _ => None,
        });
        let (slot, link) =
            wired.min_by_key(|(slot, _)| slot != interface).unwrap_or((interface.clone(), Link::Unknown));
        match pool_of(catalog, *ip, &link) {
            Ok(Some(pool)) => {
                let (target, owner) = holders.target(meta, &slot, &link);
                let found = interfaces.entry((namespace, target, link)).or_insert(Given { owner, ..Given::default() });
                found.ips.insert(*ip);
                found.pools.insert(&pool.key.name);
            }
            Ok(None) => remarks.faults.push(format!("{about}, since no pool gives it on its network")),
            Err(why) => remarks.faults.push(format!("{about}, since {why}")),
        }
    }
    let manifest =
        |((namespace, target, link), Given { owner, ips, pools }): ((&Text, TargetSpec, Link), Given<'_>)| {
            let (first, pools) =
                (ips.first().map(IpAddr::to_string).unwrap_or_default(), Vec::from_iter(pools).join(","));
            let name =
                as_name(&format!("{}-{}-{first}", target.name, target.interface.as_deref().unwrap_or("ip")), 253);
            let spec = ReservationSpec {
                network: matches!(link, Link::Network(_)).then(|| link.to_string()),
                target: Some(target),
                ips: ips.iter().map(IpAddr::to_string).collect(),
                description: Some("Given by Whereabouts".to_owned()),
                ..ReservationSpec::default()
            };
            let mut object = Reservation::manifest(namespace, &name, &spec, &pools);
            object["metadata"]["labels"] = json!({LABEL.0: LABEL.1});
            object["metadata"]["ownerReferences"] =
                json!([{"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}]);
            object
        };
    interfaces.into_iter().map(manifest).collect()
}

/// What to do about each VM on these pools' networks that has no address, and no guest to adopt one from.
async fn stopped(cluster: &Cluster, imported: &Catalog, holders: &Holders) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    let each = |json: &str| {
        let Some(Review { meta: Meta { namespace, name, .. }, new, .. }) = reviewed(&VM, json) else { return };
        let is_bare = |one: &&Interface| {
            one.ip_want != IpWant::Never
                && one.ips.is_empty()
                && imported.ips.iter().any(|pool| pool.gives.names(&one.link))
        };
        let is_stopped = !holders.guests.contains_key(&(namespace.clone(), name.clone()));
        for Interface { slot, .. } in new.interfaces.iter().filter(is_bare).filter(|_| is_stopped) {
            let command = format!("berth renumber -n {namespace} vm/{name} --interface {} --apply", quote(slot));
            notes.push(format!("{namespace}/{name} is stopped, so after the last step run: {command}"));
        }
    };
    cluster.list(&VM.resource.into(), each).await.context("cannot list VMs")?;
    Ok(notes)
}

/// What to do about each namespace that Whereabouts serves, and in which Berth would give no address.
async fn unserved(cluster: &Cluster, holders: &Holders) -> Result<Vec<String>> {
    let config = cluster.get(Resource::WEBHOOKS, "berth").await.context("cannot read Berth's webhooks")?;
    let config: MutatingWebhookConfiguration =
        config.map_or(Ok(Default::default()), |json| serde_json::from_str(&json))?;
    let hook = config.webhooks.into_iter().flatten().find(|hook| hook.name == "pod-create.berth.dev");
    let rules = hook.and_then(|hook| hook.namespace_selector?.match_expressions).unwrap_or_default();
    let (used, mut faults) = (BTreeSet::from_iter(holders.pods.keys().map(|(namespace, _)| namespace)), Vec::new());
    let each = |json: &str| {
        let Ok(Head { metadata: namespace }) = serde_json::from_str(json) else { return };
        let bars = |rule: &&LabelSelectorRequirement| {
            let mut values = rule.values.iter().flatten();
            rule.operator == "NotIn" && values.any(|value| namespace.label(&rule.key) == Some(value))
        };
        if let Some(rule) = rules.iter().find(bars).filter(|_| used.contains(&namespace.name)) {
            let remedy = match rule.key == names::ALLOCATE {
                true => "remove its label berth.dev/allocate",
                false => "take it out of the chart's skipNamespaces, or move its pods",
            };
            faults.push(format!("new pods in the namespace {} would get no address; {remedy}", quote(&namespace.name)));
        }
    };
    cluster.list(&Scope::from(Resource::NAMESPACE).metadata_only(), each).await.context("cannot list namespaces")?;
    Ok(faults)
}

/// The pools of networks that are still on Whereabouts, and a reservation for each live address that a pool gives.
async fn pools_and_reservations(
    cluster: &Cluster,
    served: &BTreeMap<Network, Served>,
    remarks: &mut Remarks,
) -> Result<Vec<Value>> {
    let mut allocations = Vec::new();
    let each = |json: &str| match whereabouts::allocations(json) {
        Ok(more) => allocations.extend(more),
        Err(why) => remarks.faults.push(why),
    };
    let listed = cluster.list(&whereabouts::IP_POOL.into(), each).await.context("cannot list Whereabouts' IPPools")?;
    ensure!(
        listed.is_some() || !served.is_empty(),
        "no network uses Whereabouts, and its CRD is absent; is Whereabouts installed?"
    );
    let mut all = Snapshot::pools(cluster).await?;
    let mut objects = all_pools(served, &pools::catalog(&all, ""));
    let new = Vec::from_iter(objects.iter().map(|object| PoolObject::read(PoolKind::Ip, &object.to_string())));
    all.retain(|stored| new.iter().all(|pool| pool.key != stored.key));
    let catalog = pools::catalog(all.iter().chain(&new), "");
    let broken =
        new.iter().filter_map(|pool| Some(format!("{} is invalid: {}", pool.key, catalog.broken.get(&pool.key)?)));
    remarks.faults.extend(broken);
    let holders = Holders::read(cluster, &allocations).await?;
    remarks.faults.extend(unserved(cluster, &holders).await?);
    objects.extend(reservations(&allocations, &holders, &catalog, remarks));
    let is_imported = |pool: &PoolObject| pool.meta.label(LABEL.0) == Some(LABEL.1);
    let imported = pools::catalog(all.iter().chain(&new).filter(|pool| is_imported(pool)), "");
    remarks.notes.extend(stopped(cluster, &imported, &holders).await?);
    Ok(objects)
}

pub async fn whereabouts(cluster: &Cluster, definitions: bool) -> Result<ExitCode> {
    let (mut served, mut remarks) = (BTreeMap::new(), Remarks::default());
    let each = |json: &str| match Served::read(json) {
        Some((network, Ok(converted))) => {
            remarks.notes.extend(converted.differences.iter().map(|text| format!("{network}: {text}")));
            served.insert(network, converted);
        }
        Some((network, Err(why))) => remarks.faults.push(format!("{network} is left out: {why}")),
        None => {}
    };
    cluster.list(&cni::NETWORK.into(), each).await.context("cannot list networks")?;
    let objects = match definitions {
        true => served.values().map(|converted| converted.definition.clone()).collect(),
        false => pools_and_reservations(cluster, &served, &mut remarks).await?,
    };
    if !definitions && !served.is_empty() {
        output::print(HEADER)?;
    }
    objects.iter().try_for_each(|object| output::print(&format!("---\n{}", output::yaml(object)?)))?;
    remarks.notes.extend(objects.is_empty().then(|| "there is nothing to import".to_owned()));
    remarks.notes.iter().for_each(|text| output::note(&format!("Note: {text}")));
    remarks.faults.iter().for_each(|text| output::note(&format!("berth: {text}")));
    Ok(ExitCode::from(u8::from(!remarks.faults.is_empty())))
}

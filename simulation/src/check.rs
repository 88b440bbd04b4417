//! The promises, checked by logic of their own.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::block::Stored;
use berth_core::{Entry, Workload};

use crate::process::Process;
use crate::server::{Server, State};

fn addresses(workload: &Workload) -> impl Iterator<Item = String> {
    let macs = workload.interfaces.iter().filter_map(|interface| Some(interface.mac.get()?.value.to_string()));
    macs.chain(workload.interfaces.iter().flat_map(|interface| &interface.ips).map(|ip| ip.value.ip.to_string()))
}

fn values(workload: &Workload) -> impl Iterator<Item = String> {
    addresses(workload).chain(workload.placement.zone.iter().map(|zone| zone.name.to_string()))
}

pub fn show_object(workload: &Workload) -> String {
    format!(
        "{} {} {:?}",
        workload.holder,
        workload.holder.uid.as_deref().unwrap_or("-"),
        Vec::from_iter(values(workload))
    )
}

pub fn show_block(Stored { id, version, block }: &Stored) -> String {
    let line = |entry: &Entry| {
        format!(
            "\n{:14}{}",
            "",
            Entry { time: 0, ..entry.clone() }.line(&id.space).replace(" 1970-01-01T00:00:00Z", "")
        )
    };
    format!(
        "{} at {}{}{}",
        id.name(),
        version.0,
        block.closed.map_or("", |_| ", closed"),
        block.entries.iter().map(line).collect::<String>()
    )
}

/// No two live objects share an address, and no zone is past its capacity.
pub fn unique(state: &State) -> Result<(), String> {
    let mut holders = BTreeMap::new();
    for (key, object) in &state.objects {
        if let Some((value, other)) =
            addresses(&object.workload).find_map(|value| Some((value.clone(), holders.insert(value, key)?)))
        {
            return Err(format!("duplicate: {other} and {key} both have {value}"));
        }
    }
    let zones: Vec<_> =
        state.objects.values().filter_map(|object| Some(&object.workload.placement.zone.as_ref()?.name)).collect();
    let crowded = zones
        .iter()
        .find(|zone| Some(zones.iter().filter(|other| other == zone).count() as u32) > state.shape.capacity);
    crowded.map_or(Ok(()), |zone| Err(format!("capacity: the zone {zone} has too many")))
}

/// The ledger is exactly what the live objects carry, and each process's cache is exactly the ledger.
pub fn settled(server: &Server, processes: &[&Arc<Process>]) -> Result<(), String> {
    let state = server.state.lock();
    let workloads = state.objects.values().map(|object| &object.workload);
    let mut carried: Vec<_> =
        workloads.flat_map(|own| values(own).map(|value| (value, own.holder.clone(), true))).collect();
    let entries =
        state.blocks.values().flat_map(|Stored { id, block, .. }| block.entries.iter().map(move |entry| (id, entry)));
    let mut recorded: Vec<_> = entries
        .map(|(id, entry)| (id.space.value(entry.number).to_string(), entry.holder.clone(), entry.is_bound()))
        .collect();
    carried.sort();
    recorded.sort();
    if carried != recorded {
        return Err(format!("leak: the objects carry {carried:?}, and the ledger has {recorded:?}"));
    }
    if let Some(stored) =
        state.blocks.values().find(|stored| stored.block.entries.is_empty() || stored.block.closed.is_some())
    {
        return Err(format!("leak: {} is left", show_block(stored)));
    }
    let stored: Vec<_> = state.blocks.values().map(|stored| (stored.id.name(), stored.version)).collect();
    for process in processes {
        let ledger = process.ledger.lock().clone().ok_or("a process never started")?;
        let cached: Vec<_> = ledger.read(|index| index.blocks().map(|(id, version, _)| (id.name(), version)).collect());
        if cached != stored {
            return Err(format!("stale: {} has {cached:?}, and the ledger is {stored:?}", process.name));
        }
    }
    Ok(())
}

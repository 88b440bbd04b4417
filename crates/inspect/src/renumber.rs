//! `berth renumber`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use berth_api::kinds::kubevirt::{VM, orders::EVERY};
use berth_api::names;
use berth_cluster::{Cluster, Scope};
use berth_core::{Choice, Interface, PoolKind, quote};
use serde_json::json;

use crate::flags::RenumberFlags;
use crate::orders::{self, Answer, VMS};
use crate::output;

fn shown(interface: Option<&Interface>) -> String {
    Vec::from_iter(interface.iter().flat_map(|one| &one.ips).map(|address| address.text.as_str())).join(",")
}

pub async fn renumber(cluster: &Cluster, namespace: Option<&str>, flags: RenumberFlags) -> Result<ExitCode> {
    let RenumberFlags { vm: name, interface, pool, change } = flags;
    let namespace = namespace.unwrap_or(cluster.namespace());
    let json = cluster.get(Scope::within(VMS, namespace), &name).await?;
    let json =
        json.with_context(|| format!("there is no VM {} in the namespace {}", quote(&name), quote(namespace)))?;
    let before = VM.review(&json, None, namespace)?.new;

    let order = json!({interface.as_deref().unwrap_or(EVERY): pool.as_slice()});
    let mut annotations = json!({names::RENUMBER: order.to_string()});
    let widened = match (&before.choices.ip, pool) {
        (Choice::Only(named), Some(pool)) if !before.choices.ip.names(&pool) => {
            Some(format!("{},{pool}", named.join(",")))
        }
        _ => None,
    };
    if let Some(pools) = &widened {
        annotations[PoolKind::Ip.annotation()] = json!(pools);
    }
    let (after, warnings) = match orders::give(cluster, &before, names::RENUMBER, &annotations, !change.apply).await? {
        Answer::Refused(why) => {
            output::note(&format!("berth: {why}"));
            return Ok(ExitCode::FAILURE);
        }
        Answer::Done(after, warnings) => (after, warnings),
    };
    let rows = after.interfaces.iter().filter(|one| !one.is_stated());
    let rows = rows.map(|one| [one.slot.to_string(), shown(before.interface(&one.slot)), shown(Some(one))]);
    output::print(&output::table(["INTERFACE", "FROM", "TO"], rows.filter(|[_, from, to]| from != to)))?;
    let widened = widened
        .map(|pools| format!("{} becomes {}; change your manifest too", PoolKind::Ip.annotation(), quote(&pools)));
    let is_bare = before.interfaces.iter().all(|one| one.ips.is_empty());
    let bare =
        is_bare.then(|| "Berth knows no address of this VM; if its guest has one, run berth adopt first".to_owned());
    warnings.iter().chain(&widened).chain(&bare).for_each(|warning| output::note(&format!("Warning: {warning}")));
    output::print(match change.apply {
        true => "The VM has the new address from its next start. The old one stays held while anything uses it.\n",
        false => "Nothing was changed. Add --apply to do this; Berth may then pick another free address.\n",
    })?;
    Ok(ExitCode::SUCCESS)
}

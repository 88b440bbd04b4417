//! Creates, updates, renumberings, reservations, deletes and creates that are refused later, from many clients at once.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Tally, is_retained};
use crate::fixtures::{annotated, doomed, guest, labelled, mac, name_of, pod, reservation, text, vm, vm_with_mac};
use crate::{Reply, Testbed, api};

const CLIENTS: u64 = 24;
/// About this many objects exist. With what is pending, that keeps the pools near full.
const POPULATION: usize = 40;
/// So many names, so that the same ones are deleted and created again.
const NAMES: usize = 400;
const KEPT_NAMES: usize = 12;
const UNKNOWN: &str = "not counted: failed by a fault";

fn path(object: &Value) -> Result<String> {
    api::path(&format!("{}s", text(&object["kind"])?.to_lowercase()), "default")
}

/// The VMs, pods and reservations.
pub(super) async fn objects(bed: &Testbed) -> Result<Vec<Value>> {
    let lists = ["virtualmachines", "pods", "addressreservations"].map(|kind| bed.api.list(kind, "default"));
    Ok(futures::future::try_join_all(lists).await?.concat())
}

/// One of a few VMs that have reservations, and values from the pools that retain.
fn kept_name(random: &mut Rng) -> String {
    format!("kept-{}", random.usize(..KEPT_NAMES))
}

/// Returns what a success is called, and the reply.
async fn operate(bed: &Testbed, live: &RefCell<Vec<Value>>, random: &mut Rng) -> Result<(&'static str, Reply)> {
    let interfaces = [&["n1"][..], &["n1"], &["default"], &["default", "n1"], &["n1", "n2"]][random.usize(..5)];
    let (name, known) = (format!("vm-{}", random.usize(..NAMES)), live.borrow().len());
    let victim = random.usize(..2 * POPULATION);
    if victim < known {
        let object = live.borrow_mut().swap_remove(victim);
        let url = format!("{}/{}?timeout=5s", path(&object)?, name_of(&object));
        if object["kind"] != "VirtualMachine" || random.u8(..3) > 0 {
            return Ok(("deleted", bed.api.call("DELETE", &url, None).await?));
        }
        live.borrow_mut().push(object);
        if random.u8(..3) == 0 {
            let order = annotated(json!({}), "berth.dev/renumber", r#"{"*": []}"#);
            return Ok(("renumbered", bed.api.call("PATCH", &url, Some(&order)).await?));
        }
        let patch = json!({"spec": {"template": {"spec": guest(interfaces)}}});
        return Ok(("updated", bed.api.call("PATCH", &url, Some(&patch)).await?));
    }
    let object = match random.u8(..40) {
        0 => doomed(vm(&name, interfaces)),
        1 => doomed(pod("job-", "blue")),
        2..5 => vm_with_mac(&name, &mac(random.u16(..200))),
        5..13 => pod("job-", "blue"),
        13..21 => vm("pool-", interfaces),
        21..26 => labelled(vm(&kept_name(random), interfaces), "retain", "yes"),
        26..29 => {
            let (target, mac) = (json!({"kind": "VirtualMachine", "name": kept_name(random)}), mac(random.u16(..200)));
            reservation(
                &kept_name(random),
                json!({"network": "blue", "for": target, "mac": random.bool().then_some(mac)}),
            )
        }
        _ => vm(&name, interfaces),
    };
    let reply = bed.api.post(&object, "?timeout=5s").await?;
    live.borrow_mut().extend((reply.code == 201).then(|| reply.body.clone()));
    Ok((if object["kind"] == "AddressReservation" { "reserved" } else { "created" }, reply))
}

/// Sets `enough` after this many operations, and goes on until the faults are `over`.
pub(super) async fn run(
    bed: &Testbed,
    seed: u64,
    operations: u64,
    enough: &Cell<bool>,
    over: &Cell<bool>,
) -> Result<Tally> {
    let (tally, live, (done, tried)) = (RefCell::new(Tally::new()), RefCell::default(), (Cell::new(0), Cell::new(0)));
    let client = async |nth: u64| {
        let mut random = Rng::with_seed(seed.wrapping_mul(CLIENTS).wrapping_add(nth));
        while !over.get() {
            tried.set(tried.get() + 1);
            ensure!(tried.get() < 10 * operations + 100_000, "too few operations get through: {:?}", tally.borrow());
            let outcome = match operate(bed, &live, &mut random).await {
                Ok((success, Reply { code: ..300, .. })) => success,
                Ok((_, Reply { code: 403, body, .. })) if body.to_string().contains("berth.dev") => "refused by Berth",
                Ok((_, Reply { code: 409 | 422, .. })) => "refused after admission",
                Ok((_, Reply { code: 404, .. })) => "not counted: gone already",
                _ => UNKNOWN,
            };
            *tally.borrow_mut().entry(outcome).or_default() += 1;
            done.set(done.get() + u64::from(!outcome.starts_with("not counted")));
            enough.set(done.get() >= operations);
            // A client that is refused backs off, or refusals would be most of the run.
            let pause = if outcome == UNKNOWN || outcome == "refused by Berth" || enough.get() { 400 } else { 10 };
            tokio::time::sleep(Duration::from_millis(random.u64(..pause))).await;
        }
        Ok(())
    };
    // After a fault, objects exist that no client knows of.
    let refresh = async {
        while !over.get() {
            tokio::time::sleep(Duration::from_secs(2)).await;
            if let Ok(mut all) = objects(bed).await {
                all.retain(|object| !is_retained(object));
                live.replace(all);
            }
        }
        Ok(())
    };
    tokio::try_join!(futures::future::try_join_all((0..CLIENTS).map(client)), refresh)?;
    Ok(tally.take())
}

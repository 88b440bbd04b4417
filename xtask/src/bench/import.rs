//! How long `berth import csv` takes for a large spreadsheet.

use berth_testbed::harness::*;

use super::rig::{Rig, wide_macs};
use super::{Target, figure};

const ROWS: u32 = 10_000;
/// Each takes a new cluster.
const RUNS: usize = 3;

/// Each row has a VM, the next address, and a MAC that is `step` from the last, in a range of `size`.
fn sheet(step: u32, size: u32) -> String {
    let row = |nth: u32| {
        let ([_, a, b, c], ip) = ((nth * step % size).to_be_bytes(), std::net::Ipv4Addr::from_bits(0x0a00_0001 + nth));
        format!("vm-{nth},blue,{ip},00:50:56:{a:02x}:{b:02x}:{c:02x}\n")
    };
    std::iter::once("vm,network,ip,mac\n".to_owned()).chain((0..ROWS).map(row)).collect()
}

/// The seconds until the command has ended and until all is bound, and those of a second run.
async fn import(sheet: &str) -> Result<[f64; 3]> {
    let rig = Rig::berth(&[wide_macs(), ip_pool("blue", "10.0.0.0/16", json!({}))]).await?;
    std::fs::write(rig.bed.directory().join("sheet.csv"), sheet)?;
    let run = async |ending: String| {
        let started = Instant::now();
        let said = rig.bed.berth(&["import", "csv", "sheet.csv", "--apply"]).await?;
        ensure!(said.ends_with(&ending), "it ends in {:?}", said.lines().last());
        Ok(started.elapsed().as_secs_f64())
    };
    let started = Instant::now();
    let first = run(format!("{ROWS} created, 0 changed, 0 unchanged.\n")).await?;
    rig.await_count("berth_confirmations_total", f64::from(2 * ROWS)).await?;
    let bound = started.elapsed().as_secs_f64();
    Ok([first, bound, run(format!("0 created, 0 changed, {ROWS} unchanged.\n")).await?])
}

pub async fn run() -> Result<()> {
    // A vCenter draws the last two octets of its MACs at random.
    for (layout, step, size) in [
        ("side by side", 1, 1 << 24),
        ("scattered over 65,536", 40_503, 1 << 16),
        ("each alone in its Block", 401, 1 << 24),
    ] {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            runs.push(import(&sheet(step, size)).await?);
        }
        let times = |at: usize| Vec::from_iter(runs.iter().map(|run| run[at]));
        figure(&format!("Import of 10,000 reservations, MACs {layout}, s"), &times(0), Target::AtMost(60.0));
        figure("- until all are bound, s", &times(1), Target::None);
        figure("- a second run, s", &times(2), Target::None);
    }
    Ok(())
}

//! The simulation, at length.

use std::time::Instant;

use anyhow::{Result, bail};
use berth_simulation::{Fault, Rule, run_with, search_with};

const BATCH: u64 = 50_000;

#[derive(clap::Args)]
pub struct Flags {
    /// How many seeds to run
    #[arg(long, default_value = "1000000")]
    seeds: u64,
    /// The first of them. With --seeds 1, its history is printed
    #[arg(long, default_value = "0")]
    from: u64,
    /// Take away rule 1, 2, 4 or 5, which should fail
    #[arg(long, value_parser = rule)]
    without: Option<Rule>,
    /// Put in this fault, which should fail
    #[arg(long, conflicts_with = "without", value_parser = Fault::NAMED.map(|(name, _)| name))]
    with: Option<String>,
}

fn rule(text: &str) -> Result<Rule, &'static str> {
    Rule::ALL.into_iter().find(|rule| (*rule as u8).to_string() == text).ok_or("expected 1, 2, 4 or 5")
}

pub fn run(Flags { seeds, from, without, with }: Flags) -> Result<()> {
    let named = Fault::NAMED.into_iter().find(|(name, _)| with.as_deref() == Some(name));
    let fault = named.map(|(_, fault)| fault).or(without.map(Fault::Without));
    let (started, end) = (Instant::now(), from.saturating_add(seeds));
    if seeds == 1 {
        println!("{}", run_with(from, fault));
    }
    for first in (from..end).step_by(BATCH as usize) {
        let last = end.min(first.saturating_add(BATCH));
        match search_with(first..last, fault) {
            Ok(counts) => println!("Seeds {first} to {} passed, at {:.0?}: {counts:?}", last - 1, started.elapsed()),
            Err(run) if seeds == 1 => bail!("seed {} failed", run.seed),
            Err(run) => bail!("a seed failed\n{run}"),
        }
    }
    Ok(())
}

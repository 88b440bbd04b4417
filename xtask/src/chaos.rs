//! `cargo xtask chaos`.

use anyhow::{Context, Result};
use berth_testbed::Testbed;
use berth_testbed::chaos::{self, neighbours};
use clap::{Args, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Churn workloads under faults, and check the history
    Faults,
    /// Time a quiet tenant's creates, alone and beside a noisy tenant
    Tenants,
}

#[derive(Args)]
pub struct Flags {
    /// Default: both
    parts: Vec<Part>,
    /// How many operations must have had a definite outcome under faults
    #[arg(long, default_value = "100000")]
    operations: u64,
    #[arg(long, default_value = "1")]
    seed: u64,
}

pub async fn run(Flags { parts, operations, seed }: Flags) -> Result<()> {
    let wanted = |part| parts.is_empty() || parts.contains(&part);
    if wanted(Part::Faults) {
        let bed = Testbed::start(chaos::setup()).await?;
        println!("Churning until {operations} operations are done, with the seed {seed}.");
        print!("{}", chaos::run(&bed, seed, operations).await.with_context(|| bed.logs())?);
    }
    if wanted(Part::Tenants) {
        let bed = Testbed::start(neighbours::setup()).await?;
        println!("Timing a quiet tenant, alone and beside a noisy one.");
        let report = neighbours::run(&bed).await.with_context(|| bed.logs())?;
        print!("{report}");
        report.check()?;
    }
    Ok(())
}

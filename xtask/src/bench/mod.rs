//! The benchmarks. Unless its row says otherwise, a figure is the median of five runs. Two rigs that are compared take
//! turns.

mod creates;
mod import;
mod pools;
mod population;
mod rig;
mod routes;
mod scale;
mod size;
mod spread;

use anyhow::Result;
use berth_testbed::Testbed;
use clap::ValueEnum;

const RUNS: usize = 5;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// A burst of creates against the floor
    Burst,
    /// One create at a time against the floor
    Single,
    /// The time until bound, and what must cost nothing
    Settling,
    /// A burst of VMs with MACs, an IP and a zone
    Everything,
    /// 50,000 VMs with 100,000 values
    Scale,
    /// The last 1% of a /16
    Crowded,
    /// One pool's status change among 1,000 pools
    Pools,
    /// 5,000 nodes, 150,000 pods and 20,000 running VMs
    Size,
    /// A spreadsheet of 10,000 reservations
    Import,
    /// The skew between domains with several replicas
    Spread,
    /// The route agent with 5,000 nodes
    Routes,
}

enum Target {
    None,
    AtLeast(f64),
    AtMost(f64),
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

fn most(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 1.0)
}

fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
        .get(((values.len() as f64 * share) as usize).min(values.len().saturating_sub(1)))
        .copied()
        .unwrap_or(f64::NAN)
}

/// Prints a row of the table.
fn row(measure: &str, value: f64, target: Target, detail: &str) {
    let outcome = |met| if met { "met" } else { "MISSED" };
    let target = match target {
        Target::None => String::new(),
        Target::AtLeast(least) => format!("{least} or more: {}", outcome(value >= least)),
        Target::AtMost(most) => format!("{most} or less: {}", outcome(value <= most)),
    };
    println!("| {measure} | {value:.2} | {target} | {detail} |");
}

fn spread_of(values: &[f64]) -> String {
    format!("{:.2} to {:.2}", quantile(values.to_vec(), 0.0), quantile(values.to_vec(), 1.0))
}

fn figure(measure: &str, values: &[f64], target: Target) {
    row(measure, median(values.to_vec()), target, &spread_of(values));
}

/// The ratio of the medians of the first of each pair and of the second.
fn ratio<T>(measure: &str, pairs: &[(T, T)], of: impl Fn(&T) -> f64, target: Target) {
    let (measured, base): (Vec<_>, Vec<_>) = pairs.iter().map(|(measured, base)| (of(measured), of(base))).unzip();
    let (a, b) = (median(measured.clone()), median(base.clone()));
    row(measure, a / b, target, &format!("{a:.2} ({}) against {b:.2} ({})", spread_of(&measured), spread_of(&base)));
}

pub async fn run(parts: Vec<Part>) -> Result<()> {
    if !Testbed::has_upstream_crds() {
        eprintln!(
            "WARNING: without BERTH_UPSTREAM_CRDS, VMs have a minimal schema, and cost the API server less than real ones."
        );
    }
    println!("| Measure | Result | Target | Runs |\n|---|---|---|---|");
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        match part {
            Part::Burst => creates::burst().await?,
            Part::Single => creates::single().await?,
            Part::Settling => creates::settling().await?,
            Part::Everything => creates::everything().await?,
            Part::Scale => scale::held().await?,
            Part::Crowded => scale::crowded().await?,
            Part::Pools => pools::run().await?,
            Part::Size => size::run().await?,
            Part::Import => import::run().await?,
            Part::Spread => spread::run().await?,
            Part::Routes => routes::run().await?,
        }
    }
    Ok(())
}

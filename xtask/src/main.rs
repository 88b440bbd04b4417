//! Development commands, run as `cargo xtask`.

mod bench;
mod cargo;
mod chaos;
mod compat;
mod dashboard;
mod demo;
mod generate;
mod image;
mod simulate;
mod test;
mod tools;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use berth_testbed::interop;
use berth_testbed::tools::{CONTROL_PLANE, FOR_TESTS};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run Berth on a throwaway control plane, and show what it does
    Demo {
        /// Stay up afterwards, until Ctrl-C
        #[arg(long)]
        keep: bool,
    },
    /// Fetch what the tests need, and run them all
    Test {
        /// Run only the tests whose names have this in them
        filter: Option<String>,
    },
    /// Run Berth with the real KubeVirt, Multus, Cluster API and NeonVM
    Interop {
        /// Has their programs and manifests, which docs/testing.md lists
        directory: PathBuf,
        /// Run only the scenarios whose names have this in them
        filter: Option<String>,
    },
    /// Run seeds of the simulation, in a release build
    Simulate(simulate::Flags),
    /// Run Berth on a real control plane with a noisy tenant, and under faults
    Chaos(chaos::Flags),
    /// Measure Berth against a webhook that records nothing
    Bench {
        /// Default: all
        parts: Vec<bench::Part>,
    },
    /// Build the container image, without a base image or a container engine
    Image(image::Flags),
    /// Check that programs written against the last release still build
    Compat,
    /// Rewrite the chart's CRDs, the dashboard and the reference pages from the code
    Generate {
        /// Fail if one is stale, and write nothing
        #[arg(long)]
        check: bool,
    },
}

/// Runs a task that starts a control plane. On a signal the task is dropped, which ends its processes, and the result
/// is `interrupted`.
fn run_until_signal(task: impl Future<Output = Result<()>>, interrupted: Result<()>) -> Result<()> {
    CONTROL_PLANE.iter().try_for_each(tools::fetch)?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let mut signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
        let received = signals.iter_mut().flatten().map(|signal| Box::pin(signal.recv()));
        tokio::select! {
            result = task => result,
            _ = futures::future::select_all(received) => interrupted,
        }
    })
}

/// A check that was cut short has not passed.
fn run(task: impl Future<Output = Result<()>>) -> Result<()> {
    run_until_signal(task, Err(anyhow!("interrupted")))
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { keep } => {
            cargo::run(&["build", "--quiet", "--bin", "berth", "--bin", "kubectl-berth"])?;
            run_until_signal(demo::run(keep), Ok(()))
        }
        Task::Interop { directory, filter } => {
            let suite = interop::Suite::new(&directory, &filter.unwrap_or_default())?;
            FOR_TESTS.iter().filter(|package| package.programs.contains(&"bridge")).try_for_each(tools::fetch)?;
            cargo::run(&["build", "--quiet", "--bin", "berth", "--bin", "relay", "--bin", "reach"])?;
            run(suite.run())
        }
        Task::Simulate(_) | Task::Chaos(_) | Task::Bench { .. } if cfg!(debug_assertions) => cargo::again_in_release(),
        Task::Chaos(flags) => run(chaos::run(flags)),
        Task::Bench { parts } => run(bench::run(parts)),
        Task::Simulate(flags) => simulate::run(flags),
        Task::Test { filter } => test::run(filter),
        Task::Compat => compat::run(),
        Task::Image(flags) => image::run(flags),
        Task::Generate { check } => generate::run(check),
    }
}

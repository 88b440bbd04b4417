//! The `berth` binary: flags, wiring and probes.

mod admin;
mod cli;
mod daemons;
mod log;

use std::process::ExitCode;

use anyhow::Result;
use berth_inspect::output;
use clap::FromArgMatches;
pub use cli::command;
use cli::{Cli, Command};
pub use daemons::metrics;

/// The CRDs as one YAML stream.
pub fn crds() -> Result<String> {
    berth_api::crds().iter().map(|crd| Ok(format!("---\n{}", output::yaml(crd)?))).collect()
}

async fn run(Cli { command, cluster }: Cli) -> Result<ExitCode> {
    match command {
        Command::Webhook(flags) => daemons::webhook(flags, &cluster).await?,
        Command::Reconciler(flags) => daemons::reconciler(flags, &cluster).await?,
        Command::Routes(flags) => daemons::routes(flags, &cluster).await?,
        Command::CloudRoutes(flags) => daemons::cloud_routes(flags, &cluster).await?,
        Command::Crds => output::print(&crds()?)?,
        Command::Inspect(command) => return command.run(&cluster).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli::command(), "berth", &mut script);
            output::print_own(&String::from_utf8(script)?)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Exits with 2 if the command could not do its work.
pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    // One thread admits more than any API server stores, and handing work between threads costs more than the work.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))).unwrap_or_else(|error| {
        eprintln!("berth: {}", berth_core::escape(&format!("{error:#}")));
        ExitCode::from(2)
    })
}

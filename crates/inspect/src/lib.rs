//! The operator's commands. They read the cluster themselves, so most work while Berth is down. Those that change
//! anything do so only with `--apply`, and through the webhook.
//!
//! They run where kubectl does, so nothing here may need Linux.

mod adopt;
mod ask;
mod audit;
mod explain;
mod flags;
mod import;
mod input;
mod list;
mod listing;
mod object;
mod orders;
pub mod output;
mod progress;
mod renumber;
mod report;
mod sheet;
mod snapshot;
mod status;
mod version;
mod visible;
mod who;

use std::process::ExitCode;

use anyhow::{Result, bail};
use flags::Source;
pub use flags::{ClusterFlags, Command, at_least};
pub use snapshot::connect;

impl Command {
    pub async fn run(self, flags: &ClusterFlags) -> Result<ExitCode> {
        let (namespace, cluster) = (flags.namespace.as_deref(), connect(flags));
        match (&self, namespace) {
            (Self::Report(_), Some(_)) => bail!("a report shows every namespace; leave out --namespace"),
            (Self::Audit { .. } | Self::Import(Source::Whereabouts { .. }), Some(_)) => {
                output::note("Note: this command is for every namespace.")
            }
            _ => {}
        }
        match self {
            Self::Status(args) => status::status(&cluster.await?, namespace, args).await?,
            Self::List(args) => list::list(&cluster.await?, namespace, args).await?,
            Self::Who { value, all_namespaces, output } => {
                let wanted = who::Wanted::parse(&value)?;
                return who::who(&cluster.await?, (namespace, all_namespaces), wanted, output).await;
            }
            Self::Explain(args) => return explain::explain(flags, args).await,
            Self::Audit { audit, output } => return audit::audit(&cluster.await?, audit.settle, output).await,
            Self::Report(audit) => report::report(&cluster.await?, audit.settle).await?,
            Self::Version { client, output } => version::version(flags, client, output.flags()).await?,
            Self::Adopt(args) => return adopt::adopt(&cluster.await?, namespace, args).await,
            Self::Renumber(args) => return renumber::renumber(&cluster.await?, namespace, args).await,
            Self::Import(Source::Csv(args)) => return import::csv(flags, args).await,
            Self::Import(Source::Kubemacpool) => import::kubemacpool(&cluster.await?, namespace).await?,
            Self::Import(Source::Whereabouts { definitions }) => {
                return import::whereabouts(&cluster.await?, definitions).await;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

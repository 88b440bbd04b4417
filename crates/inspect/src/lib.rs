//! The operator's commands. They read the cluster themselves, so most work while Berth is down. Those that change
//! anything do so only with `--apply`, and through the webhook.
//!
//! They run where kubectl does, so nothing here may need Linux.

mod adopt;
mod audit;
mod entries;
mod flags;
mod import;
mod orders;
pub mod output;
mod renumber;
mod sheet;
mod snapshot;
mod status;

use std::process::ExitCode;

use anyhow::Result;
use flags::Source;
pub use flags::{Command, at_least};

impl Command {
    pub async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Status(flags) => status::status(flags).await?,
            Self::List(flags) => entries::list(flags).await?,
            Self::Who { value, reader } => return entries::who(&value, reader).await,
            Self::Audit { settle, reader } => return audit::audit(settle, reader).await,
            Self::Adopt(flags) => return adopt::adopt(flags).await,
            Self::Renumber(flags) => return renumber::renumber(flags).await,
            Self::Import(Source::Csv(flags)) => return import::csv(flags).await,
            Self::Import(Source::Kubemacpool { namespace, cluster }) => {
                import::kubemacpool(&namespace, cluster).await?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

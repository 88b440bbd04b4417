//! The commands' part of the command line. The comments here are its help, and the source of the flag reference.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Subcommand)]
pub enum Command {
    /// Show each pool, and how full it is
    Status(ReaderFlags),
    /// List the ledger's entries
    List(ListFlags),
    /// Show who holds a MAC or an IP address. Exits with 1 if nobody does
    Who {
        /// In any usual spelling
        value: String,
        #[command(flatten)]
        reader: ReaderFlags,
    },
    /// Compare the ledger with the objects that exist. Exits with 1 if anything is wrong with it, or cannot be read
    Audit {
        /// How long a leak or an unrecorded value must last to count. It should exceed the hold
        #[arg(long, value_name = "TIME", value_parser = at_least::<0>, default_value = "70s")]
        settle: Duration,
        #[command(flatten)]
        reader: ReaderFlags,
    },
    /// Print pools that do what another allocator does
    #[command(subcommand)]
    Import(Source),
}

#[derive(Subcommand)]
pub enum Source {
    /// Print the MacPool that has KubeMacPool's range
    Kubemacpool {
        /// KubeMacPool's namespace
        #[arg(long, short, value_name = "NS", default_value = "kubemacpool-system")]
        namespace: String,
        #[command(flatten)]
        cluster: ClusterFlags,
    },
}

#[derive(Args)]
pub struct ClusterFlags {
    /// The kubeconfig to use in place of the usual one
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Args)]
pub struct ReaderFlags {
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
pub struct ListFlags {
    /// Only the values of pools with this name
    #[arg(long, value_name = "NAME")]
    pub pool: Option<String>,
    /// Only the holders in this namespace
    #[arg(long, short, value_name = "NS")]
    pub namespace: Option<String>,
    /// Only the entries in this state
    #[arg(long, value_name = "STATE", value_parser = ["pending", "bound"])]
    pub state: Option<String>,
    #[command(flatten)]
    pub reader: ReaderFlags,
}

/// Parses a flag that is a time.
pub fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write a time such as 90s or 10m"))?;
    let fits = (Duration::from_secs(SECONDS)..=Duration::from_secs(100 * 365 * 86_400)).contains(&duration);
    if fits { Ok(duration) } else { Err(format!("must be between {SECONDS}s and 100 years")) }
}

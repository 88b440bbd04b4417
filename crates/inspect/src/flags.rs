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
    /// Write the MACs and addresses that running guests use into their VMs. Exits with 1 if any is in conflict
    Adopt(AdoptFlags),
    /// Give a VM new addresses from its next start. Exits with 1 if it cannot have any
    Renumber(RenumberFlags),
    /// Take over from a spreadsheet or from another allocator
    #[command(subcommand)]
    Import(Source),
}

#[derive(Subcommand)]
pub enum Source {
    /// Make an AddressReservation of each row of a spreadsheet. Exits with 1 if any row is bad
    Csv(CsvFlags),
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

#[derive(Args)]
pub struct ChangeFlags {
    /// Make the changes. Without it, they are only listed
    #[arg(long)]
    pub apply: bool,
    /// The namespace to work in. Default: the kubeconfig's
    #[arg(long, short, value_name = "NS")]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
pub struct AdoptFlags {
    /// Only this VM, as vm/NAME
    #[arg(value_parser = vm_name, conflicts_with = "all_namespaces")]
    pub vm: Option<String>,
    /// The VMs of every namespace
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub change: ChangeFlags,
}

#[derive(Args)]
pub struct RenumberFlags {
    /// As vm/NAME
    #[arg(value_parser = vm_name)]
    pub vm: String,
    /// Only this interface. Default: each that has an address
    #[arg(long, value_name = "NAME")]
    pub interface: Option<String>,
    /// The IpPool to take the address from. Default: the one that a new VM would get it from
    #[arg(long, value_name = "NAME")]
    pub pool: Option<String>,
    #[command(flatten)]
    pub change: ChangeFlags,
}

#[derive(Args)]
pub struct CsvFlags {
    /// The file, or - for standard input
    pub file: PathBuf,
    /// The network of rows that name no known one, or as CELL=NAME what one cell means. May be repeated
    #[arg(long, value_name = "NAME")]
    pub network: Vec<String>,
    /// Leave out addresses that no IpPool has, in place of refusing their rows
    #[arg(long)]
    pub skip_unpooled: bool,
    #[command(flatten)]
    pub change: ChangeFlags,
}

fn vm_name(text: &str) -> Result<String, &'static str> {
    let (kind, name) = text.split_once('/').unwrap_or(("vm", text));
    let kind = kind.to_lowercase();
    let is_vm = ["vm", "virtualmachine"].contains(&kind.trim_end_matches(".kubevirt.io").trim_end_matches('s'));
    (is_vm && berth_core::is_dns_subdomain(name)).then(|| name.to_owned()).ok_or("expected a VM, such as vm/web")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ListFormat {
    Table,
    Json,
    Csv,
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
    /// Only the MACs and addresses that no pool could give now
    #[arg(long)]
    pub outside: bool,
    /// The form of the output. csv is a sheet that berth import csv reads
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: ListFormat,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

/// Parses a flag that is a time.
pub fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write a time such as 90s or 10m"))?;
    let fits = (Duration::from_secs(SECONDS)..=Duration::from_secs(100 * 365 * 86_400)).contains(&duration);
    if fits { Ok(duration) } else { Err(format!("must be between {SECONDS}s and 100 years")) }
}

//! The commands' part of the command line. The comments here are its help, and the source of the flag reference.

use std::path::PathBuf;
use std::time::Duration;

use berth_api::kinds::kubevirt::VM;
use clap::{Args, Subcommand, ValueEnum};

use crate::object::Object;

#[derive(Subcommand)]
pub enum Command {
    /// Show each pool, and how full it is. With --namespace, also how much of its quota that uses
    Status(StatusFlags),
    /// List the ledger's entries. Without --namespace, those of every namespace
    List(ListFlags),
    /// Show who holds a MAC or an IP address, or what an object holds. Exits with 1 if there is no entry
    Who {
        /// A value in any usual spelling, or an object such as vm/NAME
        #[arg(required = true, num_args = 1..=2)]
        value: Vec<String>,
        /// Look for the object in every namespace
        #[arg(long, short = 'A')]
        all_namespaces: bool,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Say what an object has or a manifest would get, from which pool, and why not. Exits with 1 if it would be refused
    Explain(ExplainFlags),
    /// Compare the ledger with the objects that exist. Exits with 1 if anything is wrong with it, or cannot be read
    Audit {
        #[command(flatten)]
        audit: AuditFlags,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Print one HTML page with the pools, a map of each subnet, the zones, the audit's findings and the holders
    Report(AuditFlags),
    /// Print the version of this command, and of the chart in the cluster
    Version {
        /// Do not ask the cluster
        #[arg(long)]
        client: bool,
        #[command(flatten)]
        output: TextFlags,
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
    /// Print the MacPool that has KubeMacPool's range. Its --namespace is that of KubeMacPool's webhook by default
    Kubemacpool,
    /// Print IpPools for Whereabouts' ranges, and reservations for its live addresses. Exits with 1 if any is left out
    Whereabouts {
        /// Print the networks' definitions, with static IPAM in place of Whereabouts
        #[arg(long)]
        definitions: bool,
    },
}

#[derive(Args)]
pub struct ClusterFlags {
    /// The kubeconfig to use in place of the usual one
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace to work in. Default: the kubeconfig's, or the pod's
    #[arg(long, short, global = true, value_name = "NS")]
    pub namespace: Option<String>,
}

#[derive(Args)]
pub struct ChangeFlags {
    /// Make the changes. Without it, they are only listed
    #[arg(long)]
    pub apply: bool,
}

#[derive(Args)]
pub struct AdoptFlags {
    /// Only this VM, as vm/NAME
    #[arg(value_parser = vm_name, conflicts_with = "all_namespaces")]
    pub vm: Option<String>,
    /// The VMs of every namespace
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    /// Only the VMs with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    pub selector: Option<String>,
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
    let vm = Object::parse(&[text]).ok().filter(|object| object.adapter.resource == VM.resource);
    vm.map(|object| object.name.into()).ok_or("expected a VM, such as vm/web")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Csv,
}

#[derive(Args, Clone, Copy)]
pub struct OutputFlags {
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: Format,
    /// Print only the rows of a table or a sheet
    #[arg(long)]
    pub no_headers: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TextFormat {
    #[value(alias = "table", alias = "wide")]
    Text,
    Json,
    Yaml,
}

#[derive(Args, Clone, Copy)]
pub struct TextFlags {
    /// The form of the output
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: TextFormat,
}

impl TextFlags {
    pub fn flags(self) -> OutputFlags {
        let output = match self.output {
            TextFormat::Text => Format::Table,
            TextFormat::Json => Format::Json,
            TextFormat::Yaml => Format::Yaml,
        };
        OutputFlags { output, no_headers: false }
    }
}

#[derive(Args)]
pub struct SelectionFlags {
    /// Only the pools, or the holders, with these labels
    #[arg(long, short = 'l', value_name = "SELECTOR")]
    pub selector: Option<String>,
    /// Go on to print each row that changes
    #[arg(long, short)]
    pub watch: bool,
}

#[derive(Args)]
pub struct StatusFlags {
    /// Only this pool, as NAME or KIND/NAME, with its conditions and who uses it
    #[arg(num_args = 1..=2)]
    pub pool: Vec<String>,
    /// Every namespace, whatever --namespace says
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub selection: SelectionFlags,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Args)]
pub struct ListFlags {
    /// Only the values of pools with this name
    #[arg(long, value_name = "NAME")]
    pub pool: Option<String>,
    /// Only the entries in this state
    #[arg(long, value_name = "STATE", value_parser = ["pending", "bound"])]
    pub state: Option<String>,
    /// Only the MACs and addresses that no pool could give now
    #[arg(long)]
    pub outside: bool,
    /// Every namespace, whatever --namespace says
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub selection: SelectionFlags,
    #[command(flatten)]
    pub output: OutputFlags,
}

#[derive(Args)]
pub struct ExplainFlags {
    /// Such as vm/NAME, pod/NAME or machine/NAME
    #[arg(num_args = 1..=2, required_unless_present = "filename", conflicts_with = "filename")]
    pub object: Vec<String>,
    /// A file or a directory of manifests, or - for standard input. May be repeated
    #[arg(long, short, value_name = "FILE")]
    pub filename: Vec<PathBuf>,
    #[command(flatten)]
    pub output: TextFlags,
}

#[derive(Args)]
pub struct AuditFlags {
    /// How long a leak or an unrecorded value must last to count. It should exceed the hold
    #[arg(long, value_name = "TIME", value_parser = at_least::<0>, default_value = "70s")]
    pub settle: Duration,
}

/// Parses a flag that is a time.
pub fn at_least<const SECONDS: u64>(text: &str) -> Result<Duration, String> {
    let duration =
        humantime::parse_duration(text).map_err(|error| format!("{error}; write a time such as 90s or 10m"))?;
    let fits = (Duration::from_secs(SECONDS)..=Duration::from_secs(100 * 365 * 86_400)).contains(&duration);
    if fits { Ok(duration) } else { Err(format!("must be between {SECONDS}s and 100 years")) }
}

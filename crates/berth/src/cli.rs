//! The command line. The comments here are its help, and the source of the flag reference.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use berth_api::kinds::kubemacpool::Mode;
use berth_core::IpRange;
use berth_inspect::{ClusterFlags, at_least};
use berth_routes::IpNet;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};

/// Unique, stable MAC addresses, IP addresses and failure domains for Kubernetes workloads
#[derive(Parser)]
#[command(
    name = "berth",
    version,
    args_override_self = true,
    after_help = "The cluster comes from KUBECONFIG, ~/.kube/config or the pod's service account."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten, next_help_heading = "Cluster")]
    pub cluster: ClusterFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve the admission webhook
    Webhook(WebhookFlags),
    /// Confirm, adopt, release and roll back entries
    Reconciler(ReconcilerFlags),
    /// Keep a route to each other node's pod CIDRs
    Routes(RoutesFlags),
    /// Keep a route to each node's pod CIDRs in a cloud's route tables
    CloudRoutes(CloudRoutesFlags),
    /// Print the CustomResourceDefinitions
    Crds,
    #[command(flatten)]
    Inspect(berth_inspect::Command),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Json,
    Text,
}

#[derive(Args)]
pub struct DaemonFlags {
    /// Where to serve /healthz, /readyz and /metrics, in plain HTTP
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:9464")]
    pub admin_listen: SocketAddr,
    /// The form of the log
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    pub log_format: LogFormat,
    /// error, warn, info or debug, or a filter such as info,berth_ledger=debug
    #[arg(long, value_name = "FILTER", default_value = "info")]
    pub log_level: String,
}

#[derive(Args)]
pub struct InstallFlags {
    /// The namespace of Berth's Lease and Secret. Default: the pod's, or the kubeconfig's
    #[arg(long, value_name = "NS")]
    pub namespace: Option<String>,
    /// The name of Berth's mutating and validating webhook configurations
    #[arg(long, value_name = "NAME", default_value = "berth")]
    pub webhook_config: String,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum MinVersion {
    #[value(name = "1.2")]
    V1_2,
    #[value(name = "1.3")]
    V1_3,
}

#[derive(Args)]
pub struct WebhookFlags {
    /// Where to serve /mutate, /validate and the other reviews, in HTTPS
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:9443")]
    pub listen: SocketAddr,
    /// The certificate chain, in PEM. Without it, Berth manages its own CA and the caBundle
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Add the certificate's CA, in PEM, to the caBundle before becoming ready. The CAs that are there stay
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_add_ca: Option<PathBuf>,
    /// The oldest TLS version to accept
    #[arg(long, value_name = "VERSION", default_value = "1.2")]
    pub tls_min_version: MinVersion,
    /// Serve only clients with a certificate from a CA in this file
    #[arg(long, value_name = "FILE")]
    pub client_ca: Option<PathBuf>,
    /// How long a self-managed CA lasts. It is replaced after two thirds of that
    #[arg(long, value_name = "TIME", value_parser = at_least::<15>, default_value = "365d")]
    pub ca_validity: Duration,
    /// How many admissions may wait for the ledger, four fifths of them for one namespace. More are refused at once, with 429
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..), default_value = "256")]
    pub max_waiting: u16,
    /// How long to go on serving after SIGTERM
    #[arg(long, value_name = "TIME", value_parser = at_least::<0>, default_value = "5s")]
    pub drain: Duration,
    /// The users that KubeVirt's controller acts as, separated by commas
    #[arg(
        long,
        value_name = "USER",
        value_delimiter = ',',
        default_value = "system:serviceaccount:kubevirt:kubevirt-controller"
    )]
    pub kubevirt_user: Vec<String>,
    /// Whether VMs get MACs in a namespace without KubeMacPool's label: opt-out means that they do, opt-in that they do not
    #[arg(long, value_name = "MODE", default_value = "opt-out")]
    pub kubemacpool_vms: Mode,
    /// The same for pods
    #[arg(long, value_name = "MODE", default_value = "opt-in")]
    pub kubemacpool_pods: Mode,
    #[command(flatten)]
    pub install: InstallFlags,
    #[command(flatten)]
    pub daemon: DaemonFlags,
}

#[derive(Args)]
pub struct ReconcilerFlags {
    /// How long a value is kept for an object that has not been seen. Under 40s is for tests only
    #[arg(long, value_name = "TIME", value_parser = at_least::<1>, default_value = "60s")]
    pub hold: Duration,
    /// The time between full passes over all objects
    #[arg(long, value_name = "TIME", value_parser = at_least::<1>, default_value = "10m")]
    pub resync: Duration,
    /// Also export duplicate MACs as KubeMacPool's kmp_mac_collisions
    #[arg(long)]
    pub kubemacpool_metrics: bool,
    /// A ConfigMap whose pools.json declares pools to apply, by kind and name
    #[arg(long, value_name = "NAME")]
    pub pools_config_map: Option<String>,
    /// Virtual addresses that are never reported as a VM's own: CIDRs, ranges or addresses, separated by commas
    #[arg(long, value_name = "RANGE", value_delimiter = ',')]
    pub vip: Vec<IpRange>,
    /// The kinds of workload that get a Placed Event beside their annotation, separated by commas
    #[arg(long, value_name = "KIND", value_delimiter = ',', default_value = "Machine")]
    #[arg(value_parser = ["Machine", "VirtualMachine", "Pod", "none"])]
    pub placed_events: Vec<String>,
    /// The namespaces in which the Secrets of CloudStackFailureDomains may be read, separated by commas
    #[arg(long, value_name = "NS", value_delimiter = ',')]
    pub cloudstack_secret_namespace: Vec<String>,
    /// The time between counts of CloudStack's free addresses. A count is used for five times as long
    #[arg(long, value_name = "TIME", value_parser = at_least::<1>, default_value = "30s")]
    pub cloudstack_interval: Duration,
    /// CAs to trust for CloudStack beside the public ones, in PEM
    #[arg(long, value_name = "FILE")]
    pub cloudstack_ca: Option<PathBuf>,
    #[command(flatten)]
    pub install: InstallFlags,
    #[command(flatten)]
    pub daemon: DaemonFlags,
}

#[derive(Args)]
pub struct RoutesFlags {
    /// The name of the node that this runs on
    #[arg(long, value_name = "NAME")]
    pub node: String,
    /// The ranges that pod CIDRs lie in, separated by commas. No route outside them is touched
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = cidr, required = true)]
    pub cluster_cidr: Vec<IpNet>,
    /// Keep the node's NetworkUnavailable condition
    #[arg(long)]
    pub node_condition: bool,
    /// The time between passes when nothing changes
    #[arg(long, value_name = "TIME", value_parser = at_least::<1>, default_value = "1m")]
    pub resync: Duration,
    /// Print what would be done, and exit
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub daemon: DaemonFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Provider {
    Aws,
}

#[derive(Args)]
pub struct CloudRoutesFlags {
    /// The cloud. The region, the credentials and the endpoint come from where its own tools take them
    #[arg(long, value_name = "CLOUD", ignore_case = true)]
    pub provider: Provider,
    /// The routes go into each table that has the tag kubernetes.io/cluster/NAME
    #[arg(long, value_name = "NAME", value_parser = cluster_name)]
    pub cluster_name: String,
    /// The ranges that pod CIDRs lie in, separated by commas. No route outside them is touched
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = narrow_cidr, required = true)]
    pub cluster_cidr: Vec<IpNet>,
    /// The time between lists of the tables when nothing changes
    #[arg(long, value_name = "TIME", value_parser = at_least::<1>, default_value = "5m")]
    pub resync: Duration,
    /// Print what would be done, and exit
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub daemon: DaemonFlags,
}

/// A tag's key has at most 128 characters, and 22 come before the name.
fn cluster_name(text: &str) -> Result<String, &'static str> {
    let name = Some(text.trim()).filter(|name| (1..=106).contains(&name.chars().count()));
    name.map(String::from).ok_or("expected a name of 1 to 106 characters")
}

/// A cloud's routes have no mark, so with everything inside, a default route through an instance would be removed.
fn narrow_cidr(text: &str) -> Result<IpNet, &'static str> {
    Some(cidr(text)?)
        .filter(|cidr| cidr.prefix_len() > 0)
        .ok_or("this covers the default route; name only pods' ranges")
}

fn cidr(text: &str) -> Result<IpNet, &'static str> {
    text.trim().parse().map(|cidr: IpNet| cidr.trunc()).map_err(|_| "expected a CIDR such as 10.244.0.0/16")
}

/// Also takes an IPv4 address in brackets, so that `[$(POD_IP)]:9443` works for either family.
fn address(text: &str) -> Result<SocketAddr, String> {
    let parsed = text.parse().or_else(|_| text.replace(['[', ']'], "").parse());
    parsed.map_err(|_| "expected an address and a port, such as 127.0.0.1:9443 or [::]:9443".to_owned())
}

fn with_variables(command: clap::Command) -> clap::Command {
    let variable = |long: &str| format!("BERTH_{}", long.to_uppercase().replace('-', "_"));
    let flags = command.mut_args(|arg| match arg.get_long().map(variable) {
        Some(name) => arg.env(name),
        None => arg,
    });
    flags.mut_subcommands(with_variables)
}

/// The command line, with a `BERTH_*` variable for every flag.
pub fn command() -> clap::Command {
    with_variables(Cli::command())
}

//! Starts the long-running commands.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use berth_api::kinds::ADAPTERS;
use berth_api::kinds::kubemacpool::KubeMacPool;
use berth_clouds::Trust;
use berth_cluster::{Cluster, Described, Metrics};
use berth_inspect::{ClusterFlags, connect, output};
use berth_reconciler::{CloudStackOptions, Reconciler};
use berth_routes::{CloudOptions, CloudRoutes};
use berth_webhook::{Certificate, TlsOptions, TlsVersion, Webhook};
use tracing_subscriber::EnvFilter;

use crate::cli::{
    CloudRoutesFlags, DaemonFlags, InstallFlags, LogFormat, MinVersion, Provider, ReconcilerFlags, RoutesFlags,
    WebhookFlags,
};
use crate::{admin, log};

/// The API server works on a write for up to 34 s.
const SAFE_HOLD: Duration = Duration::from_secs(40);

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}

/// Sets up logging and connects. The future ends when the process is told to stop.
async fn start(flags: &DaemonFlags, cluster: &ClusterFlags) -> Result<(Cluster, impl Future<Output = ()> + use<>)> {
    let filter = EnvFilter::try_new(&flags.log_level).context("--log-level")?;
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(|| log::Log).with_ansi(false);
    match flags.log_format {
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
        LogFormat::Text => logs.init(),
    }
    let stop = stop_signal()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    Ok((connect(cluster).await?, stop))
}

fn namespace(flags: &InstallFlags, cluster: &Cluster) -> String {
    flags.namespace.clone().unwrap_or_else(|| cluster.namespace().to_owned())
}

pub async fn webhook(flags: WebhookFlags, target: &ClusterFlags) -> Result<()> {
    let (cluster, stop) = start(&flags.daemon, target).await?;
    let certificate = match (flags.tls_cert.zip(flags.tls_key), flags.tls_add_ca) {
        (Some((cert, key)), None) => Certificate::Files { cert, key },
        (Some((cert, key)), Some(ca)) => Certificate::Introduced { cert, key, ca },
        (None, _) => {
            Certificate::Managed { namespace: namespace(&flags.install, &cluster), validity: flags.ca_validity }
        }
    };
    let min_version = match flags.tls_min_version {
        MinVersion::V1_2 => TlsVersion::V1_2,
        MinVersion::V1_3 => TlsVersion::V1_3,
    };
    let options = berth_webhook::Options {
        webhook_config: flags.install.webhook_config,
        kubevirt_users: flags.kubevirt_user,
        kubemacpool: KubeMacPool { vms: flags.kubemacpool_vms, pods: flags.kubemacpool_pods },
        max_waiting: flags.max_waiting.into(),
        drain: flags.drain,
        tls: TlsOptions { certificate, min_version, client_ca: flags.client_ca },
    };
    let metrics = Metrics::default();
    let webhook = Webhook::new(options, cluster, fastrand::u64(..), &metrics)?;
    let probed = webhook.clone();
    admin::serve(flags.daemon.admin_listen, metrics, move || probed.readiness()).await?;
    Ok(webhook.serve(flags.listen, stop).await?)
}

pub async fn reconciler(flags: ReconcilerFlags, target: &ClusterFlags) -> Result<()> {
    let (cluster, stop) = start(&flags.daemon, target).await?;
    if flags.hold < SAFE_HOLD {
        tracing::warn!(hold = ?flags.hold, "a hold under 40 s is for tests only: a slow create can outlast it, and its value be given twice");
    }
    let options = berth_reconciler::Options {
        namespace: namespace(&flags.install, &cluster),
        webhook_config: flags.install.webhook_config,
        hold: flags.hold,
        resync: flags.resync,
        kubemacpool_metrics: flags.kubemacpool_metrics,
        pools_config_map: flags.pools_config_map,
        vips: flags.vip,
    };
    let cloudstack = CloudStackOptions {
        secret_namespaces: flags.cloudstack_secret_namespace,
        interval: flags.cloudstack_interval,
        trust: flags
            .cloudstack_ca
            .as_deref()
            .map_or(Ok(Trust::default()), Trust::with_file)
            .context("--cloudstack-ca")?,
    };
    let metrics = Metrics::default();
    let placed_events = Vec::from_iter(
        ADAPTERS
            .iter()
            .map(|adapter| adapter.holder.clone())
            .filter(|kind| flags.placed_events.iter().any(|name| name == kind.as_str())),
    );
    let reconciler =
        Arc::new(Reconciler::new(options, &metrics).with_cloudstack(cloudstack).with_placed_events(placed_events));
    let probed = reconciler.clone();
    admin::serve(flags.daemon.admin_listen, metrics, move || probed.readiness()).await?;
    reconciler.run(&cluster, stop).await;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub async fn routes(_: RoutesFlags, _: &ClusterFlags) -> Result<()> {
    bail!("this command changes the routes of the node that it runs on, which takes Linux")
}

#[cfg(target_os = "linux")]
pub async fn routes(flags: RoutesFlags, target: &ClusterFlags) -> Result<()> {
    use berth_routes::{Agent, Kernel};
    let RoutesFlags { node, cluster_cidr: cluster_cidrs, node_condition, resync, dry_run, daemon } = flags;
    let options = berth_routes::Options { node, cluster_cidrs, node_condition, resync };
    let (kernel, netlink) = Kernel::open().context("cannot open a netlink socket")?;
    let work = async {
        if dry_run {
            let plan = berth_routes::dry_run(&options, &connect(target).await?, &kernel).await?;
            return output::print(&plan.to_string());
        }
        let ((cluster, stop), metrics) = (start(&daemon, target).await?, Metrics::default());
        let agent = Arc::new(Agent::new(options, &metrics));
        let probed = agent.clone();
        admin::serve(daemon.admin_listen, metrics, move || probed.readiness()).await?;
        tokio::select! {
            () = stop => Ok(()),
            never = agent.run(&cluster, &kernel) => match never {},
        }
    };
    tokio::select! {
        result = work => result,
        () = netlink => bail!("the netlink socket has failed"),
    }
}

pub async fn cloud_routes(flags: CloudRoutesFlags, target: &ClusterFlags) -> Result<()> {
    let CloudRoutesFlags { provider: Provider::Aws, cluster_name, cluster_cidr, resync, dry_run, daemon } = flags;
    let (cluster, stop) = match dry_run {
        true => (connect(target).await?, None),
        false => start(&daemon, target).await.map(|(cluster, stop)| (cluster, Some(stop)))?,
    };
    let namespace = target.namespace.clone().unwrap_or_else(|| cluster.namespace().to_owned());
    let (options, metrics) =
        (CloudOptions { cluster_name, cluster_cidrs: cluster_cidr, namespace, resync }, Metrics::default());
    let routes = Arc::new(CloudRoutes::new(options, &metrics).await?);
    let Some(stop) = stop else { return output::print(&routes.dry_run(&cluster).await?) };
    let probed = routes.clone();
    admin::serve(daemon.admin_listen, metrics, move || probed.readiness()).await?;
    routes.run(&cluster, stop).await;
    Ok(())
}

/// Every metric, by the part of Berth that exports it.
pub fn metrics() -> Vec<(&'static str, Vec<Described>)> {
    let parts: [(_, fn(&Metrics)); 5] = [
        ("Webhook", berth_webhook::describe_metrics),
        ("Reconciler", berth_reconciler::describe_metrics),
        ("Webhook and reconciler", |metrics| drop(berth_ledger::LedgerMetrics::new(metrics))),
        ("Route agent and cloud routes", berth_routes::describe_metrics),
        ("Cloud routes", berth_routes::describe_cloud_metrics),
    ];
    let describe = |(part, register): (_, fn(&Metrics))| {
        let metrics = Metrics::default();
        register(&metrics);
        (part, metrics.described())
    };
    parts.into_iter().map(describe).collect()
}

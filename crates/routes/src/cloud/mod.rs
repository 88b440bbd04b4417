//! Routes in AWS' route tables, which one leader keeps for all nodes.
//!
//! `plan` decides, `ec2` makes the calls, and `leader` runs both.

mod ec2;
mod leader;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use berth_clouds::ec2::Client;
use berth_cluster::{Cluster, Lease, Metrics};
pub use ec2::CloudError;
use ipnet::IpNet;
use parking_lot::Mutex;

use self::plan::{Change, Member, View};
use crate::metrics::{CloudMetrics, RouteMetrics};

#[derive(Clone, Debug)]
pub struct CloudOptions {
    /// The tables are those with the tag `kubernetes.io/cluster/NAME`.
    pub cluster_name: String,
    pub cluster_cidrs: Vec<IpNet>,
    /// Where the Lease is.
    pub namespace: String,
    /// The time between lists of the tables when nothing changes.
    pub resync: Duration,
}

pub struct CloudRoutes {
    options: CloudOptions,
    client: Client,
    lease: Arc<Lease>,
    metrics: RouteMetrics,
    cloud_metrics: CloudMetrics,
    /// Why the leader's last list failed.
    failure: Mutex<Option<String>>,
}

impl CloudRoutes {
    pub async fn new(options: CloudOptions, metrics: &Metrics) -> Result<Self, CloudError> {
        let cloud_metrics = CloudMetrics::new(metrics);
        let calls = cloud_metrics.calls.clone();
        let count = move |action, outcome| calls.with_label_values(&[action, outcome]).inc();
        Ok(Self {
            client: Client::from_environment().await?.observed(count),
            lease: Arc::new(Lease::new(&options.namespace, "berth-cloud-routes")),
            options,
            metrics: RouteMetrics::new(metrics),
            cloud_metrics,
            failure: Mutex::default(),
        })
    }

    /// A replica is ready while it could lead, and a leader while it can list the tables.
    pub fn readiness(&self) -> Result<(), String> {
        self.lease.readiness().and_then(|()| self.failure.lock().clone().map_or(Ok(()), Err))
    }

    /// What a leader would start with, as lines to print.
    pub async fn dry_run(&self, cluster: &Cluster) -> Result<String, CloudError> {
        let members = crate::list_nodes(cluster, Member::read).await?;
        let mut view = View { tables: ec2::tables(&self.client, &self.options.cluster_name).await?, ..View::default() };
        view.add_instances(self.client.instances(&ec2::instance_ids(&members)).await?);
        let plan = plan::plan(&members, &self.options.cluster_cidrs, &view);
        let changes = plan.changes.iter().map(|change| match change {
            (Change::Find(id), Some(member)) => format!("the instance {id} of {} is not running", member.peer.name),
            (change, _) => change.to_string(),
        });
        Ok(crate::report::preview(changes.chain(plan.problems.iter().map(plan::explain)), plan.present, plan.wanted))
    }

    /// Leads whenever it has the Lease. On `stop` it hands the Lease on, and leaves the routes as they are.
    pub async fn run(&self, cluster: &Cluster, stop: impl Future<Output = ()>) {
        let stand_down = || {
            self.failure.lock().take();
            self.cloud_metrics.active.set(0.0);
            self.metrics.stand_down();
        };
        let lead = async || {
            tracing::info!(region = self.client.region(), "leading");
            leader::Leader::new(self).run(cluster).await
        };
        self.lease.lead(cluster, stop, lead, stand_down).await;
    }
}

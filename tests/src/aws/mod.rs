//! A cluster on AWS: a VPC in moto, with route tables and instances, and Nodes that name those.

mod front;
mod moto;

use std::sync::Arc;

pub use front::{Faults, serve_on_loopback};
pub use moto::{Moto, REGION, elements};
use parking_lot::Mutex;

use crate::harness::*;

pub struct Aws {
    pub moto: Arc<Moto>,
    /// The cluster's, which no other test has.
    pub name: String,
    pub vpc: String,
    pub subnet: String,
    pub url: String,
    pub faults: Arc<Mutex<Faults>>,
}

impl Aws {
    /// In the shared moto.
    pub async fn start() -> Result<Self> {
        Self::within(Moto::shared().await?).await
    }

    pub async fn within(moto: Arc<Moto>) -> Result<Self> {
        let vpc = moto.make("CreateVpc&CidrBlock=172.31.0.0/16", "vpcId").await?;
        let subnet = moto.make(&format!("CreateSubnet&VpcId={vpc}&CidrBlock=172.31.0.0/20"), "subnetId").await?;
        let faults = Arc::<Mutex<Faults>>::default();
        let url = front::serve(moto.clone(), faults.clone()).await?;
        Ok(Self { moto, name: format!("of-{vpc}"), vpc, subnet, url, faults })
    }

    /// The variables that lead to this cloud, with these changes. Nothing is left to a default that could lead elsewhere.
    pub fn variables(&self, changes: Value) -> Vec<(String, String)> {
        let usual = json!({
            "AWS_ENDPOINT_URL": self.url, "AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test",
        });
        let all = merge(usual, changes);
        let set = all.as_object().into_iter().flatten().filter_map(|(name, value)| Some((name, value.as_str()?)));
        set.map(|(name, value)| (name.clone(), value.to_owned())).collect()
    }

    /// Chart values for this cloud, with these changes to the variables.
    pub fn values(&self, changes: Value) -> Value {
        let env =
            Value::from_iter(self.variables(changes).iter().map(|(name, value)| json!({"name": name, "value": value})));
        let cidrs = ["10.0.0.0/16", "fd00::/48"];
        json!({"cloudRoutes": {"enabled": true, "clusterName": self.name, "clusterCIDRs": cidrs, "env": env}})
    }

    /// A table that is tagged for the cluster of this name.
    pub async fn add_table(&self, cluster: &str) -> Result<String> {
        let table = self.moto.make(&format!("CreateRouteTable&VpcId={}", self.vpc), "routeTableId").await?;
        let tag = format!("Tag.1.Key=kubernetes.io/cluster/{cluster}&Tag.1.Value=owned");
        self.moto.call("ec2", &format!("CreateTags&ResourceId.1={table}&{tag}")).await.map(|_| table)
    }

    pub async fn add_instance(&self) -> Result<String> {
        let action = format!("RunInstances&ImageId=ami-1&MinCount=1&MaxCount=1&SubnetId={}", self.subnet);
        self.moto.make(&action, "instanceId").await
    }

    /// `target` is a parameter, such as `InstanceId=i-1`.
    pub async fn add_route(&self, table: &str, cidr: &str, target: &str) -> Result<()> {
        let field = if cidr.contains(':') { "DestinationIpv6CidrBlock" } else { "DestinationCidrBlock" };
        self.moto.call("ec2", &format!("CreateRoute&RouteTableId={table}&{field}={cidr}&{target}")).await.map(drop)
    }

    /// Each but the VPC's own, as `DESTINATION TARGET`.
    pub async fn routes(&self, table: &str) -> Result<Vec<String>> {
        let routes = self.moto.make(&format!("DescribeRouteTables&RouteTableId.1={table}"), "routeSet").await?;
        let names =
            ["destinationCidrBlock", "destinationIpv6CidrBlock", "instanceId", "networkInterfaceId", "gatewayId"];
        let show = |route| Vec::from_iter(names.iter().flat_map(|name| elements(route, name))).join(" ");
        Ok(sorted(elements(&routes, "item").into_iter().map(show).filter(|route| !route.ends_with("local"))))
    }

    pub async fn await_routes(&self, table: &str, expected: &[String]) -> Result<()> {
        let reached = async || {
            let routes = self.routes(table).await?;
            ensure!(routes == sorted(expected.to_vec()), "they are {routes:?}");
            Ok(())
        };
        eventually(&format!("the routes are {expected:?}"), reached).await
    }

    pub fn fail(&self, words: &[&str], code: &'static str) {
        self.faults.lock().errors.push((words.iter().map(|word| word.to_string()).collect(), code));
    }

    pub fn mend(&self) {
        self.faults.lock().errors.clear();
    }

    /// How many calls have had these words.
    pub fn count(&self, words: &str) -> usize {
        self.faults.lock().calls.iter().filter(|call| call.contains(words)).count()
    }

    pub async fn await_calls(&self, words: &str, least: usize) -> Result<()> {
        let reached = async || (self.count(words) >= least).then_some(()).context("there are fewer");
        eventually(&format!("{least} calls have {words}"), reached).await
    }
}

/// The Node `node-N` on an instance, with the pod CIDRs 10.0.N.0/24 and fd00:0:0:N::/64.
pub fn node_on(n: usize, instance: &str) -> Value {
    let node = node_of(n, &[&format!("10.0.{n}.0/24"), &format!("fd00:0:0:{n}::/64")], &[]);
    merge(node, json!({"spec": {"providerID": format!("aws:///{REGION}a/{instance}")}}))
}

/// The routes to that node.
pub fn routes_to(n: usize, target: &str) -> Vec<String> {
    vec![format!("10.0.{n}.0/24 {target}"), format!("fd00:0:0:{n}::/64 {target}")]
}

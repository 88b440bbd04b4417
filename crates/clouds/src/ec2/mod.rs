//! The route tables and instances of AWS' EC2. `credentials` finds keys, and `client` makes a signed call.

mod client;
mod credentials;
mod error;

pub use client::Client;
pub use error::{Error, Refusal};
use ipnet::IpNet;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The most values that EC2 takes in the filters of one call.
const MAX_FILTER_VALUES: usize = 200;

/// How EC2 writes a list.
#[derive(Deserialize)]
struct Set<T> {
    #[serde(default = "Vec::new")]
    item: Vec<T>,
}

fn set<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Set::deserialize(from).map(|set| set.item)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteTable {
    pub id: String,
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub destination: IpNet,
    pub instance: Option<String>,
    pub interface: Option<String>,
    /// Its target is stopped or gone.
    pub is_blackhole: bool,
    /// It is the VPC's own, which came with the table.
    pub is_local: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    /// Such as `running` or `stopped`.
    pub state: String,
    /// It drops packets of addresses that are not its own.
    pub checks_source: bool,
    /// Its first interface, if it has several. EC2 then takes no route to the instance itself.
    pub interface: Option<String>,
}

impl Instance {
    pub fn is_up(&self) -> bool {
        matches!(&*self.state, "pending" | "running")
    }

    fn target(&self) -> (&'static str, &str) {
        self.interface.as_deref().map_or(("InstanceId", &self.id), |interface| ("NetworkInterfaceId", interface))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Tables {
    #[serde(deserialize_with = "set")]
    route_table_set: Vec<StatedTable>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatedTable {
    route_table_id: String,
    #[serde(deserialize_with = "set")]
    route_set: Vec<StatedRoute>,
    #[serde(deserialize_with = "set")]
    tag_set: Vec<Tag>,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatedRoute {
    destination_cidr_block: String,
    destination_ipv6_cidr_block: String,
    instance_id: String,
    network_interface_id: String,
    state: String,
    origin: String,
}

impl StatedRoute {
    /// `None` for a route to a prefix list, and for one that a gateway propagates, which gives way to any other.
    fn read(self) -> Option<Route> {
        let destination = self.destination_cidr_block.parse().or_else(|_| self.destination_ipv6_cidr_block.parse());
        Some(Route {
            destination: destination.ok().filter(|_| self.origin != "EnableVgwRoutePropagation")?,
            instance: Some(self.instance_id).filter(|id| !id.is_empty()),
            interface: Some(self.network_interface_id).filter(|id| !id.is_empty()),
            is_blackhole: self.state == "blackhole",
            is_local: self.origin == "CreateRouteTable",
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instances {
    #[serde(deserialize_with = "set")]
    reservation_set: Vec<Reservation>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    #[serde(deserialize_with = "set")]
    instances_set: Vec<StatedInstance>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatedInstance {
    instance_id: String,
    instance_state: State,
    source_dest_check: Option<bool>,
    #[serde(deserialize_with = "set")]
    network_interface_set: Vec<Interface>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    network_interface_id: String,
    source_dest_check: Option<bool>,
    attachment: Attachment,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Attachment {
    network_card_index: u32,
    device_index: u32,
}

impl StatedInstance {
    fn read(self) -> Instance {
        let (all, place) = (self.network_interface_set, |at: &Attachment| (at.network_card_index, at.device_index));
        let first = all.iter().min_by_key(|one| place(&one.attachment)).filter(|_| all.len() > 1);
        Instance {
            id: self.instance_id,
            state: self.instance_state.name,
            checks_source: first.map_or(self.source_dest_check, |first| first.source_dest_check) != Some(false),
            interface: first.map(|first| first.network_interface_id.clone()),
        }
    }
}

impl Client {
    /// The tables that have a tag with this key.
    pub async fn route_tables(&self, tag: &str) -> Result<Vec<RouteTable>, Error> {
        let mut tables = Vec::new();
        let each = |page: Tables| {
            tables.extend(page.route_table_set);
            page.next_token
        };
        let parameters = [("Filter.1.Name", "tag-key"), ("Filter.1.Value.1", tag), ("MaxResults", "100")];
        self.list("DescribeRouteTables", &parameters, each).await?;
        // To a filter, * and ? are wildcards.
        tables.retain(|table| table.tag_set.iter().any(|found| found.key == tag));
        let read = |table: StatedTable| RouteTable {
            id: table.route_table_id,
            routes: table.route_set.into_iter().filter_map(StatedRoute::read).collect(),
        };
        Ok(tables.into_iter().map(read).collect())
    }

    /// Those of these instances that EC2 knows. They are asked for by a filter, as one unknown ID would fail the call.
    pub async fn instances(&self, ids: &[&str]) -> Result<Vec<Instance>, Error> {
        let mut instances = Vec::new();
        for some in ids.chunks(MAX_FILTER_VALUES) {
            let names = Vec::from_iter((1..=some.len()).map(|nth| format!("Filter.1.Value.{nth}")));
            let mut parameters = vec![("Filter.1.Name", "instance-id"), ("MaxResults", "200")];
            parameters.extend(names.iter().map(String::as_str).zip(some.iter().copied()));
            let each = |page: Instances| {
                let stated = page.reservation_set.into_iter().flat_map(|reservation| reservation.instances_set);
                instances.extend(stated.map(StatedInstance::read));
                page.next_token
            };
            self.list("DescribeInstances", &parameters, each).await?;
        }
        Ok(instances)
    }

    pub async fn stop_source_check(&self, instance: &Instance) -> Result<(), Error> {
        let action =
            if instance.interface.is_some() { "ModifyNetworkInterfaceAttribute" } else { "ModifyInstanceAttribute" };
        self.call::<IgnoredAny>(action, &[instance.target(), ("SourceDestCheck.Value", "false")]).await.map(drop)
    }

    pub async fn create_route(&self, table: &str, destination: IpNet, to: &Instance) -> Result<(), Error> {
        self.change_route("CreateRoute", table, destination, Some(to)).await
    }

    pub async fn replace_route(&self, table: &str, destination: IpNet, to: &Instance) -> Result<(), Error> {
        self.change_route("ReplaceRoute", table, destination, Some(to)).await
    }

    pub async fn delete_route(&self, table: &str, destination: IpNet) -> Result<(), Error> {
        self.change_route("DeleteRoute", table, destination, None).await
    }

    async fn change_route(
        &self,
        action: &'static str,
        table: &str,
        destination: IpNet,
        to: Option<&Instance>,
    ) -> Result<(), Error> {
        let field = if destination.addr().is_ipv4() { "DestinationCidrBlock" } else { "DestinationIpv6CidrBlock" };
        let destination = destination.to_string();
        let mut parameters = vec![("RouteTableId", table), (field, &destination)];
        parameters.extend(to.map(Instance::target));
        self.call::<IgnoredAny>(action, &parameters).await.map(drop)
    }
}

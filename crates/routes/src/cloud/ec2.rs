//! Reads the cluster's part of EC2, and makes one change in it.

use berth_clouds::ec2::{Client, Error, RouteTable};
use berth_core::Text;
use tokio::sync::watch;

use super::plan::{Change, Member, View};
use crate::plan::Step;

#[derive(Debug, thiserror::Error)]
pub enum CloudError {
    #[error("cannot list the nodes: {0}")]
    Nodes(#[from] berth_cluster::ApiError),
    #[error(transparent)]
    Ec2(#[from] Error),
    #[error("no route table in {region} has the tag {tag}; tag those of the nodes' subnets, or see --cluster-name")]
    NoTable { region: String, tag: String },
    #[error("EC2 does not list it in {0}; a new instance can take a moment to appear")]
    NoInstance(String),
    #[error("it is {0}")]
    Down(String),
}

pub(super) async fn tables(client: &Client, cluster_name: &str) -> Result<Vec<RouteTable>, CloudError> {
    let tag = format!("kubernetes.io/cluster/{cluster_name}");
    let tables = client.route_tables(&tag).await?;
    if tables.is_empty() { Err(CloudError::NoTable { region: client.region().to_owned(), tag }) } else { Ok(tables) }
}

pub(super) fn instance_ids(members: &[Member]) -> Vec<&str> {
    members.iter().filter_map(|member| member.instance.as_deref()).collect()
}

/// Makes the change, and then shows it in the view.
pub(super) async fn apply(client: &Client, view: &watch::Sender<View>, change: &Change) -> Result<(), CloudError> {
    let unknown = || CloudError::NoInstance(client.region().to_owned());
    let instance = |id: Option<&Text>| id.and_then(|id| view.borrow().instances.get(id).cloned()).ok_or_else(unknown);
    match change {
        Change::Find(id) => match client.instances(&[id]).await?.pop().ok_or_else(unknown)? {
            found if found.is_up() => view.send_modify(|view| view.add_instances(vec![found])),
            found => return Err(CloudError::Down(found.state)),
        },
        Change::StopCheck(id) => {
            client.stop_source_check(&instance(Some(id))?).await?;
            view.send_modify(|view| view.instances.get_mut(id).into_iter().for_each(|one| one.checks_source = false));
        }
        Change::Route(table, step) => {
            let (destination, to) = (step.parts().1.destination, step.parts().1.gateway.as_ref());
            match step {
                Step::Add(_) => client.create_route(table, destination, &instance(to)?).await?,
                Step::Replace(_) => client.replace_route(table, destination, &instance(to)?).await?,
                Step::Remove(_) => client.delete_route(table, destination).await?,
            }
            view.send_modify(|view| view.apply(table, step));
        }
    }
    Ok(())
}

//! Linux's main routing table, over netlink.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures::StreamExt;
use ipnet::IpNet;
use rtnetlink::packet_core::{NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteScope, RouteType,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::{Handle, MulticastGroup, RouteMessageBuilder};
use tokio::sync::watch;

use crate::plan::Step;
use crate::table::{Route, Table, TableError};

/// Marks Berth's routes: `ip route show proto 183`. Routes outlive the agent, so it can never change.
pub const PROTOCOL: u8 = 183;
/// What IPv4 answers to the delete of a route that is not there.
const ESRCH: i32 = 3;

pub struct Kernel {
    handle: Handle,
    changes: watch::Receiver<()>,
}

impl Kernel {
    /// The table works while the future runs, which ends only if a socket fails.
    pub fn open() -> std::io::Result<(Self, impl Future<Output = ()>)> {
        // IPv4 routes go with their link or address without a word of their own.
        use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Route, Link};
        // Notifications have a socket of their own, so that a flood of them cannot cost a request its answer.
        let (listener, _, mut notifications) =
            rtnetlink::new_multicast_connection(&[Link, Ipv4Ifaddr, Ipv4Route, Ipv6Route])?;
        let (connection, handle, _) = rtnetlink::new_connection()?;
        let (changed, changes) = watch::channel(());
        let run = async move {
            // An overflow is a notification too, and each only leads to a fresh list.
            let relay = async {
                while notifications.next().await.is_some() {
                    changed.send_replace(());
                }
            };
            tokio::select! {
                () = connection => {}
                () = listener => {}
                () = relay => {}
            }
        };
        Ok((Self { handle, changes }, run))
    }
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match address {
        RouteAddress::Inet(ip) => Some((*ip).into()),
        RouteAddress::Inet6(ip) => Some((*ip).into()),
        _ => None,
    }
}

fn read(RouteMessage { header, attributes, .. }: &RouteMessage) -> Option<Route> {
    let mut destination: IpAddr = match header.address_family {
        // A cloned route is the kernel's note of a path's MTU, with the protocol of the route that it came from.
        _ if header.table != RouteHeader::RT_TABLE_MAIN || header.flags.contains(RouteFlags::Cloned) => return None,
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let (mut gateway, mut metric) = (None, None);
    let mut marked = u8::from(header.protocol) == PROTOCOL && header.tos == 0 && header.source_prefix_length == 0;
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address)?,
            RouteAttribute::Gateway(address) => gateway = ip(address),
            RouteAttribute::Priority(priority) => metric = Some(*priority),
            // IPv6 lists someone else's route that was appended to Berth's as one with it.
            RouteAttribute::MultiPath(_) => marked = false,
            _ => {}
        }
    }
    Some(Route {
        destination: IpNet::new(destination, header.destination_prefix_length).ok()?,
        gateway,
        metric,
        marked,
    })
}

fn failed(error: impl ToString) -> TableError {
    TableError::Failed(error.to_string())
}

fn message(route: &Route) -> Result<RouteMessage, TableError> {
    let builder = RouteMessageBuilder::<IpAddr>::new().protocol(PROTOCOL.into());
    let mut builder =
        builder.destination_prefix(route.destination.addr(), route.destination.prefix_len()).map_err(failed)?;
    if let Some(gateway) = route.gateway {
        builder = builder.gateway(gateway).map_err(failed)?;
    }
    Ok(route.metric.into_iter().fold(builder, RouteMessageBuilder::priority).build())
}

fn explain(error: std::io::Error) -> TableError {
    match error.kind() {
        ErrorKind::AlreadyExists | ErrorKind::NotFound => TableError::Changed,
        _ if error.raw_os_error() == Some(ESRCH) => TableError::Changed,
        ErrorKind::PermissionDenied => failed(format!("{error}; the agent needs the capability NET_ADMIN")),
        ErrorKind::NetworkUnreachable | ErrorKind::HostUnreachable => {
            failed(format!("{error}; the gateway must be on a link of this node"))
        }
        _ => failed(error),
    }
}

impl Table for Kernel {
    async fn list(&self) -> Result<Vec<Route>, TableError> {
        let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetRoute(RouteMessage::default()));
        request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
        let (mut replies, mut routes, mut interrupted) =
            (self.handle.clone().request(request).map_err(failed)?, Vec::new(), false);
        while let Some(reply) = replies.next().await {
            interrupted |= reply.header.flags & NLM_F_DUMP_INTR != 0;
            match reply.payload {
                NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewRoute(route)) => routes.extend(read(&route)),
                NetlinkPayload::Error(error) => return Err(explain(error.to_io())),
                _ => {}
            }
        }
        if interrupted { Err(TableError::Changed) } else { Ok(routes) }
    }

    async fn apply(&self, step: &Step) -> Result<(), TableError> {
        let (routes, mut message) = (self.handle.route(), message(step.parts().1)?);
        let result = match step {
            Step::Add(_) => routes.add(message).execute().await,
            Step::Replace(_) => routes.add(message).replace().execute().await,
            // The protocol stays in the request, so the kernel itself deletes only a route of Berth's.
            Step::Remove(_) => {
                (message.header.scope, message.header.kind) = (RouteScope::NoWhere, RouteType::Unspec);
                routes.del(message).execute().await
            }
        };
        result.map_err(|error| match error {
            rtnetlink::Error::NetlinkError(error) => explain(error.to_io()),
            other => failed(other),
        })
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_reads_back_unless_it_is_the_kernels_own_copy() {
        let (destination, gateway) = ("fd00:0:0:2::/64".parse().unwrap(), "2001:db8::2".parse().ok());
        let route = Route { destination, gateway, metric: Some(1024), marked: true };
        let mut message = message(&route).unwrap();
        assert_eq!(read(&message), Some(route));
        message.header.flags |= RouteFlags::Cloned;
        assert_eq!(read(&message), None);
    }
}

//! The network configuration that a guest is to boot with, from its addresses and their pools as they are now.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::{
    Address, Addresses, Assignment, Catalog, Dns, Family, Interface, Labels, Link, Mac, MacField, MacWant, Pool, Route,
    Spelled, Text, Workload, is_on_link,
};

/// One of a guest's interfaces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Nic {
    pub name: Text,
    pub mac: Option<Mac>,
    /// It is on the pod network, or on the Multus network that replaces it.
    pub is_primary: bool,
    /// IPv4 first. An interface without any uses DHCP.
    pub addresses: Vec<IpNet>,
    /// In the order to add them in.
    pub routes: Vec<Route>,
    /// Its pools' gateways, whether or not they have the default route.
    pub gateways: Vec<IpAddr>,
    pub dns: Dns,
    pub mtu: Option<u16>,
    /// It uses DHCP, and another interface has the default route.
    pub yields: bool,
}

impl Nic {
    pub fn uses_dhcp(&self) -> bool {
        self.addresses.is_empty()
    }

    /// Whether the router is in none of the interface's subnets.
    pub fn is_off_link(&self, router: IpAddr) -> bool {
        !self.addresses.iter().any(|net| is_on_link(*net, router))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestNetwork {
    pub nics: Vec<Nic>,
    /// The guest's annotation, or else one of its pools, asks for cloud-init.
    pub cloud_init: bool,
    /// The addresses that no pool describes any longer.
    pub undescribed: Vec<IpAddr>,
}

type Source<'a> = &'a Pool<Addresses>;

impl Workload {
    /// The workload as it leaves admission.
    pub fn assigned(mut self, assignment: &Assignment) -> Self {
        for (interface, given) in self.interfaces.iter_mut().zip(&assignment.interfaces) {
            interface.mac = given.mac.clone().map_or(MacField::Empty, MacField::Set);
            interface.ips.clone_from(&given.ips);
        }
        self.placement.zone.clone_from(&assignment.zone);
        self
    }

    /// The interfaces that a guest boots with.
    fn plugged(&self) -> impl Iterator<Item = &Interface> {
        self.interfaces.iter().filter(|interface| !interface.is_stated() && interface.mac_want != MacWant::Never)
    }
}

impl Catalog {
    /// Whether any guest can have more to be told than its address.
    pub fn describes_any(&self) -> bool {
        self.ips.iter().any(|pool| pool.gives.subnets.is_described())
    }

    /// Gives addresses that are about to reach an interface their pools' present prefix lengths.
    pub fn refresh(&self, workload: &Workload, namespace: &Labels, link: &Link, addresses: &mut [Spelled<Address>]) {
        for address in addresses {
            let now = present(address.value, self.describing(workload, namespace, link, address.value.ip));
            if now != address.value {
                *address = Spelled::canonical(now);
            }
        }
    }

    /// The pool that says what network an address is on. Of several it is the one most likely to have given the
    /// address. Edits may have left the workload outside its ranges or its selectors, and it still needs a gateway.
    fn describing(&self, workload: &Workload, namespace: &Labels, link: &Link, ip: IpAddr) -> Option<Source<'_>> {
        let zone = workload.placement.zone.as_ref().map(|zone| &zone.name);
        let space = self.locate_for(link, ip, &workload.choices.ip, namespace)?.space;
        let mut pools = self.on_link(link);
        pools.retain(|Pool { gives, .. }| gives.space == space && (gives.covers_ip(ip) || gives.subnets.contains(ip)));
        pools.into_iter().min_by_key(|pool| {
            let fits = [
                pool.gives.covers_ip(ip),
                pool.namespaces.matches(namespace),
                pool.gives.serves_zone(zone),
                workload.choices.ip.allows(&pool.key.name),
                pool.selector.matches(&workload.labels),
                pool.gives.givable.contains(crate::ip_number(ip)),
            ];
            std::cmp::Reverse(fits)
        })
    }
}

/// The address with its pool's present prefix length. Its own stays if the pool only assumes one, or if the address
/// would be an end of that subnet.
fn present(Address { ip, prefix }: Address, pool: Option<Source<'_>>) -> Address {
    let subnets = pool.map(|pool| &pool.gives.subnets).filter(|subnets| subnets.assumed.is_none() || prefix.is_none());
    let prefix = subnets.and_then(|subnets| subnets.host_prefix(ip)).or(prefix);
    Address { ip, prefix: prefix.or_else(|| pool?.gives.address(ip).prefix) }
}

fn with_prefix(address: Address, pool: Option<Source<'_>>) -> IpNet {
    let Address { ip, prefix } = present(address, pool);
    prefix.and_then(|prefix| IpNet::new(ip, prefix).ok()).unwrap_or(ip.into())
}

impl GuestNetwork {
    pub fn plan(guest: &Workload, namespace: &Labels, catalog: &Catalog) -> Self {
        let (mut network, mut pools) = (Self::default(), Vec::new());
        for interface in guest.plugged() {
            let mut nic = Nic {
                name: interface.slot.clone(),
                mac: interface.mac.get().map(|mac| mac.value),
                is_primary: interface.link == Link::Primary || interface.replaces_primary,
                ..Nic::default()
            };
            let mut addresses: Vec<_> = interface.ips.iter().map(|address| address.value).collect();
            addresses.sort_by_key(|address| address.family());
            let mut nic_pools = Vec::<Source<'_>>::new();
            for address in addresses {
                let pool = catalog.describing(guest, namespace, &interface.link, address.ip);
                nic.addresses.push(with_prefix(address, pool));
                network.undescribed.extend(pool.is_none().then_some(address.ip));
                nic_pools.extend(pool.filter(|pool| nic_pools.iter().all(|other| other.key != pool.key)));
            }
            nic_pools.iter().for_each(|pool| nic.dns.add(&pool.gives.subnets.dns));
            nic.mtu = nic_pools.iter().filter_map(|pool| pool.gives.subnets.mtu).min();
            nic.gateways = nic_pools.iter().filter_map(|pool| pool.gives.subnets.gateway).collect();
            network.nics.push(nic);
            pools.push(nic_pools);
        }
        let asked = pools.iter().flatten().any(|pool| pool.gives.subnets.cloud_init);
        network.cloud_init = guest.cloud_init.unwrap_or(asked);
        network.add_routes(&pools);
        network
    }

    /// The interface and the gateway that have a family's default route. `None` where that is left to DHCP.
    fn default_route(&self, pools: &[Vec<Source<'_>>], family: Family) -> Option<(usize, IpAddr)> {
        let all = pools.iter().enumerate().flat_map(|(at, pools)| pools.iter().map(move |pool| (at, &pool.gives)));
        let gateways: Vec<_> = all
            .filter(|(_, gives)| gives.family() == Some(family))
            .filter_map(|(at, gives)| Some((at, gives.subnets.gateway?, gives.default_route)))
            .collect();
        // KubeVirt gives a guest no IPv6 route on the pod network.
        let by_pod_network = family == Family::V4 && self.has_pod_network();
        let asked = gateways.iter().find(|(.., asks)| *asks);
        let primary = || gateways.iter().find(|(at, ..)| self.nics[*at].is_primary);
        let first = || gateways.first().filter(|_| !by_pod_network);
        asked.or_else(primary).or_else(first).map(|(at, gateway, _)| (*at, *gateway))
    }

    fn add_routes(&mut self, pools: &[Vec<Source<'_>>]) {
        let defaults = Family::BOTH.map(|family| self.default_route(pools, family));
        let has_pod_network = self.has_pod_network();
        // Of two interfaces with a route to one destination, the first keeps it. The guest's own subnets need none.
        let mut destinations: BTreeSet<_> = self.nics.iter().flat_map(|nic| &nic.addresses).map(IpNet::trunc).collect();
        for (at, (nic, pools)) in self.nics.iter_mut().zip(pools).enumerate() {
            let default = defaults.iter().flatten().filter(|(owner, _)| *owner == at);
            let others = pools.iter().flat_map(|pool| &pool.gives.subnets.routes).copied();
            let mut routed: Vec<_> = default.map(|(_, gateway)| Route::default_via(*gateway)).chain(others).collect();
            routed.retain(|route| destinations.insert(route.to));
            let routers: BTreeSet<_> =
                routed.iter().filter_map(|route| route.via).chain(nic.gateways.clone()).collect();
            let neighbours = routers.into_iter().filter(|router| nic.is_off_link(*router)).map(Route::to_neighbour);
            nic.routes = neighbours.chain(routed).collect();
            nic.routes.sort_by_key(Route::family);
            nic.yields = nic.uses_dhcp() && (defaults[0].is_some() || has_pod_network && !nic.is_primary);
        }
    }

    /// Whether there is more to tell the guest than DHCP tells it anyway.
    pub fn has_more(&self) -> bool {
        self.cloud_init || self.dhcp_dns().is_some()
    }

    /// A default Multus network counts, unless Berth serves it.
    fn has_pod_network(&self) -> bool {
        self.nics.iter().any(|nic| nic.is_primary && nic.uses_dhcp())
    }

    /// The DNS settings for the launcher pod, which KubeVirt hands on by DHCP. A guest on the pod network keeps the
    /// cluster's.
    pub fn dhcp_dns(&self) -> Option<Dns> {
        let mut all = Dns::default();
        self.nics.iter().for_each(|nic| all.add(&nic.dns.for_dhcp()));
        Some(all.for_dhcp()).filter(|dns| !dns.servers.is_empty() && !self.has_pod_network())
    }
}

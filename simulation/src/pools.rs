//! Pools of one to four values, and the networks that they serve.

use berth_core::{AddressRules, Addresses, Catalog, Domain, Domains, Kind, Link, Network, Pool, PoolKind};
use fastrand::Rng;

/// The values straddle two Blocks.
const FIRST: u8 = 62;
pub const VALUES: u8 = 4;
/// Each network with the wire that it is on, which is also its pool's space. Both wires have the same subnet.
pub const NETWORKS: [(&str, &str); 3] = [("blue", "left"), ("green", "right"), ("teal", "left")];

pub fn mac(nth: u8) -> String {
    format!("02:00:00:00:00:{:02x}", FIRST + nth)
}

pub fn ip(nth: u8) -> String {
    format!("192.0.2.{}", FIRST + nth)
}

pub fn link(nth: u64) -> Link {
    Link::Network(Network::new(NETWORKS[nth as usize].0, "ns"))
}

pub fn wire(link: &Link) -> &'static str {
    let on = |(name, _): &(&str, &str)| matches!(link, Link::Network(network) if network.name == *name);
    NETWORKS.into_iter().find(on).map_or("none", |(_, wire)| wire)
}

/// What an administrator does to Blocks. Neither is proof against a supplied value, so such a run supplies none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Damage {
    /// Removes a line.
    Edit,
    /// Makes one unreadable, and deletes it. Only a process that has seen the Block can tell, so the run has no faults.
    Delete,
}

/// What a run keeps through all edits of its pools.
#[derive(Clone, Copy)]
pub struct Shape {
    pub macs: bool,
    pub ips: bool,
    /// VMs run.
    pub guests: bool,
    /// Users make reservations.
    pub reserves: bool,
    pub retains: bool,
    /// Of each of two zones.
    pub capacity: Option<u32>,
    pub damage: Option<Damage>,
}

impl Shape {
    pub fn draw(random: &mut Rng) -> Self {
        let (ips, guests) = (random.u8(..5) < 2, random.bool());
        let capacity = Some(random.u32(1..=2)).filter(|_| random.u8(..3) == 0 && !(ips && guests));
        // Seats are interchangeable, so a lost one cannot be told from a free one.
        let damage = [Damage::Edit, Damage::Delete].get(random.usize(..12)).copied().filter(|_| capacity.is_none());
        // A reservation supplies its values, to itself or to its object.
        let [reserves, retains] = [(); 2].map(|()| random.u8(..3) == 0 && damage.is_none());
        Self { reserves, retains, macs: !ips || random.bool(), ips, guests, capacity, damage }
    }
}

pub fn catalog(random: &mut Rng, shape: Shape) -> Catalog {
    let mut pool = |wire: Option<&str>| {
        let (size, show) = (random.u8(1..=VALUES), if wire.is_some() { ip } else { mac });
        let first = random.u8(0..=VALUES - size);
        let served = NETWORKS.iter().filter(|(_, other)| wire.is_none_or(|wire| wire == *other));
        let networks: Vec<_> = served.map(|(name, _)| format!("*/{name}")).collect();
        let ranges = [format!("{}-{}", show(first), show(first + size - 1))];
        let rules = AddressRules { ranges: &ranges, networks: &networks, ..AddressRules::default() };
        match wire {
            Some(wire) => Addresses::ips(rules, wire, None, None).map(|gives| Pool::new(PoolKind::Ip, wire, gives)),
            None => Addresses::macs(rules).map(|gives| Pool::new(PoolKind::Mac, "macs", gives)),
        }
    };
    let wanted = [(None, shape.macs), (Some("left"), shape.ips), (Some("right"), shape.ips)];
    let addresses = wanted.into_iter().filter(|(_, wanted)| *wanted).map(|(wire, _)| pool(wire));
    let mut addresses: Vec<_> = addresses.collect::<Result<_, _>>().expect("well-formed pools");
    addresses.iter_mut().for_each(|pool| pool.gives.retain = shape.retains.then_some((Kind::VM, crate::HOLD)));
    let listed = ["a", "b"].map(|name| Domain { name: name.into(), capacity: shape.capacity, cordoned: false }).into();
    let zones = Pool::new(PoolKind::Domain, "zones", Domains { kinds: vec![Kind::VM], listed, ..Domains::default() });
    Catalog::new(addresses, shape.capacity.map(|_| zones).into_iter().collect(), Default::default())
}

//! Pools of one to four values.

use berth_core::{AddressRules, Addresses, Catalog, Domain, Domains, Kind, Pool, PoolKind};
use fastrand::Rng;

/// The values straddle two Blocks.
const FIRST: u8 = 62;
pub const VALUES: u8 = 4;

pub fn mac(nth: u8) -> String {
    format!("02:00:00:00:00:{:02x}", FIRST + nth)
}

fn ip(nth: u8) -> String {
    format!("192.0.2.{}", FIRST + nth)
}

/// What a run keeps through all edits of its pools.
#[derive(Clone, Copy)]
pub struct Shape {
    pub ips: bool,
    /// Of each of two zones.
    pub capacity: Option<u32>,
}

pub fn catalog(random: &mut Rng, shape: Shape) -> Catalog {
    let mut range = |show: fn(u8) -> String| {
        let size = random.u8(1..=VALUES);
        let first = random.u8(0..=VALUES - size);
        [format!("{}-{}", show(first), show(first + size - 1))]
    };
    let (macs, ips, networks) = (range(mac), range(ip), ["*/blue".to_owned()]);
    let rules = |ranges| AddressRules { ranges, networks: &networks, ..AddressRules::default() };
    let macs = Addresses::macs(rules(&macs)).map(|gives| Pool::new(PoolKind::Mac, "macs", gives));
    let ips = Addresses::ips(rules(&ips), "default", None, None).map(|gives| Pool::new(PoolKind::Ip, "ips", gives));
    let addresses =
        [macs].into_iter().chain(shape.ips.then_some(ips)).collect::<Result<_, _>>().expect("well-formed pools");
    let listed = ["a", "b"].map(|name| Domain { name: name.into(), capacity: shape.capacity, cordoned: false }).into();
    let zones = Pool::new(PoolKind::Domain, "zones", Domains { kinds: vec![Kind::VM], listed, ..Domains::default() });
    Catalog::new(addresses, shape.capacity.map(|_| zones).into_iter().collect(), Default::default())
}

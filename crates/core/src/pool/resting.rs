//! Free values that a pool avoids: those that were just freed, and the ends of a subnet that it has outgrown.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::subnets::ends_of;
use crate::limits::MAX_WITHHELD;
use crate::{Addresses, Index, Value, ip_number};

impl Addresses {
    pub(crate) fn is_resting(&self, value: &Value, index: &Index) -> bool {
        index.was_freed(value) || self.freed.contains(&value.number)
    }

    /// The values that could be picked and that are resting, the one that was freed last at the end.
    pub(crate) fn resting(&self, index: &Index) -> Vec<u128> {
        let told = self.freed.iter().copied().filter(|number| !index.was_freed(&self.space.value(*number)));
        let is_free = |number: &u128| {
            self.pickable.contains(*number) && index.entries_for(&self.space.value(*number)).next().is_none()
        };
        told.chain(index.freed(&self.space, self.pickable.span())).filter(is_free).collect()
    }

    /// The addresses that it could give, and that hosts on these subnets take for a network or a broadcast address.
    /// Any pod can state a narrow subnet, so only the widest count.
    pub(super) fn ends_among(&self, subnets: &BTreeSet<IpNet>) -> BTreeSet<IpAddr> {
        let mut subnets = Vec::from_iter(subnets);
        subnets.sort_by_key(|net| net.prefix_len());
        let ends = subnets.into_iter().flat_map(ends_of);
        ends.filter(|ip| self.covers_ip(*ip) && self.givable.contains(ip_number(*ip))).take(MAX_WITHHELD).collect()
    }

    /// Takes in what the pool's status says of such values.
    pub fn avoid(&mut self, freed: &[String], withheld: &[String]) {
        let numbers = |texts: &[String]| Vec::from_iter(texts.iter().filter_map(|text| self.space.read(text)));
        (self.freed, self.withheld) = (numbers(freed), numbers(withheld));
        self.withheld.iter().for_each(|number| self.pickable.remove(*number..=*number));
    }
}

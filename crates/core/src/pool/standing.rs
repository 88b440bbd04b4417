//! What each value of a space is.

use crate::{Addresses, Catalog, Index, Pool, StoredEntry, Value, Values, ip_number};

/// Where several hold, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Bound,
    Pending,
    /// Only a reservation holds it.
    Reserved,
    Gateway,
    /// It may have a holder, in a Block that Berth cannot read.
    Unreadable,
    Free,
    Withheld,
    OnRequest,
    Excluded,
    /// A network or a broadcast address.
    Edge,
    /// A DNS server or a router that a pool names, or a MAC that nobody may have.
    Server,
    NoPool,
}

impl Standing {
    pub fn word(self) -> &'static str {
        match self {
            Self::Bound => "bound",
            Self::Pending => "pending",
            Self::Reserved => "reserved",
            Self::Gateway => "gateway",
            Self::Unreadable => "unreadable",
            Self::Free => "free",
            Self::Withheld => "withheld",
            Self::OnRequest => "request-only",
            Self::Excluded => "excluded",
            Self::Edge => "network-or-broadcast",
            Self::Server => "infrastructure",
            Self::NoPool => "no-pool",
        }
    }

    pub fn of_entry(line: &StoredEntry<'_>) -> Self {
        match line.entry {
            entry if entry.holder.kind.is_reservation() => Self::Reserved,
            entry if entry.is_bound() => Self::Bound,
            _ => Self::Pending,
        }
    }
}

impl Addresses {
    /// What it makes of the values that nobody holds, in the order of [`Standing`].
    pub(super) fn layers(&self, index: &Index) -> [(Standing, Values); 8] {
        let unusable = index
            .unusable_values(&self.space, &self.givable.span())
            .flat_map(|(_, lost)| Vec::from_iter(lost.ranges().cloned()));
        [
            (Standing::Gateway, Values::singles(self.subnets.gateway.map(ip_number))),
            (Standing::Unreadable, self.givable.and(&unusable.collect())),
            (Standing::Free, self.pickable.clone()),
            (Standing::Withheld, Values::singles(self.withheld.iter().copied())),
            (Standing::OnRequest, self.givable.clone()),
            (Standing::Excluded, self.excluded.clone()),
            (Standing::Edge, self.ranges.and(&Values::singles(self.subnets.ends().map(ip_number)))),
            (Standing::Server, self.ranges.clone()),
        ]
    }
}

impl Catalog {
    /// What each pool that knows a value makes of it while nobody holds it.
    pub fn standings(&self, value: &Value, index: &Index) -> Vec<(&Pool<Addresses>, Standing)> {
        let alike = self.addresses().filter(|pool| pool.gives.space == value.space);
        let standing = |pool: &Pool<Addresses>| {
            let mut layers = pool.gives.layers(index).into_iter();
            layers.find(|(_, values)| values.contains(value.number)).map(|(standing, _)| standing)
        };
        alike.filter_map(|pool| Some((pool, standing(pool)?))).collect()
    }
}

//! Which routes a network's definition must have, for its pods and for guests that ask by DHCP.

use crate::{Addresses, Catalog, Link, Network, Pool, PoolKey, Route};

impl Catalog {
    /// The routes of all pools that name the network. A definition gives the same ones to every workload, so this
    /// fails with the name of a pool whose addresses could not have them.
    pub fn routes_of(&self, network: &Network) -> Result<Vec<Route>, &PoolKey> {
        let link = Link::Network(network.clone());
        let pools: Vec<&Pool<Addresses>> = self.naming(&link).collect();
        let mut all = Vec::<Route>::new();
        for pool in &pools {
            for route in pool.gives.subnets.all_routes() {
                match all.iter().find(|other| other.to == route.to) {
                    Some(other) if *other != route => return Err(&pool.key),
                    Some(_) => {}
                    None => all.push(route),
                }
            }
        }
        // A route to a router must come before the routes through it.
        all.sort_by_key(|route| (route.family(), route.via.is_some()));
        let reaches = |pool: &Pool<Addresses>, route: &Route| {
            let router = route.via.filter(|_| pool.gives.family() == Some(route.family()));
            router.is_none_or(|router| {
                pool.gives.subnets.without_router(router).is_none() || all.contains(&Route::to_neighbour(router))
            })
        };
        match pools.iter().find(|pool| !all.iter().all(|route| reaches(pool, route))) {
            Some(pool) => Err(&pool.key),
            None => Ok(all),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::described;

    #[test]
    fn a_definition_has_the_routes_of_all_its_pools_if_each_can_use_them() {
        let first = "192.0.2.0/24 gateway=192.0.2.1 route=10.0.0.0/8";
        for (second, expected) in [
            ("192.0.2.0/24", Ok("0.0.0.0/0 10.0.0.0/8")),
            ("2001:db8::/64 gateway=2001:db8:1::1", Ok("0.0.0.0/0 10.0.0.0/8 2001:db8:1::1/128 ::/0")),
            ("203.0.113.8/29 prefix=32 gateway=192.0.2.1", Ok("192.0.2.1/32 0.0.0.0/0 10.0.0.0/8")),
            ("192.0.2.0/24 gateway=192.0.2.2", Err("second")),
            ("198.51.100.0/24 gateway=198.51.100.1", Err("second")),
            ("198.51.100.0/24", Err("second")),
        ] {
            let [first, mut second] = [first, second].map(|spec| described("blue", spec).unwrap());
            second.key.name = "second".into();
            let catalog = Catalog::new(vec![first, second], Vec::new(), Default::default());
            let routes = catalog.routes_of(&Network::new("blue", "default")).map_err(|key| key.name.as_str());
            let shown = routes.map(|all| Vec::from_iter(all.iter().map(|route| route.to.to_string())).join(" "));
            assert_eq!(shown, expected.map(String::from));
        }
    }
}

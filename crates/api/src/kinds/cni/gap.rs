//! Compares a network's definition with a pool that serves it.

use berth_core::{Addresses, Catalog, Family, Network, Route};

use super::definition::{Addressing, Definition, Undeliverable};

/// Something of a pool that a network would not give to its workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    lacks: Lacks,
    /// Nothing else gives it to them.
    pub is_fault: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lacks {
    Address(Undeliverable),
    /// The first that is missing.
    Route(Route),
    /// KubeVirt cannot set up a bridge on a link without any route, and a /32 brings none with it.
    AnyRoute(Route),
    /// The pool has more routes than DHCP can carry.
    Room,
    /// The plugin has no place for routes.
    Routing,
    Mtu(u16),
}

impl Gap {
    pub const MISSING: Self = Self { lacks: Lacks::Address(Undeliverable::Missing), is_fault: true };

    /// As a condition's reason.
    pub fn reason(self) -> &'static str {
        match self.lacks {
            Lacks::Address(why) if self.is_fault => why.reason(),
            Lacks::Address(_) => "CloudInit",
            _ if self.is_fault => "NetworkLacksRoutes",
            _ => "Static",
        }
    }

    /// The rest of a sentence that starts with the network's name.
    pub fn explain(self, network: &Network, definition: Option<&Definition>, catalog: &Catalog) -> String {
        let remedy = || match (catalog.routes_of(network), definition.map(|definition| &definition.addressing)) {
            (Ok(routes), Some(Addressing::Static(ipam))) => {
                format!("in its spec.config, for CNI plugins 1.6 or later, use {}", ipam.with(&routes))
            }
            (Err(pool), _) => format!(
                "it has one list of routes, which cannot also suit {pool}, so give each subnet a network of its own, \
                 or use cloud-init"
            ),
            _ => String::new(),
        };
        match self.lacks {
            Lacks::Address(why) if self.is_fault => why.to_string(),
            Lacks::Address(_) => "sets no address itself, so only guests with cloud-init get one".to_owned(),
            Lacks::Route(route) => format!("does not give {route} to pods, or to guests by DHCP; {}", remedy()),
            Lacks::AnyRoute(route) => {
                format!("lacks {route}, without which KubeVirt cannot start a guest with a /32; {}", remedy())
            }
            Lacks::Room => "cannot pass so many routes on by DHCP; use about 30 at most, or cloud-init".to_owned(),
            Lacks::Routing => "takes no routes, so only guests with cloud-init get the pool's".to_owned(),
            Lacks::Mtu(mtu) => {
                format!(
                    r#"gives its own MTU to pods, and to guests by DHCP; for the pool's, set "mtu": {mtu} on its plugin"#
                )
            }
        }
    }
}

impl Definition {
    /// The worst gap, for workloads that are, or are not, told their network by cloud-init.
    pub fn gap(&self, pool: &Addresses, by_cloud_init: bool) -> Option<Gap> {
        if let Err(why) = self.delivery {
            let is_covered = by_cloud_init && self.addressing == Addressing::None;
            return Some(Gap { lacks: Lacks::Address(why), is_fault: !is_covered });
        }
        // A pool may have a gateway only to keep it from being given, so the gateway alone is no demand on the network.
        let (subnets, routes) = (&pool.subnets, pool.subnets.all_routes());
        let is_fault = subnets.is_described() && !by_cloud_init;
        let routing = match &self.addressing {
            Addressing::Static(_) if !Route::fit_in_dhcp(&routes) => Some(Gap { lacks: Lacks::Room, is_fault }),
            Addressing::Static(ipam) => routes.into_iter().find(|route| !ipam.has(route)).map(|route| {
                match subnets.are_single() && route.family() == Family::V4 && !ipam.has_ipv4_route() {
                    true => Gap { lacks: Lacks::AnyRoute(route), is_fault: true },
                    false => Gap { lacks: Lacks::Route(route), is_fault },
                }
            }),
            Addressing::None if subnets.is_described() && !routes.is_empty() => {
                Some(Gap { lacks: Lacks::Routing, is_fault })
            }
            Addressing::None | Addressing::Other => None,
        };
        let mtu = subnets.mtu.filter(|mtu| self.addressing != Addressing::Other && self.mtu != Some(*mtu));
        routing.or(mtu.map(|mtu| Gap { lacks: Lacks::Mtu(mtu), is_fault: false }))
    }
}

#[cfg(test)]
mod tests {
    use berth_core::PoolKind;
    use serde_json::{Value, json};

    use super::*;
    use crate::crds::pools::{PoolObject, catalog};

    fn pools(specs: &[Value]) -> Catalog {
        let object = |(at, more): (usize, &Value)| {
            let mut spec = json!({"ranges": ["192.0.2.0/24"], "gateway": "192.0.2.1", "networks": ["*/blue"]});
            json_patch::merge(&mut spec, more);
            PoolObject::read(PoolKind::Ip, &json!({"metadata": {"name": format!("p{at}")}, "spec": spec}).to_string())
        };
        catalog(&Vec::from_iter(specs.iter().enumerate().map(object)), "")
    }

    fn definition(config: &Value) -> Definition {
        Definition::read(&json!({"spec": {"config": config.to_string()}}).to_string())
    }

    #[test]
    fn a_gap_is_a_fault_only_where_nothing_else_fills_it() {
        let routed = |routes: Value| json!({"type": "bridge", "ipam": {"type": "static", "routes": routes}});
        let (bare, default) = (routed(json!(null)), json!({"dst": "0.0.0.0/0", "gw": "192.0.2.1"}));
        let (dns, cloud_init) = (json!({"dns": {"servers": ["192.0.2.53"]}}), json!({"cloudInit": true}));
        let (single, ovn) = (json!({"prefix": 32, "cloudInit": true}), json!({"type": "ovn-k8s-cni-overlay"}));
        let lacks = Some(("NetworkLacksRoutes", true));
        for (spec, config, expected) in [
            (&json!({}), bare.clone(), Some(("Static", false))),
            (&json!({}), ovn.clone(), None),
            (&dns, bare.clone(), lacks),
            (&dns, routed(json!([default])), None),
            (&dns, routed(json!([{"dst": "0.0.0.0/0"}])), lacks),
            (&dns, routed(json!([{"dst": "0.0.0.0/0", "gw": "192.0.2.2"}])), lacks),
            (&dns, routed(json!([{"dst": "0.0.0.0/0", "gw": "192.0.2.1", "table": 7}])), lacks),
            (&dns, ovn.clone(), lacks),
            (&json!({"routes": [{"to": "10.0.0.0/8"}]}), routed(json!([default])), lacks),
            (&json!({"mtu": 1400}), routed(json!([default])), Some(("Static", false))),
            (&json!({"mtu": 1400}), json!({"plugins": [routed(json!([default])), {"mtu": 1400}]}), None),
            (&cloud_init, bare.clone(), Some(("Static", false))),
            (&cloud_init, json!({"type": "sriov"}), Some(("CloudInit", false))),
            (&cloud_init, json!({"type": "bridge", "disableContainerInterface": true}), Some(("CloudInit", false))),
            (&cloud_init, json!({"ipam": {"type": "whereabouts"}}), Some(("NetworkNotStatic", true))),
            (&dns, json!({"type": "sriov"}), Some(("NetworkNotStatic", true))),
            (&single, bare, lacks),
            (&single, routed(json!([{"dst": "192.0.2.1/32"}, default])), Some(("Static", false))),
            (&single, routed(json!([{"dst": "192.0.2.1/32", "scope": 253}, default])), None),
        ] {
            let pool = &pools(std::slice::from_ref(spec)).ips[0].gives;
            let gap = definition(&config).gap(pool, pool.subnets.cloud_init);
            assert_eq!(gap.map(|gap| (gap.reason(), gap.is_fault)), expected, "{spec} on {config}");
        }
    }

    #[test]
    fn routes_that_overflow_a_dhcp_option_are_a_fault_even_if_the_definition_has_them() {
        for (count, is_fault) in [(31, false), (32, true)] {
            let catalog = pools(&[
                json!({"routes": Value::from_iter((0..count).map(|nth| json!({"to": format!("10.0.{nth}.0/24")})))}),
            ]);
            let route = |route: &Route| json!({"dst": route.to.to_string(), "gw": route.via});
            let routes = Value::from_iter(catalog.ips[0].gives.subnets.all_routes().iter().map(route));
            let gap =
                definition(&json!({"ipam": {"type": "static", "routes": routes}})).gap(&catalog.ips[0].gives, false);
            assert_eq!(gap.map(|gap| gap.is_fault), is_fault.then_some(true), "{count}");
        }
    }

    #[test]
    fn the_section_to_paste_suits_both_families_and_keeps_what_else_the_definition_has() {
        let six = json!({"ranges": ["2001:db8::/64"], "gateway": "fe80::1"});
        let catalog = pools(&[json!({"prefix": 32, "routes": [{"to": "10.0.0.0/8"}]}), six]);
        let (private_route, dns) = (json!({"dst": "172.16.0.0/12", "gw": "192.0.2.1"}), json!({"domain": "a.example"}));
        let routes = json!([private_route, {"dst": "0.0.0.0/0", "gw": "192.0.2.9"}]);
        let before = definition(&json!({"ipam": {"type": "static", "dns": dns, "routes": routes}}));
        let gap = before.gap(&catalog.ips[0].gives, false).unwrap();
        let text = gap.explain(&Network::new("blue", "default"), Some(&before), &catalog);
        let pasted: Value = serde_json::from_str(&format!("{{{}}}", &text[text.find("\"ipam\"").unwrap()..])).unwrap();
        let routes = json!([
            {"dst": "192.0.2.1/32", "scope": 253},
            {"dst": "0.0.0.0/0", "gw": "192.0.2.1", "priority": 2048},
            {"dst": "10.0.0.0/8", "gw": "192.0.2.1"},
            {"dst": "::/0", "gw": "fe80::1", "priority": 2048},
            private_route,
        ]);
        assert_eq!(pasted, json!({"ipam": {"type": "static", "dns": dns, "routes": routes}}));
        assert!(catalog.ips.iter().all(|pool| definition(&pasted).gap(&pool.gives, false).is_none()));
    }
}

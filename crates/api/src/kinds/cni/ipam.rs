//! The `ipam` section of a network with static IPAM. Its routes reach pods, and from launcher pods they reach guests.

use berth_core::{Address, Family, Route};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A longer section is not kept, and so not compared with any pool.
const MAX_SECTION: usize = 8 << 10;
/// The kernel routes through a neighbour only if the route to that neighbour has this scope.
const SCOPE_LINK: u8 = 253;
/// Beside the pod network's default route, a second of the same metric takes over in IPv4, and shares the traffic in
/// IPv6, where KubeVirt then fails to read the launcher's routes. The pod network's metric is usually 0 or 1024.
const BEHIND_POD_NETWORK: u32 = 2048;

#[derive(Deserialize)]
struct Element {
    dst: String,
    gw: Option<String>,
    scope: Option<u8>,
    table: Option<u32>,
}

/// `None` for a route that cannot stand for one of a pool's.
fn read_route(element: &Value) -> Option<Route> {
    let Element { dst, gw, scope, table } = Element::deserialize(element).ok()?;
    let to = dst.parse::<IpNet>().ok()?.trunc();
    let via = gw.filter(|text| !text.is_empty()).map(|text| text.parse::<Address>()).transpose().ok()?;
    let is_usable = table.is_none_or(|table| table == 254) && (via.is_some() || scope == Some(SCOPE_LINK));
    is_usable.then_some(Route { to, via: via.map(|address| address.ip) })
}

fn element(route: &Route) -> Value {
    let dst = route.to.to_string();
    match route.via {
        Some(gw) if route.is_default() => json!({"dst": dst, "gw": gw, "priority": BEHIND_POD_NETWORK}),
        Some(gw) => json!({"dst": dst, "gw": gw}),
        None => json!({"dst": dst, "scope": SCOPE_LINK}),
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
struct Section {
    r#type: String,
    routes: Option<Vec<Value>>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct StaticIpam {
    /// As text, since parsed JSON is many times larger.
    section: Box<str>,
    routes: Box<[Route]>,
}

impl StaticIpam {
    pub(super) fn read(section: &Value) -> Option<Self> {
        let text = Some(section.to_string()).filter(|text| text.len() <= MAX_SECTION)?;
        let routes = section["routes"].as_array().into_iter().flatten().filter_map(read_route).collect();
        Some(Self { section: text.into(), routes })
    }

    pub(super) fn has(&self, route: &Route) -> bool {
        self.routes.contains(route)
    }

    pub(super) fn has_ipv4_route(&self) -> bool {
        self.routes.iter().any(|route| route.family() == Family::V4)
    }

    /// The section with these routes first, in place of any others to their destinations. All else in it stays.
    pub(super) fn with(&self, wanted: &[Route]) -> String {
        let mut section: Section = serde_json::from_str(&self.section).unwrap_or_default();
        let existing = section.routes.take().unwrap_or_default();
        let kept = |route: &Route| existing.iter().find(|listed| read_route(listed) == Some(*route)).cloned();
        let is_replaced = |listed: &Value| {
            let to = listed["dst"].as_str().and_then(|text| text.parse::<IpNet>().ok());
            let is_main = listed["table"].as_u64().is_none_or(|table| table == 254);
            is_main && wanted.iter().any(|route| Some(route.to) == to.map(|to| to.trunc()))
        };
        let first = wanted.iter().map(|route| kept(route).unwrap_or_else(|| element(route)));
        section.routes = Some(first.chain(existing.iter().filter(|listed| !is_replaced(listed)).cloned()).collect());
        format!(r#""ipam": {}"#, serde_json::to_string(&section).unwrap_or_default())
    }
}

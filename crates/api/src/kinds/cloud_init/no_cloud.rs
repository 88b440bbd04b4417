//! Network configuration version 2, for NoCloud.
//!
//! Every value is a JSON string, and so is quoted. cloud-init reads YAML 1.1, where a bare MAC can be a number in base
//! 60 and a bare name can be a boolean, and a YAML 1.2 library leaves both bare.

use berth_core::{Mac, Nic, Route};
use serde_json::Value;

use super::YIELDING_METRIC;

fn quoted(text: impl ToString) -> Value {
    text.to_string().into()
}

fn list(items: &[impl ToString]) -> Value {
    items.iter().map(ToString::to_string).collect()
}

/// Only netplan is told of `on-link`. The other renderers need the route to the router that comes before.
fn route(nic: &Nic, Route { to, via }: &Route) -> String {
    match via {
        Some(via) if nic.is_off_link(*via) => format!("{{to: {}, via: {}, on-link: true}}", quoted(to), quoted(via)),
        Some(via) => format!("{{to: {}, via: {}}}", quoted(to), quoted(via)),
        None => format!("{{to: {}, via: {}, scope: link}}", quoted(to), quoted(super::no_router(to.addr()))),
    }
}

fn settings(nic: &Nic, mac: Mac) -> Vec<String> {
    let mut lines = vec![format!("match: {{macaddress: {}}}", quoted(mac))];
    if nic.uses_dhcp() {
        lines.push("dhcp4: true".to_owned());
        lines.extend(nic.yields.then(|| format!("dhcp4-overrides: {{route-metric: {YIELDING_METRIC}}}")));
        // A secondary network may have no DHCP server, and the boot would wait minutes for one.
        lines.extend((!nic.is_primary).then(|| "optional: true".to_owned()));
        return lines;
    }
    lines.push(format!("addresses: {}", list(&nic.addresses)));
    lines.extend(nic.gateways.iter().any(|gateway| gateway.is_ipv6()).then(|| "accept-ra: false".to_owned()));
    lines.extend(nic.mtu.map(|mtu| format!("mtu: {mtu}")));
    if !nic.dns.servers.is_empty() {
        let search =
            if nic.dns.search.is_empty() { String::new() } else { format!(", search: {}", list(&nic.dns.search)) };
        lines.push(format!("nameservers: {{addresses: {}{search}}}", list(&nic.dns.servers)));
    }
    lines.extend((!nic.routes.is_empty()).then(|| "routes:".to_owned()));
    lines.extend(nic.routes.iter().map(|entry| format!("- {}", route(nic, entry))));
    lines
}

pub(super) fn render(nics: &[(&Nic, Mac)]) -> String {
    let mut text = "version: 2\nethernets:\n".to_owned();
    for (nic, mac) in nics {
        // netplan takes this one name for a setting. No interface's name has a dot.
        let name = if nic.name == "renderer" { "renderer.0" } else { &nic.name };
        text += &format!("  {}:\n", quoted(name));
        text.extend(settings(nic, *mac).iter().map(|line| format!("    {line}\n")));
    }
    text
}

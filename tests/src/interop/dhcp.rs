//! Plays KubeVirt's DHCP server for a guest with bridge binding, and asks it with a real client.
//!
//! Like KubeVirt's, the server knows only the launcher pod: its link's address, routes and MTU, and its DNS settings.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use super::scene::Scene;
use super::{text, uid_of};
use crate::harness::*;

/// The names that udhcpc has for the options.
const OPTIONS: [&str; 7] = ["ip", "mask", "router", "staticroutes", "mtu", "dns", "search"];

fn words(list: &Value) -> String {
    Vec::from_iter(items_or_empty(list).map(text)).join(" ")
}

/// The router is that of the link's first route, and the default route goes last.
async fn server_config(scene: &Scene<'_>, launcher: &Value, interface: &str) -> Result<String> {
    let read = async |command: &str| -> Result<Value> {
        Ok(serde_json::from_str(&scene.wire.run(launcher, &format!("ip -j -4 {command} dev {interface}")).await?)?)
    };
    let (link, routes) = (read("addr show").await?[0].take(), read("route show").await?);
    let address = &link["addr_info"][0];
    let (ip, prefix) = (text(&address["local"]), address["prefixlen"].as_u64().context("the link has no address")?);
    let mut others = Vec::from_iter(items_or_empty(&routes).filter(|route| route["protocol"] != "kernel"));
    others.sort_by_key(|route| route["dst"] == "default");
    let route = |route: &&Value| {
        format!(
            "{} {}",
            text(&route["dst"]).replace("default", "0.0.0.0/0"),
            route["gateway"].as_str().unwrap_or("0.0.0.0")
        )
    };
    let dns = &launcher["spec"]["dnsConfig"];
    let servers =
        if launcher["spec"]["dnsPolicy"] == "None" { words(&dns["nameservers"]) } else { "10.96.0.10".into() };
    let options = [
        ("subnet", std::net::Ipv4Addr::from_bits(u32::MAX << (32 - prefix)).to_string()),
        ("router", text(&routes[0]["gateway"]).to_owned()),
        ("staticroutes", Vec::from_iter(others.iter().map(route)).join(", ")),
        ("mtu", link["mtu"].to_string()),
        ("dns", servers),
        ("search", words(&dns["searches"])),
    ];
    let options = options.iter().filter(|(_, value)| !value.is_empty());
    let options = String::from_iter(options.map(|(name, value)| format!("option {name} {value}\n")));
    Ok(format!("interface server\nstart {ip}\nend {ip}\nmax_leases 1\nlease_file /dev/null\n{options}"))
}

/// What a guest on this interface of the launcher pod is given, by option.
pub async fn lease(scene: &Scene<'_>, launcher: &Value, interface: &str) -> Result<BTreeMap<String, String>> {
    let (config, script) = (scene.bed.directory().join("udhcpd.conf"), scene.bed.directory().join("udhcpc.sh"));
    std::fs::write(&config, server_config(scene, launcher, interface).await?)?;
    std::fs::write(&script, "#!/bin/sh\nif [ $1 = bound ]; then env; fi\n")?;
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755))?;
    let (pod, busybox) = (uid_of(launcher), tools::path("busybox")?);
    let (busybox, config, script) = (busybox.display(), config.display(), script.display());
    let asked = format!(
        "ip netns add guest
         trap 'kill $server; ip netns delete guest' EXIT
         ip -n {pod} link add server type veth peer name eth0 netns guest
         ip -n {pod} addr add 169.254.75.10/32 dev server
         ip -n {pod} link set server up
         ip -n guest link set eth0 up
         ip netns exec {pod} {busybox} udhcpd -f -a 1 {config} >/dev/null 2>&1 & server=$!
         ip netns exec guest {busybox} udhcpc -f -n -q -t 10 -T 1 -O staticroutes -O search -O mtu -s {script}
         ip -n {pod} link delete server"
    );
    let printed = scene.wire.run_script(&asked).await?;
    let options = printed.lines().filter_map(|line| line.split_once('=')).filter(|(name, _)| OPTIONS.contains(name));
    Ok(options.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

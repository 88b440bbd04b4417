//! What the real cloud-init makes of the network data that Berth writes.

use std::process::Command;

use crate::harness::*;

const SOURCES: [(&str, &str); 2] = [("cloudInitNoCloud", "yaml"), ("cloudInitConfigDrive", "network_data.json")];

/// Has cloud-init render a VMI's data, and returns one of the files. In the guest, the interfaces keep their names.
async fn convert(vmi: &Value, kind: &str, renderer: &str, file: &str) -> Result<String> {
    let scratch = Scratch::new()?;
    std::fs::write(scratch.path().join("data"), network_data(vmi).context("it has no network data")?)?;
    let mut command = Command::new(tools::path("cloud-init")?);
    command.args(["devel", "net-convert", "-p", "data", "-d", "out", "-D", "debian", "-k", kind, "-O", renderer]);
    for interface in items(&vmi["spec"]["domain"]["devices"]["interfaces"])? {
        command.arg("-m").arg(format!("{},{}", text(&interface["name"])?, text(&interface["macAddress"])?));
    }
    command.current_dir(scratch.path());
    output(command, "").await?;
    std::fs::read_to_string(scratch.path().join("out").join(file)).with_context(|| format!("there is no {file}"))
}

/// Checks both formats of a guest with `default` on the pod network and `n1` on `blue`. Routes are `TO VIA`.
fn check(pools: [Value; 2], addresses: [&str; 2], routes: &[&str]) -> Result<()> {
    let test = async |bed: &Testbed| {
        let [four, six] = pools;
        bed.add_pools([macs(16), four, merge(six, json!({"metadata": {"name": "six"}}))]).await?;
        for (field, kind) in SOURCES {
            let volumes = json!({"spec": {"volumes": [{"name": "init", field: {"userData": "#cloud-config\n"}}]}});
            let vmi = bed.api.dry_run(&merge(vmi("web", &["default", "n1"]), volumes)).await?.object()?;

            let netplan = convert(&vmi, kind, "netplan", "etc/netplan/50-cloud-init.yaml").await?;
            let netplan = serde_saphyr::from_str::<Value>(&netplan)?["network"]["ethernets"].take();
            let (pod, n1) = (&netplan["default"], &netplan["n1"]);
            assert_eq!(json!([pod["match"]["macaddress"], n1["match"]["macaddress"]]), json!(macs_of(&vmi)), "{kind}");
            assert_eq!(
                json!([pod["dhcp4"], n1["dhcp4"], n1["mtu"], n1["addresses"]]),
                json!([true, null, 1400, addresses])
            );
            assert_eq!(n1["nameservers"], json!({"addresses": ["192.0.2.53"], "search": ["corp.example"]}), "{kind}");
            let route = |route: &Value| Ok(format!("{} {}", text(&route["to"])?, text(&route["via"])?));
            assert_eq!(items(&n1["routes"])?.iter().map(route).collect::<Result<Vec<_>>>()?, routes, "{kind}");

            // netplan is handed version 2 as it is. For any other renderer, cloud-init has to understand it.
            let networkd = convert(&vmi, kind, "networkd", "etc/systemd/network/10-cloud-init-n1.network").await?;
            let networkd = networkd.replace("\n\n", "\n");
            // Before 23.1, cloud-init takes ::/0 in version 2 for ::/64, which docs/guests.md warns of.
            let networkd = if kind == "yaml" { networkd.replace("=::/64", "=::/0") } else { networkd };
            let mut lines = Vec::from_iter(addresses.map(|address| format!("Address={address}")));
            lines.extend(routes.iter().map(|route| format!("Destination={}", route.replace(' ', "\nGateway="))));
            lines.extend(["MTUBytes=1400", "DNS=192.0.2.53", "Domains=corp.example"].map(String::from));
            lines.push(format!("MACAddress={}", macs_of(&vmi)[1]));
            assert!(lines.iter().all(|line| networkd.contains(&format!("\n{line}\n"))), "{lines:?} in {networkd}");
        }
        Ok(())
    };
    needing(&["cloud-init"], || with_berth(test))
}

#[test]
fn cloud_init_reads_both_families_with_their_gateways_and_routes() -> Result<()> {
    let six = ip_pool("", "2001:db8::7", json!({"prefix": 64, "gateway": "fe80::1", "defaultRoute": true}));
    check(
        [described_pool(json!({"ranges": ["192.0.2.7"], "defaultRoute": true})), six],
        ["192.0.2.7/24", "2001:db8::7/64"],
        &["0.0.0.0/0 192.0.2.1", "198.51.100.0/24 192.0.2.254", "::/0 fe80::1"],
    )
}

#[test]
fn cloud_init_reads_single_addresses_with_routers_outside_their_subnets() -> Result<()> {
    let four = described_pool(json!({"ranges": ["203.0.113.9"], "prefix": 32, "defaultRoute": true, "routes": null}));
    let six = json!({"prefix": 128, "gateway": "2001:db8::1", "routes": [{"to": "2001:db8:100::/48"}]});
    check(
        [four, ip_pool("", "2001:db8:7::7", six)],
        ["203.0.113.9/32", "2001:db8:7::7/128"],
        &[
            "192.0.2.1/32 0.0.0.0",
            "0.0.0.0/0 192.0.2.1",
            "2001:db8::1/128 ::",
            "::/0 2001:db8::1",
            "2001:db8:100::/48 2001:db8::1",
        ],
    )
}

use berth_core::{Dns, Nic, Route};
use serde_json::{Value, json};

use super::supplied::{applies_each_boot, static_devices};
use super::*;

fn each<T: std::str::FromStr<Err: std::fmt::Debug>>(texts: &str) -> Vec<T> {
    texts.split_whitespace().map(|text| text.parse().unwrap()).collect()
}

/// Routes are such as `10.0.0.0/8>192.0.2.9`, or without a router `192.0.2.9/32>`.
fn nic(name: &str, nth: u8, addresses: &str, routes: &str) -> Nic {
    let route =
        |text: &str| text.split_once('>').map(|(to, via)| Route { to: to.parse().unwrap(), via: via.parse().ok() });
    let routes: Vec<_> = routes.split_whitespace().filter_map(route).collect();
    Nic {
        name: name.into(),
        mac: format!("02-B7-00-00-00-{nth:02}").parse().ok(),
        addresses: each(addresses),
        gateways: routes.iter().filter(|route| route.is_default()).filter_map(|route| route.via).collect(),
        routes,
        ..Nic::default()
    }
}

fn network(nics: impl Into<Vec<Nic>>) -> GuestNetwork {
    GuestNetwork { nics: nics.into(), ..GuestNetwork::default() }
}

fn dual_stack_beside_dhcp() -> GuestNetwork {
    let routes = "0.0.0.0/0>192.0.2.1 198.51.100.0/24>192.0.2.254 ::/0>fe80::1";
    let dns = Dns { servers: each("192.0.2.53 2001:db8::53"), search: each("corp.example") };
    network([
        Nic { is_primary: true, yields: true, ..nic("default", 0, "", "") },
        Nic { dns, mtu: Some(1400), ..nic("n1", 1, "192.0.2.7/24 2001:db8::7/64", routes) },
        nic("no", 2, "", ""),
    ])
}

#[test]
fn no_cloud_has_every_interface_with_each_value_quoted() {
    let expected = r#"version: 2
ethernets:
  "default":
    match: {macaddress: "02:b7:00:00:00:00"}
    dhcp4: true
    dhcp4-overrides: {route-metric: 2000}
  "n1":
    match: {macaddress: "02:b7:00:00:00:01"}
    addresses: ["192.0.2.7/24","2001:db8::7/64"]
    accept-ra: false
    mtu: 1400
    nameservers: {addresses: ["192.0.2.53","2001:db8::53"], search: ["corp.example"]}
    routes:
    - {to: "0.0.0.0/0", via: "192.0.2.1"}
    - {to: "198.51.100.0/24", via: "192.0.2.254"}
    - {to: "::/0", via: "fe80::1"}
  "no":
    match: {macaddress: "02:b7:00:00:00:02"}
    dhcp4: true
    optional: true
"#;
    assert_eq!(Format::NoCloud.render(&dual_stack_beside_dhcp()).unwrap(), expected);
}

#[test]
fn config_drive_has_a_network_for_each_address() {
    let link = |id, nth| json!({"id": id, "type": "phy", "ethernet_mac_address": format!("02:b7:00:00:00:0{nth}")});
    let route = |network, netmask, gateway| json!({"network": network, "netmask": netmask, "gateway": gateway});
    let expected = json!({
        "links": [link("default", 0), {"id": "n1", "type": "phy", "ethernet_mac_address": "02:b7:00:00:00:01", "mtu": 1400}, link("no", 2)],
        "networks": [
            {"id": "net0", "link": "default", "type": "ipv4_dhcp", "metric": 2000},
            {
                "id": "net1", "link": "n1", "type": "ipv4", "ip_address": "192.0.2.7", "netmask": "255.255.255.0",
                "routes": [route("0.0.0.0", "0.0.0.0", "192.0.2.1"), route("198.51.100.0", "255.255.255.0", "192.0.2.254")],
                "dns_nameservers": ["192.0.2.53", "2001:db8::53"], "dns_search": ["corp.example"],
            },
            {
                "id": "net2", "link": "n1", "type": "ipv6", "ip_address": "2001:db8::7", "netmask": "ffff:ffff:ffff:ffff::",
                "routes": [route("::", "::", "fe80::1")],
            },
            {"id": "net3", "link": "no", "type": "ipv4_dhcp"},
        ],
        "services": [{"type": "dns", "address": "192.0.2.53"}, {"type": "dns", "address": "2001:db8::53"}],
    });
    let rendered = Format::ConfigDrive.render(&dual_stack_beside_dhcp()).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&rendered).unwrap(), expected);
}

#[test]
fn only_a_router_outside_the_subnet_is_marked_on_link() {
    let off_link = json!([
        {"to": "198.51.100.1/32", "via": "0.0.0.0", "scope": "link"},
        {"to": "0.0.0.0/0", "via": "198.51.100.1", "on-link": true},
    ]);
    let through = "198.51.100.1/32> 0.0.0.0/0>198.51.100.1";
    for (address, routes, expected, netmask) in [
        ("192.0.2.1/31", "0.0.0.0/0>192.0.2.0", json!([{"to": "0.0.0.0/0", "via": "192.0.2.0"}]), "255.255.255.254"),
        ("203.0.113.9/32", through, off_link.clone(), "255.255.255.255"),
        ("203.0.113.9/29", through, off_link, "255.255.255.248"),
        ("203.0.113.9/32", "", json!(null), "255.255.255.255"),
    ] {
        let network = network([nic("n1", 1, address, routes)]);
        let [no_cloud, config_drive] = [Format::NoCloud, Format::ConfigDrive]
            .map(|format| serde_saphyr::from_str::<Value>(&format.render(&network).unwrap()).unwrap());
        assert_eq!(no_cloud["ethernets"]["n1"]["routes"], expected, "{address}");
        assert_eq!(config_drive["networks"][0]["netmask"], netmask);
        let gateways = |routes: &Value, key| {
            Vec::from_iter(routes.as_array().into_iter().flatten().map(|route| route[key].clone()))
        };
        assert_eq!(gateways(&config_drive["networks"][0]["routes"], "gateway"), gateways(&expected, "via"));
    }
}

#[test]
fn an_interfaces_name_stays_one_key() {
    let name = "a\": {}\n  b #";
    let rendered = Format::NoCloud.render(&network([nic(name, 1, "", "")])).unwrap();
    let parsed: Value = serde_saphyr::from_str(&rendered).unwrap();
    assert!(parsed["ethernets"].as_object().unwrap().keys().eq([name]), "{rendered}");
}

#[test]
fn data_is_written_whole_or_not_at_all() {
    for format in [Format::NoCloud, Format::ConfigDrive] {
        let unmatched = network([nic("n1", 1, "192.0.2.7/24", ""), Nic { mac: None, ..nic("default", 0, "", "") }]);
        assert_eq!(format.render(&unmatched), Err(Advice::NoMac("default".into())));
        let with_routes = |count| {
            let routes = Vec::from_iter((0..count).map(|nth| format!("10.{nth}.0.0/16>192.0.2.1"))).join(" ");
            format.render(&network([nic("n1", 1, "192.0.2.7/24", &routes)]))
        };
        let longest = (0..128).filter_map(|count| with_routes(count).ok()).map(|text| text.len()).max().unwrap();
        assert!((MAX_NETWORK_DATA - 80..=MAX_NETWORK_DATA).contains(&longest), "{longest}");
        assert_eq!(with_routes(128), Err(Advice::TooLarge));
    }
}

#[test]
fn a_users_static_addresses_are_found_in_each_format() {
    let mac = "12:34:56:12:34:56";
    for (text, has_mac) in [
        (format!("version: 2\nethernets:\n  a:\n    match:\n      macaddress: {mac}\n    addresses: [192.0.2.9/24]\n"), true),
        ("\u{feff}network:\r\n  version: 2\r\n  ethernets:\r\n    eth0:\r\n      addresses:\r\n      - 192.0.2.9/24: {label: a}\r\n".into(), false),
        ("ethernets: {eth0: {addresses: [192.0.2.9/24], gateway4: 192.0.2.1}}\nvlans: {v: {addresses: [10.0.0.1/8]}}".into(), false),
        (format!("version: 1\nconfig:\n- {{type: physical, mac_address: '{mac}', subnets: [{{type: static, address: 192.0.2.9/255.255.255.0}}]}}\n- {{type: nameserver, address: [192.0.2.53]}}"), true),
        (json!({"links": [{"id": "a", "ethernet_mac_address": mac}], "networks": [{"link": "a", "ip_address": "192.0.2.9"}]}).to_string(), true),
    ] {
        let device = berth_core::StaticDevice { mac: mac.parse().ok().filter(|_| has_mac), ips: each("192.0.2.9") };
        assert_eq!(static_devices(&text), [device], "{text}");
    }
    for text in ["network: {config: disabled}", "{", ""] {
        assert_eq!(static_devices(text), [], "{text}");
    }
}

#[test]
fn aliases_cannot_multiply_a_users_data() {
    let nested = |depth: usize| {
        let level = |nth: usize| format!("l{nth}: &l{nth} [{}]\n", format!("*l{}, ", nth - 1).repeat(9));
        format!("l0: &l0 x\n{}ethernets: {{a: {{}}}}", String::from_iter((1..depth).map(level)))
    };
    assert_eq!([3, 6].map(|depth| static_devices(&nested(depth)).len()), [1, 0]);
}

#[test]
fn only_the_boot_event_applies_data_again() {
    for (text, expected) in [
        (EACH_BOOT, true),
        ("#cloud-config\npassword: a\nupdates:\n  network:\n    when: ['boot', 'hotplug']\n", true),
        ("#cloud-config\nupdates: {network: {when: [boot-new-instance]}}", false),
        ("#cloud-config\n# updates: {network: {when: [boot]}}", false),
        ("updates: {network: {when: [boot]}}", false),
    ] {
        assert_eq!(applies_each_boot(text), expected, "{text}");
    }
}

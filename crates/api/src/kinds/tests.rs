use berth_core::{Assignment, Given, Interface, IpWant, Link, MacWant, Spelled, Zone};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::cni::places;
use super::kubevirt::VM;
use super::pod::POD;
use super::*;
use crate::names;

fn patched(adapter: &Adapter, object: &Value, assignment: &Assignment) -> Value {
    let mut result = object.clone();
    json_patch::patch(&mut result, &adapter.review(&object.to_string(), None, "default").unwrap().patch(assignment))
        .unwrap();
    result
}

fn assignment(interfaces: usize) -> Assignment {
    let given = |nth| Given {
        mac: Some(format!("02:00:00:00:00:{nth:02x}").parse().unwrap()),
        ips: vec![Spelled::canonical(format!("192.0.2.{nth}/24").parse().unwrap())],
        ..Given::default()
    };
    Assignment {
        interfaces: (0..interfaces).map(given).collect(),
        zone: Some(Zone { name: "a".into(), placed: true, ..Zone::default() }),
    }
}

/// A string map as it may arrive: null, empty, or with keys that have meaning in a JSON pointer.
fn map() -> impl Strategy<Value = Value> {
    proptest::option::of(proptest::collection::btree_map("[~/01a-c\"]{1,4}", ".{0,4}", 0..3)).prop_map(|map| json!(map))
}

proptest! {
    #[test]
    fn a_vms_patch_changes_only_the_intended_fields(
        slots in proptest::collection::btree_set("[~/a-c\"]{1,3}", 1..4), annotations in map(), template in map(), selector in map(), unknown in map(),
    ) {
        let interfaces = Value::from_iter(slots.iter().map(|slot| json!({"name": slot, "future": unknown})));
        let networks = Value::from_iter(slots.iter().map(|slot| json!({"name": slot, "multus": {"networkName": "blue"}})));
        let spec = json!({"domain": {"devices": {"interfaces": interfaces}}, "networks": networks, "nodeSelector": selector});
        let template = json!({"metadata": {"annotations": template}, "spec": spec});
        let vm = json!({"metadata": {"name": "web", "annotations": annotations}, "spec": {"template": template, "future": unknown}});

        let (assignment, mut expected, mut record) = (assignment(slots.len()), vm.clone(), json!({}));
        let template = &mut expected["spec"]["template"];
        for (at, (slot, given)) in slots.iter().zip(&assignment.interfaces).enumerate() {
            template["spec"]["domain"]["devices"]["interfaces"][at]["macAddress"] = json!(given.mac.as_ref().unwrap().text);
            record[slot] = json!([given.ips[0].text]);
        }
        template["spec"]["nodeSelector"][names::ZONE] = "a".into();
        template["metadata"]["annotations"][names::IPS] = record.to_string().into();
        expected["metadata"]["annotations"][names::PLACED] = "a".into();
        prop_assert_eq!(&patched(&VM, &vm, &assignment), &expected);
        prop_assert_eq!(&patched(&VM, &expected, &assignment), &expected);
    }

    #[test]
    fn a_pods_patch_changes_only_the_intended_fields(count in 1..4usize, mut annotations in map(), selector in map(), unknown in map()) {
        let mut elements = vec![json!({"name": "blue", "future": unknown}); count];
        annotations[cni::MULTUS] = json!(elements).to_string().into();
        let pod = json!({"metadata": {"generateName": "web-", "annotations": annotations}, "spec": {"nodeSelector": selector}});

        let (assignment, mut expected) = (assignment(count), pod.clone());
        for (element, given) in elements.iter_mut().zip(&assignment.interfaces) {
            (element["mac"], element["ips"]) = (json!(given.mac.as_ref().unwrap().text), json!([given.ips[0].text]));
        }
        expected["metadata"]["annotations"][cni::MULTUS] = json!(elements).to_string().into();
        expected["metadata"]["annotations"][names::PLACED] = "a".into();
        expected["spec"]["nodeSelector"][names::ZONE] = "a".into();
        prop_assert_eq!(&patched(&POD, &pod, &assignment), &expected);
        prop_assert_eq!(&patched(&POD, &expected, &assignment), &expected);
    }
}

#[test]
fn a_workload_that_says_where_it_runs_is_not_open_to_placement() {
    let term =
        |key| json!({"affinity": {"nodeAffinity": {"required": {"terms": [{"matchExpressions": [{"key": key}]}]}}}});
    for (spec, open) in [
        (json!({}), true),
        (json!({"nodeSelector": {"disk": "fast"}}), true),
        (term("disk"), true),
        (term(names::ZONE), false),
        (json!({"nodeName": "n1"}), false),
        (json!({"nodeSelector": {"kubernetes.io/hostname": "n1"}}), false),
        (json!({"topologySpreadConstraints": [{"topologyKey": names::ZONE}]}), false),
    ] {
        let review =
            POD.review(&json!({"metadata": {"name": "web"}, "spec": spec}).to_string(), None, "default").unwrap();
        assert_eq!(review.new.placement.open, open, "{spec}");
    }
}

/// Each interface that has values or wants any, as `SLOT NETWORK VALUES`, with `+` for each kind that it wants.
fn read_values(adapter: &Adapter, object: &Value) -> Vec<String> {
    let workload = adapter.review(&object.to_string(), None, "ns").unwrap().new;
    assert_eq!(workload.flaws, []);
    let show = |interface: &Interface| {
        let network = if let Link::Network(network) = &interface.link { network.to_string() } else { "primary".into() };
        let values = interface
            .mac
            .get()
            .map(|mac| mac.value.to_string())
            .into_iter()
            .chain(interface.ips.iter().map(|ip| ip.value.ip.to_string()));
        let wants = [
            (matches!(interface.mac_want, MacWant::IfAsked | MacWant::Always), "+mac"),
            (interface.ip_want != IpWant::Never, "+ip"),
        ];
        let words: Vec<_> =
            values.chain(wants.into_iter().filter(|(wants, _)| *wants).map(|(_, word)| word.into())).collect();
        (!words.is_empty())
            .then(|| format!("{} {network} {}", interface.slot, words.join(" ")).replace(MAC, "MAC").replace(IP, "IP"))
    };
    workload.interfaces.iter().filter_map(show).collect()
}

const MAC: &str = "02:00:00:00:00:07";
const IP: &str = "192.0.2.7";

fn guest(annotations: &Value, interface: Value, network: Value) -> Value {
    let spec = json!({"domain": {"devices": {"interfaces": [interface]}}, "networks": [network]});
    json!({"metadata": {"name": "web"}, "spec": {"template": {"metadata": {"annotations": annotations}, "spec": spec}}})
}

#[test]
fn every_place_is_read_on_a_pod_and_on_a_guests_template_and_is_in_the_manual() {
    let (list, element) = (json!([IP]).to_string(), json!([{"name": "blue", "ips": [IP], "mac": MAC}]).to_string());
    let ovn = json!({"ns/blue": {"ip_addresses": [format!("{IP}/24")], "mac_address": MAC}}).to_string();
    let cases = [
        (cni::MULTUS, &*element, "net1 ns/blue MAC IP"),
        (cni::MULTUS_DEFAULT, &element, "eth0 kube-system/blue MAC IP"),
        (cni::CALICO, &list, "eth0 primary IP"),
        ("cni.projectcalico.org/ipAddrsNoIpam", &list, "eth0 primary IP"),
        ("cni.projectcalico.org/hwAddr", MAC, "eth0 primary MAC"),
        (cni::KUBE_OVN, IP, "eth0 primary IP"),
        ("ovn.kubernetes.io/mac_address", MAC, "eth0 primary MAC"),
        ("ovn.kubernetes.io/ip_pool", IP, "eth0 primary IP"),
        ("blue.v2.ns.ovn.kubernetes.io/ip_address", IP, "ns/blue.v2 ns/blue.v2 IP"),
        ("blue.ovn.kubernetes.io/ip_address", IP, "ovn/blue ovn/blue IP"),
        ("blue.ns.ovn.net7.kubernetes.io/ip_address", IP, "net7 ns/blue IP"),
        ("blue.ns.kubernetes.io/mac_address.net7", MAC, "net7 ns/blue MAC"),
        ("k8s.ovn.org/pod-networks", &ovn, "ns/blue ns/blue MAC IP"),
    ];
    for (key, text, expected) in cases {
        let pod = json!({"metadata": {"name": "web", "annotations": {key: text}}, "spec": {"hostNetwork": true}});
        let vm = guest(
            &json!({key: text, "note": null}),
            json!({"name": "eth0", "bridge": {}}),
            json!({"name": "eth0", "pod": {}}),
        );
        assert_eq!([read_values(&POD, &pod), read_values(&VM, &vm)], [[expected]; 2], "{key}");
    }
    let manual = include_str!("../../../../docs/places.md");
    assert_eq!(Vec::from_iter(places::keys().filter(|key| !manual.contains(key.trim_start_matches('*')))), [""; 0]);
}

#[test]
fn berth_gives_nothing_that_would_override_what_is_stated() {
    let shadowed = json!([{"name": "blue", "ips": ["2001:db8::7"], "cni-args": {"ips": [IP]}}]).to_string();
    let infiniband = json!([{"name": "blue", "mac": (["00"; 20].join(":"))}]).to_string();
    for (annotations, expected) in [
        (json!({"blue.ns.kubernetes.io/ip_address": IP}), &["net1 ns/blue +mac", "net1 ns/blue IP"][..]),
        (json!({"blue.ns.kubernetes.io/mac_address": MAC}), &["net1 ns/blue +ip", "net1 ns/blue MAC"]),
        (json!({"blue.ns.kubernetes.io/ip_pool": "10.0.0.1,10.0.0.2"}), &["net1 ns/blue +mac"]),
        (json!({"berth.dev/ip-pool": "a", "ovn.kubernetes.io/vip": "a"}), &["net1 ns/blue +mac +ip"]),
        (json!({cni::MULTUS: shadowed}), &["net1 ns/blue 2001:db8::7 +mac +ip", "net1 ns/blue IP"]),
        (json!({cni::MULTUS: infiniband}), &["net1 ns/blue +mac +ip"]),
    ] {
        let mut pod = json!({"metadata": {"name": "web", "annotations": {cni::MULTUS: "blue"}}});
        json_patch::merge(&mut pod["metadata"]["annotations"], &annotations);
        assert_eq!(read_values(&POD, &pod), expected, "{annotations}");
    }
}

#[test]
fn a_guests_interface_wants_a_mac_unless_it_takes_over_the_pods() {
    let (pod, blue) = (json!({"name": "n1", "pod": {}}), json!({"name": "n1", "multus": {"networkName": "blue"}}));
    let default = json!({"name": "n1", "multus": {"networkName": "blue", "default": true}});
    let annotations = json!({kubevirt::ADDRESSES: json!({"n1": [IP]}).to_string()});
    for (binding, network, expected) in [
        ("masquerade", &pod, &["n1 primary +mac", "n1 primary IP"][..]),
        ("binding", &pod, &["n1 primary +mac", "n1 primary IP"]),
        ("model", &pod, &["n1 primary +mac", "n1 primary IP"]),
        ("bridge", &pod, &["n1 primary IP"]),
        ("bridge", &blue, &["n1 ns/blue +mac +ip", "n1 ns/blue IP"]),
        ("bridge", &default, &["n1 kube-system/blue +mac +ip", "n1 kube-system/blue IP"]),
    ] {
        let vm = guest(&annotations, json!({"name": "n1", binding: {}}), network.clone());
        assert_eq!(read_values(&VM, &vm), expected, "{binding} on {network}");
    }
}

#[test]
fn kube_ovns_subnet_holds_for_an_attachment_and_its_mark_excuses_no_value() {
    let key = |name: &str| format!("blue.ns.ovn.kubernetes.io/{name}");
    let annotations =
        json!({cni::MULTUS: "blue", key("logical_switch"): "lab", key("ip_address"): IP, key("allocated"): "true"});
    let pod = json!({"metadata": {"name": "web", "annotations": annotations}}).to_string();
    for old in [None, Some(&*pod)] {
        let interfaces = POD.review(&pod, old, "ns").unwrap().new.interfaces;
        let read =
            interfaces.iter().map(|interface| (interface.subnet.as_str(), interface.ips.len(), interface.assigned));
        assert_eq!(Vec::from_iter(read), [("lab", 0, false), ("lab", 1, true)]);
    }
}

#[test]
fn an_object_that_cannot_be_read_is_not_excused_by_its_stored_version() {
    let garbled = json!({"metadata": {"name": "web"}, "spec": {"template": 7}}).to_string();
    let Review { new, old, .. } = VM.review(&garbled, Some(&garbled), "ns").unwrap();
    assert_eq!((new.flaws.len(), old.unwrap().flaws.len()), (1, 0));
}

#[test]
fn labels_are_kept_whole_or_the_object_is_unreadable_and_a_report_is_kept_in_proportion() {
    let seen = |count: usize, value: &str| {
        let labels = Value::from_iter((0..count).map(|nth| (format!("label-{nth:04}"), value)));
        let ips = Vec::from_iter((0..1000).map(|nth| format!("10.0.{}.{}", nth >> 8, nth & 0xff)));
        let annotations = json!({cni::MULTUS_STATUS: json!([{"name": "ns/blue", "ips": ips}]).to_string()});
        let metadata = json!({"name": "web", "labels": labels, "annotations": annotations});
        POD.parse(&json!({"metadata": metadata, "spec": {"nodeSelector": {names::ZONE: "a"}}}).to_string()).unwrap()
    };
    let short = seen(1000, "x").sighting.unwrap();
    assert_eq!((short.placed.unwrap().labels.get("label-0999"), short.carried.len()), (Some("x"), 32));
    assert!(seen(1000, &"x".repeat(63)).unread.unwrap().ends_with("longer than the 64 KiB allowed"));
}

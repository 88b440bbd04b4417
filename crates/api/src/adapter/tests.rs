use berth_core::{Assignment, Given, Spelled, Zone};
use proptest::prelude::*;
use serde_json::{Value, json};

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
        slots in proptest::collection::btree_set("[~/a-c\"]{1,3}", 1..4), own in map(), template in map(), selector in map(), unknown in map(),
    ) {
        let interfaces = Value::from_iter(slots.iter().map(|slot| json!({"name": slot, "future": unknown})));
        let networks = Value::from_iter(slots.iter().map(|slot| json!({"name": slot, "multus": {"networkName": "blue"}})));
        let spec = json!({"domain": {"devices": {"interfaces": interfaces}}, "networks": networks, "nodeSelector": selector});
        let template = json!({"metadata": {"annotations": template}, "spec": spec});
        let vm = json!({"metadata": {"name": "web", "annotations": own}, "spec": {"template": template, "future": unknown}});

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
    fn a_pods_patch_changes_only_the_intended_fields(count in 1..4usize, mut own in map(), selector in map(), unknown in map()) {
        let mut elements = vec![json!({"name": "blue", "future": unknown}); count];
        own[names::MULTUS] = json!(elements).to_string().into();
        let pod = json!({"metadata": {"generateName": "web-", "annotations": own}, "spec": {"nodeSelector": selector}});

        let (assignment, mut expected) = (assignment(count), pod.clone());
        for (element, given) in elements.iter_mut().zip(&assignment.interfaces) {
            (element["mac"], element["ips"]) = (json!(given.mac.as_ref().unwrap().text), json!([given.ips[0].text]));
        }
        expected["metadata"]["annotations"][names::MULTUS] = json!(elements).to_string().into();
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

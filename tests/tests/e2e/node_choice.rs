//! A VM or a pod goes only to a zone in which it could run.

use crate::harness::*;

fn vm_pool(more: Value) -> Value {
    pool("DomainPool", "zones", merge(json!({"kinds": ["VirtualMachine", "Pod"]}), more))
}

fn listed() -> Value {
    json!({"domains": ZONES.map(|name| json!({"name": name}))})
}

fn requiring(terms: &[&[Value]]) -> Value {
    let terms = Value::from_iter(terms.iter().map(|all| json!({"matchExpressions": all})));
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
}

#[test]
fn selectors_affinity_and_taints_decide_which_zones_are_open() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let node = |name: &str, zone, labels: Value, taint: Option<&str>| {
            let taints = Vec::from_iter(taint.map(|effect| json!({"key": "team", "value": "db", "effect": effect})));
            let node =
                merge(ready_node(name, zone), json!({"metadata": {"labels": labels}, "spec": {"taints": taints}}));
            labelled(node, "kubevirt.io/schedulable", if name == "plain" { "false" } else { "true" })
        };
        let nodes = [
            node("tainted", "zone-a", json!({"cores": "64"}), Some("NoSchedule")),
            node("small", "zone-b", json!({"cores": "8", "disk": "ssd"}), Some("PreferNoSchedule")),
            node("gpu", "zone-c", json!({"cores": "32", "gpu": "true"}), None),
            node("plain", "zone-c", json!({"disk": "ssd"}), None),
        ];
        create_all(bed, nodes).await?;
        bed.start_pods().await?;
        let pool = bed.add_pool(&vm_pool(json!({}))).await?;
        let test = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
        let tolerating = |toleration| json!({"tolerations": [toleration]});
        let near = json!({"topologyKey": "rack", "labelSelector": {}});
        let cases = [
            (json!({}), "bc"),
            (json!({"nodeSelector": {"gpu": "true"}}), "c"),
            (json!({"nodeSelector": {"disk": "ssd"}}), "b"),
            (json!({"nodeSelector": {"gpu": "true", "disk": "ssd"}}), ""),
            (tolerating(json!({"key": "team", "value": "db"})), "abc"),
            (tolerating(json!({"operator": "Exists"})), "abc"),
            (tolerating(json!({"key": "team", "value": "web"})), "bc"),
            (tolerating(json!({"key": "team", "operator": "Exists", "effect": "NoExecute"})), "bc"),
            (requiring(&[&[test("cores", "Gt", &["8"])]]), "c"),
            (requiring(&[&[test("gpu", "DoesNotExist", &[]), test("cores", "Lt", &["99"])]]), "b"),
            (requiring(&[&[test("gpu", "Exists", &[])], &[test("cores", "In", &["8", "64"])]]), "bc"),
            (requiring(&[&[test("cores", "NotIn", &["8"])]]), "c"),
            (json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [near]}}}), ""),
        ];
        for domains in [json!({}), listed()] {
            bed.edit_pool(&pool, domains).await?;
            for (spec, expected) in &cases {
                let tried = bed.api.dry_run(&with_guest(vm("probe", &[]), spec.clone())).await?.object()?;
                let why = tried["metadata"]["annotations"]["berth.dev/placed-because"].as_str().unwrap_or_default();
                let open =
                    String::from_iter("abc".chars().filter(|zone| why.contains(&format!(r#""zone-{zone}" has 0"#))));
                assert_eq!(
                    (open.as_str(), zone_of(&tried).is_some()),
                    (*expected, !expected.is_empty()),
                    "{spec}: {why}"
                );
            }
        }
        let gpu = |object| with_guest(object, json!({"nodeSelector": {"gpu": "true"}}));
        assert_eq!(per_zone(&create_all(bed, vms("gpu", 3, &[]).into_iter().map(gpu)).await?, ZONES), [0, 0, 3]);
        let pod = merge(
            annotated(plain_pod("gpu"), "berth.dev/domain-pool", "zones"),
            json!({"spec": {"nodeSelector": {"gpu": "true"}}}),
        );
        assert_eq!(zone_of(&bed.api.create(&pod).await?).unwrap(), "zone-c");
        let nowhere = with_guest(vm("nowhere", &[]), json!({"nodeSelector": {"gpu": "ture"}}));
        bed.api.try_create(&nowhere).await?.warned(r#""zone-c" has no node that it could run on"#).map(drop)
    })
}

#[test]
fn a_vm_whose_instancetype_has_a_node_selector_gets_none() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&vm_pool(listed())).await?;
        let of = |name, instancetype: Value| merge(vm(name, &[]), json!({"spec": {"instancetype": instancetype}}));
        let inferred = of("inferred", json!({"inferFromVolume": "disk"}));
        assert!(zone_of(&bed.api.dry_run(&inferred).await?.object()?).is_some());
        let selecting = object("instancetypes", "gpu", json!({"nodeSelector": {"gpu": "true"}}))?;
        let revision =
            merge(object("controllerrevisions", "gpu-1", Value::Null)?, json!({"data": selecting, "revision": 1}));
        let plain = within("", object("clusterinstancetypes", "gpu", json!({}))?);
        create_all(bed, [selecting, revision, plain]).await?;
        let namespaced = json!({"kind": "virtualmachineinstancetype", "name": "gpu"});
        for (vm, why) in [
            (of("own", namespaced.clone()), "its instancetype has a nodeSelector"),
            (of("restored", json!({"name": "gpu", "revisionName": "gpu-1"})), "its instancetype has a nodeSelector"),
            (of("early", json!({"name": "missing"})), "its instancetype does not exist"),
            (inferred, "is yet to be inferred"),
        ] {
            assert_eq!(zone_of(&bed.api.try_create(&vm).await?.warned(why)?), None);
        }
        let placed = bed.api.create(&of("placed", json!({"name": "gpu"}))).await?;
        assert!(zone_of(&placed).is_some());
        let edited = bed
            .api
            .try_patch(&placed, &json!({"spec": {"instancetype": namespaced}}))
            .await?
            .warned("it now has no zone")?;
        assert_eq!(edited["spec"]["template"]["spec"]["nodeSelector"], Value::Null);
        bed.await_empty().await
    })
}

#[test]
fn a_vm_that_asks_for_a_zone_later_stays_where_it_runs_and_with_its_volumes() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let tied = annotated(volume_claim("tied", json!({})), "volume.kubernetes.io/selected-node", "b");
        create_all(bed, [ready_node("b", "zone-b"), ready_node("x", "zone-x"), tied]).await?;
        bed.start_pods().await?;
        let mut all =
            create_all(bed, ["first", "second", "outside", "starting", "stopped"].map(|name| vm(name, &[]))).await?;
        for (guest, node) in all.iter().zip([Some("b"), Some("b"), Some("x"), None]) {
            let phase = if node.is_some() { "Running" } else { "Scheduling" };
            bed.api.set_status(&bed.start_guest(guest).await?.0, json!({"phase": phase, "nodeName": node})).await?;
        }
        let mounting =
            json!({"nodeSelector": {ZONE: "zone-b"}, "volumes": [{"name": "disk", "dataVolume": {"name": "tied"}}]});
        all.push(bed.api.create(&with_guest(vm("mounting", &[]), mounting)).await?);
        bed.add_pool(&vm_pool(json!({"domains": [{"name": "zone-a"}, {"name": "zone-b", "capacity": 1}]}))).await?;
        let asking = with_guest(annotated(json!({}), "berth.dev/domain-pool", "zones"), json!({"nodeSelector": null}));
        for (guest, (zone, warning)) in all.iter().zip([
            (Some("zone-b"), "past its capacity"),
            (Some("zone-b"), "past its capacity"),
            (None, r#"it runs in "zone-x""#),
            (None, "it is starting"),
            (Some("zone-a"), ""),
            (None, "volumes"),
        ]) {
            let edited = bed.api.try_patch(guest, &asking).await?.warned(warning)?;
            assert_eq!(zone_of(&edited).as_deref(), zone, "{}", name_of(guest));
        }
        Ok(())
    })
}

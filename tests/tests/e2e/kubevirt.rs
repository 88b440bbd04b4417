//! A VM's values through its life. The tests play KubeVirt's controller.

use crate::harness::*;

async fn add_pools(bed: &Testbed, more: Value) -> Result<[Value; 2]> {
    Ok([
        bed.add_pool(&merge(macs(100), json!({"spec": more}))).await?,
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", more)).await?,
    ])
}

fn with_interfaces(interfaces: &[&str]) -> Value {
    json!({"spec": {"template": {"spec": guest(interfaces)}}})
}

#[test]
fn launchers_receive_the_vms_addresses_through_hot_plug_and_migration_and_imitators_do_not() -> Result<()> {
    with_berth(async |bed| {
        add_pools(bed, json!({})).await?;
        let web = bed.api.create(&vm("web", &["default", "n1"])).await?;
        let (vmi, source) = bed.start_guest(&web).await?;
        assert_eq!((ips_of(&source), ips_of(&source).len()), (ips_of(&web), 1));

        bed.api.try_create(&launcher(&vmi)).await?.refused(403, r#"is held by VirtualMachine "web""#)?;
        let mut elements = attachments(&source);
        elements[0].as_object_mut().unwrap().retain(|key, _| key != "mac" && key != "ips");
        let imitator = annotated(launcher(&vmi), MULTUS, &json!(elements).to_string());
        let mut orphan = imitator.clone();
        orphan["metadata"]["ownerReferences"][0]["uid"] = "another".into();
        assert_eq!(ips_of(&bed.kubevirt().post(&orphan, "?dryRun=All").await?.object()?), [""; 0]);
        let imitator = bed.api.create(&imitator).await?;
        assert!(ips_of(&imitator).len() == 1 && ips_of(&imitator) != ips_of(&web));
        bed.api.delete(&imitator).await?;

        // KubeVirt copies the new interface to the VMI, generates the pod's annotation again, and migrates.
        let web = bed.api.patch(&web, &with_interfaces(&["default", "n1", "n2"])).await?;
        let vmi = bed.kubevirt().patch(&vmi, &json!({"spec": web["spec"]["template"]["spec"]})).await?;
        let source = bed.kubevirt().patch(&source, &annotated(json!({}), MULTUS, &launcher_networks(&vmi))).await?;
        let target = bed.kubevirt().create(&launcher(&vmi)).await?;
        assert_eq!((ips_of(&source), ips_of(&target), ips_of(&web).len()), (ips_of(&web), ips_of(&web), 2));
        let all = values_of([&web]);
        bed.await_bound(&all).await?;
        audit(bed).await?;

        // The guest still has what its VM's spec has lost.
        bed.api.delete(&source).await?;
        let web = bed.api.patch(&web, &with_interfaces(&["n1"])).await?;
        stays_bound(bed, &all).await?;
        assert_eq!(bed.leader().await?.metric("berth_duplicate_values").await?, 0.0);
        bed.api.delete(&vmi).await?;
        let last_carrier_goes = Instant::now();
        bed.api.delete(&target).await?;
        bed.await_bound(&values_of([&web])).await?;
        assert!(last_carrier_goes.elapsed() >= HOLD);
        Ok(())
    })
}

fn bare_vmi(name: &str, spec: &Value) -> Value {
    json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": metadata(name), "spec": spec})
}

#[test]
fn a_bare_vmi_gets_values_and_its_migration_to_another_namespace_is_no_duplicate() -> Result<()> {
    with_berth(async |bed| {
        add_pools(bed, json!({"duplicates": "Warn"})).await?;
        bed.api.create(&namespace("other", json!({}))).await?;
        let source = bed.api.create(&bare_vmi("bare", &guest(&["n1"]))).await?;
        let pod = bed.kubevirt().create(&launcher(&source)).await?;
        assert_eq!((values_of([&pod]), values_of([&source]).len()), (values_of([&source]), 2));
        let copy =
            annotated(bare_vmi("bare", &source["spec"]), "berth.dev/ips", &json!({"n1": ips_of(&source)}).to_string());
        let target = bed.api.create(&within("other", copy)).await?;
        bed.await_bound(&values_of([&source, &target])).await?;
        let leader = bed.leader().await?;
        await_metric(&leader, "berth_duplicate_values", 2.0).await?;

        let state =
            json!({"migrationState": {"sourceState": {"migrationUID": "m1"}, "targetState": {"migrationUID": "m2"}}});
        for vmi in [&source, &target] {
            bed.api.set_status(vmi, state.clone()).await?;
        }
        await_metric(&leader, "berth_duplicate_values", 0.0).await?;
        audit(bed).await?;
        for object in [&source, &pod] {
            bed.api.delete(object).await?;
        }
        bed.await_bound(&values_of([&target])).await
    })
}

/// An object as a backup has it.
fn saved(object: &Value) -> Value {
    let own = &object["metadata"];
    let metadata = json!({"name": own["name"], "namespace": own["namespace"], "annotations": own["annotations"]});
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]})
}

#[test]
fn a_clone_gets_new_values_and_a_cluster_is_restored_into_paused_pools() -> Result<()> {
    with_berth(async |bed| {
        let pools = add_pools(bed, json!({})).await?;
        let mut live = create_all(bed, [vm("web", &["n1"]), pod("job", "blue")]).await?;
        let mut copy = merge(saved(&live[0]), json!({"metadata": {"name": "copy"}}));
        bed.api.try_create(&copy).await?.refused(403, r#"is held by VirtualMachine "web""#)?;
        copy["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"][0]["macAddress"] = "".into();
        let clone = bed.api.try_create(&copy).await?;
        assert!(clone.warnings.concat().contains("is replaced"), "{clone:?}");
        live.push(clone.object()?);
        let values = values_of(&live);
        assert_eq!(values.iter().collect::<std::collections::BTreeSet<_>>().len(), 5);
        bed.await_bound(&values).await?;
        for block in bed.api.list("blocks", "").await? {
            assert_eq!(block["metadata"]["labels"]["velero.io/exclude-from-backup"], "true");
        }

        for object in live.iter().chain(&pools) {
            bed.api.delete(object).await?;
        }
        bed.await_empty().await?;
        for pool in &pools {
            bed.add_pool(&merge(saved(pool), json!({"spec": {"paused": true}}))).await?;
        }
        bed.api.try_create(&vm("eager", &["n1"])).await?.refused(403, "is paused")?;
        assert_eq!(values_of(&create_all(bed, live.iter().map(saved)).await?), values);
        for pool in &pools {
            bed.edit_pool(pool, json!({"paused": false})).await?;
        }
        live.push(eventually("picking resumes", async || bed.api.create(&vm("eager", &["n1"])).await).await?);
        bed.await_bound(&values_of(&live)).await?;
        audit(bed).await
    })
}

#[test]
fn a_vm_holds_what_its_next_vmi_and_its_launcher_may_have_and_has_one_seat() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        bed.add_pool(&pool("IpPool", "calico", json!({"ranges": ["10.1.0.7"], "prefix": 16, "delivery": "Calico"})))
            .await?;
        let zones = json!({"kinds": ["VirtualMachine", "Pod"], "domains": [{"name": "zone-a"}]});
        bed.add_pool(&pool("DomainPool", "zones", zones)).await?;
        let template = json!({"metadata": {"annotations": {"cni.projectcalico.org/ipAddrs": r#"["10.1.0.7"]"#, "berth.dev/domain-pool": "zones"}}});
        let web =
            merge(vm("web", &["default", "n1"]), json!({"spec": {"runStrategy": "Always", "template": template}}));
        let web = bed.api.create(&web).await?;
        let held = |vm: &Value| [values_of([vm]), vec!["10.1.0.7".into()]].concat();
        bed.await_bound(&held(&web)).await?;
        bed.api
            .try_create(&annotated(plain_pod("next"), "berth.dev/ip-pool", "calico"))
            .await?
            .refused(403, "is full")?;

        // Until KubeVirt has seen the edit, it can still make a VMI with the old interface.
        let sent = Instant::now();
        let web = bed.api.patch(&web, &with_interfaces(&["default"])).await?;
        bed.await_bound(&held(&web)).await?;
        assert!(sent.elapsed() >= HOLD);

        bed.start_guest(&web).await?;
        stays_bound(bed, &held(&web)).await?;
        audit(bed).await
    })
}

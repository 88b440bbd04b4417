//! A VM's values through its life. The tests play KubeVirt's controller.

use crate::harness::*;

fn with_interfaces(interfaces: &[&str]) -> Value {
    json!({"spec": {"template": {"spec": guest(interfaces)}}})
}

/// Returns the VM `web`, with two MACs and an address, its VMI and its launcher pod.
async fn running(bed: &Testbed) -> Result<(Value, Value, Value)> {
    bed.add_pools([macs(100), blue_pool()]).await?;
    let web = bed.api.create(&vm("web", &["default", "n1"])).await?;
    assert_eq!((macs_of(&web).len(), ips_of(&web).len()), (2, 1));
    bed.start_guest(&web).await.map(|(vmi, launcher)| (web, vmi, launcher))
}

#[test]
fn a_launcher_receives_its_vms_address() -> Result<()> {
    with_berth(async |bed| {
        let (web, _, launcher) = running(bed).await?;
        assert_eq!(ips_of(&launcher), ips_of(&web));
        Ok(())
    })
}

#[test]
fn a_pod_that_imitates_a_launcher_gets_none_of_the_vms_values() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi, source) = running(bed).await?;
        bed.api.try_create(&launcher(&vmi)).await?.refused(403, r#"is held by VirtualMachine "web""#)?;
        let mut elements = attachments(&source);
        elements[0].as_object_mut().unwrap().retain(|key, _| key != "mac" && key != "ips");
        let imitator = annotated(launcher(&vmi), MULTUS, &json!(elements).to_string());
        let mut orphan = imitator.clone();
        orphan["metadata"]["ownerReferences"][0]["uid"] = "another".into();
        let orphan = bed.kubevirt().dry_run(&orphan).await?.object()?;
        assert_eq!((attachments(&orphan).len(), ips_of(&orphan).len()), (1, 0));
        let imitator = bed.api.create(&imitator).await?;
        assert!(ips_of(&imitator).len() == 1 && ips_of(&imitator) != ips_of(&web));
        Ok(())
    })
}

#[test]
fn a_hot_plugged_address_reaches_both_ends_of_the_migration() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi, source) = running(bed).await?;
        // KubeVirt copies the new interface to the VMI, generates the pod's annotation again, and migrates.
        let web = bed.api.patch(&web, &with_interfaces(&["default", "n1", "n2"])).await?;
        let vmi = bed.kubevirt().patch(&vmi, &json!({"spec": web["spec"]["template"]["spec"]})).await?;
        let source = bed.kubevirt().patch(&source, &annotated(json!({}), MULTUS, &launcher_networks(&vmi))).await?;
        let target = bed.kubevirt().create(&launcher(&vmi)).await?;
        assert_eq!((ips_of(&source), ips_of(&target), ips_of(&web).len()), (ips_of(&web), ips_of(&web), 2));
        bed.await_bound(&values_of([&web])).await?;
        audit(bed).await?;
        // A real duplicate shows that the reconciler has counted since.
        create_all(bed, ["a", "b"].map(|name| within("kube-system", vm_with_mac(name, "0a:00:00:00:00:01")))).await?;
        await_event(bed, "Duplicate", "a").await?;
        await_metric(&bed.leader().await?, "berth_duplicate_values", 1.0).await
    })
}

#[test]
fn a_removed_interfaces_values_are_freed_a_hold_after_the_guest_is_gone() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi, source) = running(bed).await?;
        let target = bed.kubevirt().create(&launcher(&vmi)).await?;
        bed.await_bound(&values_of([&web])).await?;
        bed.api.delete(&source).await?;
        let shrunk = bed.api.patch(&web, &with_interfaces(&["default"])).await?;
        stays_bound(bed, &values_of([&web])).await?;
        assert_eq!(bed.leader().await?.metric("berth_duplicate_values").await?, 0.0);
        bed.api.delete(&vmi).await?;
        let last_carrier_goes = Instant::now();
        bed.api.delete(&target).await?;
        bed.await_bound(&values_of([&shrunk])).await?;
        assert!(last_carrier_goes.elapsed() >= HOLD);
        Ok(())
    })
}

/// Until KubeVirt has seen the edit, it can still make a VMI with the old interface.
#[test]
fn a_vm_that_is_asked_to_run_keeps_a_removed_interfaces_values_for_a_hold() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        let web = merge(vm("web", &["default", "n1"]), json!({"spec": {"runStrategy": "Always"}}));
        let web = bed.api.create(&web).await?;
        bed.await_bound(&values_of([&web])).await?;
        let sent = Instant::now();
        let web = bed.api.patch(&web, &with_interfaces(&["default"])).await?;
        bed.await_bound(&values_of([&web])).await?;
        assert!(sent.elapsed() >= HOLD);
        Ok(())
    })
}

#[test]
fn a_vm_holds_its_launchers_primary_address_and_one_seat_for_both() -> Result<()> {
    with_berth(async |bed| {
        let calico = pool("IpPool", "calico", json!({"ranges": ["10.1.0.7"], "prefix": 16, "delivery": "Calico"}));
        let zones = json!({"kinds": ["VirtualMachine", "Pod"], "domains": [{"name": "zone-a"}]});
        bed.add_pools([macs(1), calico, pool("DomainPool", "zones", zones)]).await?;
        let web = merge(vm("web", &["default"]), json!({"spec": {"runStrategy": "Always"}}));
        let web = templated(templated(web, tenant::CALICO, r#"["10.1.0.7"]"#), "berth.dev/domain-pool", "zones");
        let (web, held) = (bed.api.create(&web).await?, [&mac(0), "10.1.0.7", "zone-a"]);
        bed.await_bound(&held).await?;
        let next = annotated(plain_pod("next"), "berth.dev/ip-pool", "calico");
        bed.api.try_create(&next).await?.refused(403, "is full")?;
        bed.start_guest(&web).await?;
        stays_bound(bed, &held).await?;
        audit(bed).await
    })
}

#[test]
fn a_vmi_without_a_vm_gets_values_and_so_does_its_launcher() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(100), blue_pool()]).await?;
        let vmi = bed.api.create(&vmi_of_spec("bare", &guest(&["n1"]))).await?;
        let pod = bed.kubevirt().create(&launcher(&vmi)).await?;
        assert_eq!((values_of([&pod]), values_of([&vmi]).len()), (values_of([&vmi]), 2));
        bed.await_bound(&values_of([&vmi])).await
    })
}

#[test]
fn a_migration_to_another_namespace_is_no_duplicate() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&namespace("other", json!({}))).await?;
        bed.add_pools([macs(100), blue_pool()].map(|pool| merge(pool, json!({"spec": {"duplicates": "Warn"}}))))
            .await?;
        let source = bed.api.create(&vmi_of_spec("bare", &guest(&["n1"]))).await?;
        let pod = bed.kubevirt().create(&launcher(&source)).await?;
        let copy = annotated(
            vmi_of_spec("bare", &source["spec"]),
            "berth.dev/ips",
            &json!({"n1": ips_of(&source)}).to_string(),
        );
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

//! What Berth does about a VM that cannot be scheduled in its zone.

use crate::harness::*;

fn granting_the_right() -> Value {
    json!({"rights": {"replace": true}})
}

/// Adds a pool that replaces, with `zone-a` alone for now, and addresses for two zones.
async fn add_pools(bed: &Testbed) -> Result<()> {
    let spec = json!({
        "kinds": ["VirtualMachine"], "domains": [{"name": "zone-a"}], "onFailure": "Replace", "provisionTimeout": "1s",
    });
    let addresses = |zone, range| ip_pool(zone, range, json!({"domain": zone}));
    let (a, b) = (addresses("zone-a", "10.0.0.0/24"), addresses("zone-b", "10.0.1.0/24"));
    bed.add_pools([pool("DomainPool", "zones", spec), macs(10), a, b]).await.map(drop)
}

fn wanted_running(vm: Value) -> Value {
    merge(vm, json!({"spec": {"runStrategy": "Always"}}))
}

/// Gives the pool a second zone, and has the VMs fail in the first.
async fn make_unschedulable(bed: &Testbed, vms: &[&Value]) -> Result<()> {
    let zones = bed.api.get("domainpools", "", "zones").await?;
    bed.edit_pool(&zones, json!({"domains": [{"name": "zone-a"}, {"name": "zone-b"}]})).await?;
    for guest in vms {
        bed.api.set_status(guest, json!({"printableStatus": "ErrorUnschedulable"})).await?;
    }
    Ok(())
}

#[test]
fn a_vm_that_has_never_run_moves_with_new_addresses_once_berth_has_the_right() -> Result<()> {
    with_berth(async |bed| {
        add_pools(bed).await?;
        let new = bed.api.create(&wanted_running(vm("new", &["n1"]))).await?;
        let (vmi, launcher) = bed.start_guest(&new).await?;
        make_unschedulable(bed, &[&new]).await?;
        await_saying(bed, "NotReplaced", "new", "Berth lacks the right").await?;
        bed.release("upgrade", &quick(granting_the_right())).await?;
        await_saying(bed, "Moved", "new", r#"moved from "zone-a" to "zone-b""#).await?;
        let moved = bed.api.set_status(&new, json!({"printableStatus": "Running"})).await?;
        assert!(zone_of(&moved).unwrap() == "zone-b" && ips_of(&moved)[0].starts_with("10.0.1."), "{moved}");
        assert_eq!((macs_of(&moved), &moved["metadata"]["uid"]), (macs_of(&new), &new["metadata"]["uid"]));
        await_gone(bed, &vmi).await?;
        bed.api.delete(&launcher).await?;
        bed.await_bound(&values_of([&moved])).await
    })
}

/// Checks that an unschedulable VM stays as it is, with this reason given.
async fn stays(bed: &Testbed, guest: &Value, why: &str) -> Result<()> {
    make_unschedulable(bed, &[guest]).await?;
    await_saying(bed, "NotReplaced", name_of(guest), why).await?;
    assert_eq!(values_of([&bed.api.reread(guest).await?.object()?]), values_of([guest]));
    bed.await_bound(&values_of([guest])).await
}

#[test]
fn a_vm_that_has_run_stays() -> Result<()> {
    with_values(granting_the_right(), async |bed| {
        add_pools(bed).await?;
        let veteran = bed.api.create(&wanted_running(vm("veteran", &["n1"]))).await?;
        let is_movable = |vm: &Value| vm["metadata"]["annotations"]["berth.dev/movable"].is_string();
        assert!(is_movable(&veteran));
        bed.api.set_status(&veteran, json!({"printableStatus": "Running"})).await?;
        await_object(bed, &veteran, "it is known to have run", |now| !is_movable(now)).await?;
        stays(bed, &veteran, "it has run").await
    })
}

#[test]
fn a_vm_that_asked_for_an_address_of_its_zone_stays() -> Result<()> {
    with_values(granting_the_right(), async |bed| {
        add_pools(bed).await?;
        let asking = bed.api.create(&wanted_running(vm_with_ip("asking", "10.0.0.200"))).await?;
        stays(bed, &asking, "it asked for an address of that zone").await
    })
}

#[test]
fn a_vm_whose_volume_was_made_in_its_zone_stays() -> Result<()> {
    with_values(granting_the_right(), async |bed| {
        add_pools(bed).await?;
        let volumes = json!({"volumes": [{"name": "disk", "dataVolume": {"name": "disk"}}]});
        let mounting = merge(wanted_running(vm("mounting", &["n1"])), json!({"spec": {"template": {"spec": volumes}}}));
        let mounting = bed.api.create(&mounting).await?;
        // Its volume is made only now, for a node of the zone that it was given.
        bed.api.create(&annotated(volume_claim("disk", json!({})), "volume.kubernetes.io/selected-node", "n1")).await?;
        stays(bed, &mounting, "a volume or a constraint of its own ties it there").await
    })
}

#[test]
fn a_stopped_vm_does_not_fail() -> Result<()> {
    with_berth(async |bed| {
        add_pools(bed).await?;
        let all = create_all(bed, [vm("stopped", &["n1"]), wanted_running(vm("witness", &["n1"]))]).await?;
        make_unschedulable(bed, &[&all[0], &all[1]]).await?;
        await_event(bed, "DomainFailed", "witness").await?;
        await_event(bed, "NotReplaced", "witness").await?;
        assert_eq!(bed.api.events("DomainFailed", "stopped").await?, [""; 0]);
        Ok(())
    })
}

#[test]
fn a_moved_vm_that_kubevirt_would_not_start_again_is_asked_to_restart() -> Result<()> {
    with_values(granting_the_right(), async |bed| {
        add_pools(bed).await?;
        let rerun =
            bed.api.create(&merge(vm("rerun", &[]), json!({"spec": {"runStrategy": "RerunOnFailure"}}))).await?;
        let (vmi, _) = bed.start_guest(&rerun).await?;
        // KubeVirt copies the new zone to the VMI, and its pod keeps the old one.
        let moved_already = json!({"spec": {"nodeSelector": {ZONE: "zone-b"}}});
        bed.stop_leader().await?;
        bed.kubevirt().patch(&vmi, &moved_already).await?;
        bed.api
            .patch(&rerun, &annotated(json!({"spec": {"template": moved_already}}), "berth.dev/placed", "zone-b"))
            .await?;
        bed.start_pods().await?;
        make_unschedulable(bed, &[&rerun]).await?;
        let requests = json!([{"action": "Stop", "uid": vmi["metadata"]["uid"]}, {"action": "Start"}]);
        await_object(bed, &rerun, "it is to restart", |now| now["status"]["stateChangeRequests"] == requests).await?;
        stays_cooling(bed, &[]).await
    })
}

#[test]
fn an_unbound_claim_is_no_zones_fault_unless_it_waits_for_its_pod() -> Result<()> {
    with_berth(async |bed| {
        add_pools(bed).await?;
        let mut all = Vec::new();
        for (name, mode) in [("immediate", "Immediate"), ("waiting", "WaitForFirstConsumer")] {
            let class = json!({"provisioner": "csi.test", "volumeBindingMode": mode});
            let class = within("", merge(object("storageclasses", name, Value::Null)?, class));
            create_all(bed, [class, volume_claim(name, json!({"storageClassName": name}))]).await?;
            let volumes = json!({"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": name}}]});
            all.push(bed.api.create(&with_guest(wanted_running(vm(name, &[])), volumes)).await?);
        }
        make_unschedulable(bed, &[&all[0], &all[1]]).await?;
        await_event(bed, "NotReplaced", "waiting").await?;
        assert_eq!(bed.api.events("DomainFailed", "immediate").await?, [""; 0]);
        Ok(())
    })
}

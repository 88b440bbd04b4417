//! Which zone a VM or a pod gets.

use crate::harness::*;

fn zone_pool() -> Value {
    pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine", "Pod"]}))
}

/// A pool that lists no zone, and a node in each of the three. The one in `zone-c` is not Ready.
async fn two_ready_zones(bed: &Testbed) -> Result<()> {
    bed.add_pool(&zone_pool()).await?;
    for (zone, ready) in [("zone-c", "False"), ("zone-b", "True"), ("zone-a", "True")] {
        let node = bed.api.create(&labelled(node(zone), ZONE, zone)).await?;
        bed.api.set_status(&node, json!({"conditions": [{"type": "Ready", "status": ready}]})).await?;
    }
    await_choice(bed, &vm("probe", &[]), Some("zone-a")).await
}

fn asking(name: &str) -> Value {
    annotated(plain_pod(name), "berth.dev/domain-pool", "zones")
}

#[test]
fn a_vm_is_admitted_with_a_warning_while_no_node_has_a_zone() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&zone_pool()).await?;
        assert_eq!(zone_of(&bed.api.try_create(&vm("early", &[])).await?.warned("no Ready node has a zone")?), None);
        Ok(())
    })
}

#[test]
fn vms_and_pods_spread_over_the_zones_of_ready_nodes() -> Result<()> {
    with_berth(async |bed| {
        two_ready_zones(bed).await?;
        assert_eq!(per_zone(&create_all(bed, vms("vm", 6, &[])).await?, ZONES), [3, 3, 0]);
        assert_eq!(per_zone(&create_all(bed, vec![asking("pod-"); 4]).await?, ZONES), [2, 2, 0]);
        Ok(())
    })
}

#[test]
fn a_controllers_workloads_end_even_however_uneven_the_zones_are() -> Result<()> {
    with_berth(async |bed| {
        two_ready_zones(bed).await?;
        let in_a = merge(asking("own-"), json!({"spec": {"nodeSelector": {ZONE: "zone-a"}}}));
        create_all(bed, vec![in_a; 6]).await?;
        for (api_version, kind, object) in [
            ("apps/v1", "ReplicaSet", asking("web-")),
            ("pool.kubevirt.io/v1alpha1", "VirtualMachinePool", vm("pool-", &[])),
        ] {
            let name = kind.to_lowercase();
            let owner = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name}});
            assert_eq!(per_zone(&create_all(bed, vec![owned_by(&owner, object); 4]).await?, ZONES), [2, 2, 0]);
        }

        Ok(())
    })
}

/// Creates a volume with this node affinity, and a claim of the same name that is bound to it.
async fn add_volume(bed: &Testbed, name: &str, affinity: Value) -> Result<()> {
    let (modes, size) = (["ReadWriteOnce"], json!({"storage": "1Gi"}));
    let csi = json!({"driver": "csi.test", "volumeHandle": name});
    let spec = json!({"accessModes": modes, "capacity": size, "csi": csi, "nodeAffinity": affinity});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
    let spec = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata(name), "spec": spec});
    create_all(bed, [volume, claim]).await.map(drop)
}

#[test]
fn a_workload_that_a_volume_or_a_node_ties_down_gets_no_zone() -> Result<()> {
    with_berth(async |bed| {
        let zonal = json!([{"matchExpressions": [{"key": "csi.test/zone", "operator": "Exists"}]}]);
        add_volume(bed, "zonal", json!({"required": {"nodeSelectorTerms": zonal}})).await?;
        add_volume(bed, "shared", Value::Null).await?;
        two_ready_zones(bed).await?;
        let with_disk = |source: Value| json!({"spec": {"volumes": [merge(source, json!({"name": "disk"}))]}});
        let mounting = |claim: &str| with_disk(json!({"persistentVolumeClaim": {"claimName": claim}}));
        let disk = with_disk(json!({"dataVolume": {"name": "zonal"}}));
        for (object, placed) in [
            (merge(asking("zonal"), mounting("zonal")), false),
            (merge(asking("shared"), mounting("shared")), true),
            (merge(asking("later"), mounting("later")), true),
            (merge(asking("named"), json!({"spec": {"nodeName": "zone-c"}})), false),
            (merge(vm("claim", &[]), json!({"spec": {"template": mounting("zonal")}})), false),
            (merge(vm("disk", &[]), json!({"spec": {"template": disk}})), false),
        ] {
            assert_eq!(zone_of(&bed.api.create(&object).await?).is_some(), placed, "{}", name_of(&object));
        }
        Ok(())
    })
}

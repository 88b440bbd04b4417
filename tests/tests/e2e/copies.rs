//! Clones of VMs, and restores from a backup.

use crate::harness::*;

/// An object as a backup has it.
fn saved(object: &Value) -> Value {
    let meta = &object["metadata"];
    let metadata = json!({"name": meta["name"], "namespace": meta["namespace"], "annotations": meta["annotations"]});
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"]})
}

#[test]
fn a_copy_of_a_live_vm_is_refused_unless_it_drops_the_mac_and_so_gets_new_values() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(100), blue_pool()]).await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        let mut copy = merge(saved(&web), json!({"metadata": {"name": "copy"}}));
        bed.api.try_create(&copy).await?.refused(403, r#"is held by VirtualMachine "web""#)?;
        copy["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"][0]["macAddress"] = "".into();
        let values = values_of([&web, &bed.api.try_create(&copy).await?.warned("is replaced")?]);
        assert_eq!(values.iter().collect::<std::collections::BTreeSet<_>>().len(), 4);
        bed.await_bound(&values).await
    })
}

#[test]
fn kubevirts_clone_gets_an_address_of_its_own_and_loses_the_copied_request() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(100), blue_pool()]).await?;
        let source = bed.api.create(&vm_with_ip("source", "192.0.2.2")).await?;
        for (name, mac) in [("clone", None), ("clone-with-mac", Some("02-aa-00-00-00-01"))] {
            let clone = bed.kubevirt().try_create(&clone_of(&source, name, mac)).await?;
            let clone = clone.warned("192.0.2.2 was copied")?;
            assert!(ips_of(&clone).len() == 1 && ips_of(&clone) != ips_of(&source), "{clone}");
            assert_eq!(clone["metadata"]["annotations"]["berth.dev/request-ips"], Value::Null);
        }
        audit(bed).await
    })
}

#[test]
fn blocks_are_left_out_of_backups() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(100), blue_pool()]).await?;
        bed.await_bound(&values_of([&bed.api.create(&vm("web", &["n1"])).await?])).await?;
        let blocks = bed.api.list("blocks", "").await?;
        let labels = blocks.iter().map(|block| &block["metadata"]["labels"]["velero.io/exclude-from-backup"]);
        assert_eq!(Vec::from_iter(labels), ["true"; 2]);
        Ok(())
    })
}

#[test]
fn a_cluster_is_restored_into_paused_pools_with_the_values_that_it_had() -> Result<()> {
    with_berth(async |bed| {
        let pools = bed.add_pools([macs(100), blue_pool()]).await?;
        let mut live = create_all(bed, [vm("web", &["n1"]), pod("job", "blue")]).await?;
        bed.await_bound(&values_of(&live)).await?;
        for object in live.iter().chain(&pools) {
            bed.api.delete(object).await?;
        }
        bed.await_empty().await?;

        bed.add_pools(pools.each_ref().map(|pool| merge(saved(pool), json!({"spec": {"paused": true}})))).await?;
        bed.api.try_create(&vm("eager", &["n1"])).await?.refused(403, "is paused")?;
        assert_eq!(values_of(&create_all(bed, live.iter().map(saved)).await?), values_of(&live));
        for pool in &pools {
            bed.edit_pool(pool, json!({"paused": false})).await?;
        }
        live.push(eventually("picking resumes", async || bed.api.create(&vm("eager", &["n1"])).await).await?);
        assert_eq!(values_of(&live).len(), 5);
        bed.await_bound(&values_of(&live)).await?;
        audit(bed).await
    })
}

//! Edits keep what an object has, and change only what they mean to.

use crate::harness::*;

async fn add_pools(bed: &Testbed) -> Result<[Value; 3]> {
    let zones = json!({"kinds": ["VirtualMachine"], "domains": [{"name": "zone-a"}, {"name": "zone-b"}]});
    bed.add_pools([macs(100), blue_pool(), pool("DomainPool", "zones", zones)]).await
}

#[test]
fn applying_a_manifest_again_keeps_the_values_and_the_version() -> Result<()> {
    with_berth(async |bed| {
        let pools = add_pools(bed).await?;
        let blank = json!({"spec": {"template": {"metadata": {"creationTimestamp": null}}}});
        let mut applied = Vec::new();
        for (manifest, flags) in [
            (vm("client", &["default", "n1"]), &[][..]),
            (vm("server", &["default", "n1"]), &["--server-side"]),
            (merge(vm("exported", &["default", "n1"]), blank), &[]),
            (pod("client", "blue"), &[]),
            (pod("server", "blue"), &["--server-side", "--force-conflicts"]),
        ] {
            let arguments = [&["apply", "-f", "-"], flags].concat();
            bed.kubectl(&arguments, &manifest.to_string()).await?;
            let first = bed.api.reread(&manifest).await?.object()?;
            assert_eq!(values_of([&first]).len(), if first["kind"] == "Pod" { 1 } else { 4 }, "{first}");
            applied.push((manifest, arguments, first));
        }
        bed.await_bound(&values_of(applied.iter().map(|(.., first)| first))).await?;
        let lines = bed.lines().await?;

        for without_pools in [false, true] {
            for pool in pools.iter().filter(|_| without_pools) {
                bed.api.delete(pool).await?;
            }
            for (manifest, arguments, first) in &applied {
                bed.kubectl(arguments, &manifest.to_string()).await?;
                let again = bed.api.reread(manifest).await?.object()?;
                assert_eq!(values_of([&again]), values_of([first]));
                // Forcing a conflict changes who owns the field, which is stored.
                if !arguments.contains(&"--force-conflicts") {
                    assert_eq!(again, *first);
                }
            }
            assert_eq!(bed.lines().await?, lines);
        }
        Ok(())
    })
}

/// Returns the VM `web` once its two MACs, its address and its seat are bound.
async fn bound_vm(bed: &Testbed) -> Result<Value> {
    add_pools(bed).await?;
    let web = bed.api.create(&vm("web", &["default", "n1"])).await?;
    assert_eq!(values_of([&web]).len(), 4);
    bed.await_bound(&values_of([&web])).await.map(|()| web)
}

/// A patch that gives a VM these interfaces, and omits all that Berth gave it.
fn to(interfaces: &[&str]) -> Value {
    json!({"spec": {"template": {"metadata": null, "spec": merge(guest(interfaces), json!({"nodeSelector": null}))}}})
}

#[test]
fn a_new_interface_gets_values_and_the_others_keep_theirs_by_name() -> Result<()> {
    with_berth(async |bed| {
        let web = bound_vm(bed).await?;
        let grown = bed.api.patch(&web, &to(&["n2", "n1", "default"])).await?;
        assert_eq!(macs_of(&grown)[1..], [macs_of(&web)[1].clone(), macs_of(&web)[0].clone()]);
        assert_eq!((ips_of(&grown).len(), &ips_of(&grown)[0], zone_of(&grown)), (2, &ips_of(&web)[0], zone_of(&web)));
        bed.await_bound(&values_of([&grown])).await
    })
}

#[test]
fn an_edit_that_is_never_stored_frees_nothing_and_keeps_nothing() -> Result<()> {
    with_berth(async |bed| {
        let web = bound_vm(bed).await?;
        bed.api.try_patch(&web, &doomed(to(&["default", "n3"]))).await?.refused(422, "metadata.labels")?;
        assert_eq!(bed.lines().await?.len(), 6);
        bed.await_bound(&values_of([&web])).await
    })
}

#[test]
fn a_removed_interface_gives_its_values_back() -> Result<()> {
    with_berth(async |bed| {
        let web = bound_vm(bed).await?;
        let grown = bed.api.patch(&web, &to(&["n2", "n1", "default"])).await?;
        let shrunk = bed.api.patch(&web, &to(&["n2"])).await?;
        assert_eq!((macs_of(&shrunk), ips_of(&shrunk)), (macs_of(&grown)[..1].into(), ips_of(&grown)[1..].into()));
        bed.await_bound(&values_of([&shrunk])).await
    })
}

#[test]
fn the_domain_pool_none_lifts_a_zone_that_berth_chose() -> Result<()> {
    with_berth(async |bed| {
        let web = bound_vm(bed).await?;
        let lifted = bed.api.patch(&web, &annotated(json!({}), "berth.dev/domain-pool", "none")).await?;
        assert_eq!((zone_of(&lifted), macs_of(&lifted)), (None, macs_of(&web)));
        bed.await_bound(&values_of([&lifted])).await
    })
}

#[test]
fn in_a_disabled_namespace_nothing_is_picked_and_omitted_values_still_come_back() -> Result<()> {
    with_berth(async |bed| {
        let web = bound_vm(bed).await?;
        bed.api.patch(&namespace("default", json!({})), &labelled(json!({}), "berth.dev/allocate", "disabled")).await?;
        let unpicked = async || {
            let path = "/apis/kubevirt.io/v1/namespaces/default/virtualmachines/web?dryRun=All";
            let edited = bed.api.call("PATCH", path, Some(&to(&["default", "n1", "n2"]))).await?.object()?;
            ensure!(values_of([&edited]) == values_of([&web]), "{edited}");
            Ok(())
        };
        eventually("the label is in force", unpicked).await
    })
}

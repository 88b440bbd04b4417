//! Edits keep what an object has, and change only what they mean to.

use crate::harness::*;

async fn add_pools(bed: &Testbed) -> Result<[Value; 3]> {
    let zones = json!({"kinds": ["VirtualMachine"], "domains": [{"name": "zone-a"}, {"name": "zone-b"}]});
    Ok([
        bed.add_pool(&macs(100)).await?,
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({}))).await?,
        bed.add_pool(&pool("DomainPool", "zones", zones)).await?,
    ])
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

#[test]
fn interfaces_come_and_go_by_name() -> Result<()> {
    with_berth(async |bed| {
        add_pools(bed).await?;
        let to = |interfaces: &[&str]| json!({"spec": {"template": {"metadata": null, "spec": merge(guest(interfaces), json!({"nodeSelector": null}))}}});
        let web = bed.api.create(&vm("web", &["default", "n1"])).await?;
        let grown = bed.api.patch(&web, &to(&["n2", "n1", "default"])).await?;
        assert_eq!(macs_of(&grown)[1..], [macs_of(&web)[1].clone(), macs_of(&web)[0].clone()]);
        assert_eq!((ips_of(&grown).len(), &ips_of(&grown)[0], zone_of(&grown)), (2, &ips_of(&web)[0], zone_of(&web)));
        bed.await_bound(&values_of([&grown])).await?;

        // A removal that is never stored frees nothing, and an addition that is never stored takes nothing.
        bed.api.try_patch(&web, &doomed(to(&["default", "n3"]))).await?.refused(422, "metadata.labels")?;
        assert_eq!(bed.lines().await?.len(), 8);
        bed.await_bound(&values_of([&grown])).await?;

        let shrunk = bed.api.patch(&web, &to(&["n2"])).await?;
        assert_eq!((macs_of(&shrunk), ips_of(&shrunk)), (macs_of(&grown)[..1].into(), ips_of(&grown)[1..].into()));
        bed.await_bound(&values_of([&shrunk])).await?;

        let lifted = bed.api.patch(&web, &annotated(json!({}), "berth.dev/domain-pool", "none")).await?;
        assert_eq!((zone_of(&lifted), macs_of(&lifted)), (None, macs_of(&shrunk)));
        bed.await_bound(&values_of([&lifted])).await?;

        // In a disabled namespace nothing is picked, and omitted values still come back.
        let default = bed.api.get("namespaces", "", "default").await?;
        bed.api.patch(&default, &labelled(json!({}), "berth.dev/allocate", "disabled")).await?;
        let unpicked = async || {
            let path = "/apis/kubevirt.io/v1/namespaces/default/virtualmachines/web?dryRun=All";
            let edited = bed.api.call("PATCH", path, Some(&to(&["n2", "n4"]))).await?.object()?;
            ensure!(values_of([&edited]) == values_of([&lifted]), "{edited}");
            Ok(())
        };
        eventually("the label is in force", unpicked).await
    })
}

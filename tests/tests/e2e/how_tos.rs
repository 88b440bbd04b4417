//! Each how-to, followed word for word.

use crate::harness::*;

#[test]
fn my_vm_has_no_address() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&static_network("blue")).await?;
        let selector = json!({"selector": {"matchLabels": {"tier": "web"}}, "networks": ["default/blue"]});
        bed.add_pools([macs(10), ip_pool("blue", "192.0.2.0/24", selector)]).await?;
        let web = bed.api.try_create(&vm("web", &["default", "n1"])).await?.warned("its selector needs tier=web")?;
        bed.follow("no-address.md").await?;
        assert_eq!(ips_of(&bed.api.reread(&web).await?.object()?).len(), 1);
        Ok(())
    })
}

#[test]
fn the_pool_is_full() -> Result<()> {
    with_berth(async |bed| {
        create_all(bed, [static_network("blue"), namespace("lab", json!({}))]).await?;
        let spec = json!({"prefix": 24, "networks": ["default/blue"], "requestOnly": ["192.0.2.13"]});
        bed.add_pool(&ip_pool("blue", "192.0.2.10-192.0.2.13", spec)).await?;
        let pods = [("default", "one"), ("lab", "two"), ("lab", "three")];
        let pods = create_all(bed, pods.map(|(namespace, name)| within(namespace, pod(name, "default/blue")))).await?;
        bed.await_bound(&values_of(&pods)).await?;
        std::fs::write(bed.directory().join("vm.yaml"), vm("web", &["n1"]).to_string())?;
        bed.follow("full-pool.md").await?;
        assert_eq!(ips_of(&bed.api.get("virtualmachines", "default", "web").await?).len(), 1);
        Ok(())
    })
}

#[test]
fn give_a_team_its_own_range() -> Result<()> {
    with_berth(async |bed| {
        create_all(bed, [static_network("blue"), namespace("shop", json!({}))]).await?;
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({"networks": ["default/blue"], "gateway": "192.0.2.1"})))
            .await?;
        std::fs::write(
            bed.directory().join("pod.yaml"),
            merge(pod("web", "default/blue"), json!({"metadata": {"namespace": null}})).to_string(),
        )?;
        bed.follow("team-range.md").await?;
        let asking = pod("other", r#"[{"name": "blue", "ips": ["192.0.2.200/24"]}]"#);
        bed.api.try_create(&asking).await?.refused(403, "which does not serve this namespace")?;
        let address = ips_of(&bed.api.create(&within("shop", pod("own", "default/blue"))).await?).concat();
        assert!((192..=223).any(|last| address == format!("192.0.2.{last}/24")), "{address}");
        Ok(())
    })
}

#[test]
fn who_had_this_address_last_tuesday() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&ip_pool("blue", "192.0.2.7", json!({"prefix": 24}))).await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        bed.await_bound(&["192.0.2.7"]).await?;
        bed.api.dry_run(&vm_with_mac("tried", &mac(1))).await?.refused(403, "is full")?;
        bed.api.delete(&web).await?;
        bed.await_empty().await?;
        await_dry_run(bed, &vm("tried", &["n1"]), "the address is free", |tried| ips_of(tried).len() == 1).await?;
        bed.api.try_create(&doomed(vm("typo", &["n1"]))).await?.refused(422, "metadata.labels")?;
        bed.await_empty().await?;
        bed.api.create(&within("kube-system", pod("old", r#"[{"name": "blue", "ips": ["192.0.2.7/24"]}]"#))).await?;
        let gathered = async || {
            let logs = ["webhook", "reconciler"].map(|component| bed.pods(component)[0].process.logged());
            let log = logs.into_iter().collect::<Result<String>>()?;
            ensure!(log.contains("adopted"), "{log}");
            Ok(std::fs::write(bed.directory().join("berth.log"), log)?)
        };
        eventually("the last line is logged", gathered).await?;
        bed.follow("history.md").await
    })
}

/// Plays Whereabouts as the interop suite shows the real one to behave.
#[test]
fn move_from_whereabouts() -> Result<()> {
    on_own_berth(
        Setup {
            crds: &["virtualmachines", "virtualmachineinstances", "networks", "whereabouts"],
            controllers: true,
            ..Setup::default()
        },
        json!({}),
        async |bed| {
            let ipam = json!({"type": "whereabouts", "range": "192.0.2.10-192.0.2.14/24", "gateway": "192.0.2.1"});
            bed.api.create(&definition("blue", &json!({"type": "bridge", "ipam": ipam}))).await?;
            let (job, web) = (bed.api.create(&pod("job", "blue")).await?, bed.api.create(&vm("web", &["n1"])).await?);
            let (vmi, launcher) = bed.start_guest(&web).await?;
            bed.report(&vmi, &[("n1", "192.0.2.11")]).await?;
            let mut allocations = json!({"14": {"id": "c", "podref": "default/gone", "ifname": "net1"}});
            for (last, pod, interface) in
                [(10, &job, "net1"), (11, &launcher, text(&attachments(&launcher)[0]["interface"])?)]
            {
                let status =
                    json!([{"name": "default/blue", "interface": interface, "ips": [format!("192.0.2.{last}")]}]);
                bed.api.patch(pod, &annotated(json!({}), NETWORK_STATUS, &status.to_string())).await?;
                allocations[last.to_string()] =
                    json!({"id": "a", "podref": format!("default/{}", name_of(pod)), "ifname": interface});
            }
            let spec = json!({"range": "192.0.2.0/24", "allocations": allocations});
            let kind = json!({"apiVersion": "whereabouts.cni.cncf.io/v1alpha1", "kind": "IPPool"});
            bed.api.create(&merge(kind, json!({"metadata": metadata("192.0.2.0-24"), "spec": spec}))).await?;
            bed.kubectl(&["label", "namespace", "default", "berth.dev/allocate=disabled"], "").await?;
            let printed = bed.shell("berth import whereabouts || echo $?").await?;
            assert!(printed.contains("192.0.2.14 of the pod default/gone is not reserved"), "{printed}");
            assert!(printed.ends_with("would get no address; remove its label berth.dev/allocate\n1\n"), "{printed}");
            bed.kubectl(&["label", "namespace", "default", "berth.dev/allocate-"], "").await?;

            bed.follow("whereabouts.md").await?;
            assert_eq!(ips_of(&bed.api.reread(&web).await?.object()?), ["192.0.2.11/24"]);
            await_dry_run(bed, &pod("probe", "blue"), "the pool picks", |tried| ips_of(tried).len() == 1).await?;
            let new = burst(bed, ["one", "two", "three"].map(|name| pod(name, "blue"))).await?;
            assert!(new.iter().all(|reply| reply.warnings.is_empty()), "{new:?}");
            assert_eq!(
                sorted(values_of(new.iter().map(|reply| &reply.body))),
                ["192.0.2.12", "192.0.2.13", "192.0.2.14"]
            );
            bed.api.try_create(&pod("four", "blue")).await?.refused(403, "is full")?;
            audit(bed).await?;
            bed.api.delete(&job).await?;
            await_dry_run(bed, &pod("four", "blue"), "the old pod's address is free", |tried| {
                ips_of(tried) == ["192.0.2.10/24"]
            })
            .await?;
            audit(bed).await
        },
    )
}

#[test]
fn addresses_for_neonvm() -> Result<()> {
    with_berth(async |bed| {
        bed.follow("neonvm.md").await?;
        let db = bed.api.get("neonvms", "default", "db").await?;
        bed.await_ready(&bed.api.get("ippools", "", "overlay").await?).await?;
        let status = bed.api.set_status(&db, json!({"extraNetIP": "10.100.128.1"})).await?["status"].take();
        assert!(text(&status["extraNetIP"])?.starts_with("10.100.0.") && status["extraNetMask"] == "255.255.0.0");
        Ok(())
    })
}

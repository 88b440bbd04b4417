//! Subnets that grow or move, and VMs that get another address or give theirs up.

use crate::harness::*;

const REQUEST: &str = "berth.dev/request-ips";

async fn stop(bed: &Testbed, (vmi, launcher): (Value, Value)) -> Result<()> {
    bed.api.delete(&vmi).await?;
    bed.api.delete(&launcher).await
}

#[test]
fn a_vm_starts_with_the_grown_prefix_and_the_old_broadcast_address_waits_for_those_that_run() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.add_pool(&ip_pool("blue", "192.0.2.0/25", json!({"gateway": "192.0.2.1"}))).await?;
        let [old, web] = [
            bed.api.create(&vm_with_ip("old", "192.0.2.7")).await?,
            bed.api.create(&vm_with_ip("web", "192.0.2.8")).await?,
        ];
        let running = bed.start_guest(&old).await?;
        assert_eq!(ips_of(&running.1), ["192.0.2.7/25"]);

        // Only the old broadcast address is left to pick.
        let grown = json!({"ranges": ["192.0.2.0/24"], "requestOnly": ["192.0.2.2-192.0.2.126", "192.0.2.128/25"]});
        bed.api.patch(&pool, &json!({"spec": grown})).await?;
        await_refusal(bed, &vm_with_ip("new", "192.0.2.127"), 403, "is withheld").await?;
        bed.api.try_create(&vm("new", &["n1"])).await?.refused(403, "is full")?;
        bed.await_status(&pool, json!({"withheld": ["192.0.2.127"]})).await?;

        let started = bed.start_guest(&web).await?;
        assert_eq!([ips_of(&started.0), ips_of(&started.1)], [["192.0.2.8/24"]; 2]);
        assert_eq!(ips_of(&bed.kubevirt().dry_run(&launcher(&running.0)).await?.object()?), ["192.0.2.7/25"]);
        stop(bed, running).await?;
        await_dry_run(bed, &vm("new", &["n1"]), "it is given", |vm| ips_of(vm) == ["192.0.2.127/24"]).await?;

        bed.api.delete(&pool).await?;
        await_dry_run(bed, &vm("new", &["n1"]), "the pool is gone", |vm| ips_of(vm).is_empty()).await?;
        assert_eq!(ips_of(&bed.start_guest(&old).await?.1), ["192.0.2.7/25"]);
        await_saying(bed, "OutsidePools", "old", "192.0.2.7 is in no IpPool").await
    })
}

#[test]
fn a_renumbered_vm_holds_its_old_address_until_its_guest_has_stopped() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(10), blue_pool(), ip_pool("six", "2001:db8::/64", json!({}))]).await?;
        let manifest = vm("web", &["n1", "n2"]).to_string();
        let apply = async || bed.kubectl(&["apply", "--server-side", "-f", "-"], &manifest).await;
        apply().await?;
        let web = bed.api.get("virtualmachines", "default", "web").await?;
        let guest = bed.start_guest(&web).await?;
        assert!(bed.berth(&["renumber", "vm/web"]).await?.contains("Nothing was changed"));
        assert_eq!(bed.api.reread(&web).await?.object()?["spec"], web["spec"]);

        let said = bed.berth(&["renumber", "vm/web", "--interface", "n2", "--pool", "blue", "--apply"]).await?;
        apply().await?;
        let now = bed.api.reread(&web).await?.object()?;
        let (before, after) = (ips_of(&web), ips_of(&now));
        let (gone, new) = (
            Vec::from_iter(before.iter().filter(|ip| !after.contains(ip))),
            Vec::from_iter(after.iter().filter(|ip| !before.contains(ip))),
        );
        assert_eq!((gone, new.len(), macs_of(&now)), (vec![&before[2]], 1, macs_of(&web)));
        assert!(said.contains(new[0]) && now["metadata"]["annotations"].is_null(), "{said} {now}");
        stays_bound(bed, &[values_of([&now]), vec![before[2].replace("/24", "")]].concat()).await?;

        stop(bed, guest).await?;
        assert_eq!(ips_of(&bed.start_guest(&now).await?.1), after);
        bed.await_bound(&values_of([&now])).await
    })
}

#[test]
fn renumbering_says_why_it_cannot_and_changes_nothing() -> Result<()> {
    with_berth(async |bed| {
        let green = pool("IpPool", "green", json!({"ranges": ["198.51.100.0/24"], "networks": ["*/green"]}));
        bed.add_pools([ip_pool("blue", "192.0.2.7-192.0.2.8", json!({})), green]).await?;
        let web = bed.api.create(&vm("web", &["default", "n1"])).await?;
        let free = if ips_of(&web) == ["192.0.2.7/24"] { "192.0.2.8" } else { "192.0.2.7" };
        let migrated =
            templated(vm("migrated", &["n1"]), "network.kubevirt.io/addresses", &json!({"n1": [free]}).to_string());
        assert_eq!(ips_of(&bed.api.create(&migrated).await?), [format!("{free}/24")]);
        for (arguments, why) in [
            (&["vm/web"][..], "is full"),
            (&["vm/web", "--pool", "red"], "does not exist"),
            (&["vm/web", "--pool", "green"], "serves none of these interfaces"),
            (&["vm/web", "--interface", "n7"], "there is no interface \"n7\""),
            (&["vm/web", "--interface", "default"], "they take none"),
            (&["vm/migrated"], "network.kubevirt.io/addresses"),
            (&["vm/nobody"], "there is no VM"),
            (&["pod/web"], "expected a VM"),
        ] {
            let error = bed.berth(&[&["renumber", "--apply"], arguments].concat()).await.unwrap_err();
            assert!(format!("{error:#}").contains(why), "{error:#}");
        }
        assert_eq!(bed.api.reread(&web).await?.object()?, web);
        Ok(())
    })
}

#[test]
fn renumbering_ends_a_request_and_takes_up_a_reservation() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        let web = bed.api.create(&vm_with_ip("web", "192.0.2.7")).await?;
        let spec = json!({"ips": ["192.0.2.99"], "for": {"kind": "VirtualMachine", "name": "web"}});
        bed.api.try_create(&reservation("web", spec)).await?.warned("has 192.0.2.7, and that stays so")?;
        bed.berth(&["renumber", "web", "--apply"]).await?;
        let now = bed.api.reread(&web).await?.object()?;
        assert_eq!(
            (ips_of(&now), &now["metadata"]["annotations"][REQUEST]),
            (vec!["192.0.2.99/24".into()], &Value::Null)
        );
        bed.await_bound(&["192.0.2.99"; 2]).await
    })
}

#[test]
fn a_vm_gives_up_its_address_by_asking_for_none() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        let none = |object| annotated(object, REQUEST, r#"{"n1": []}"#);
        assert_eq!(ips_of(&bed.api.create(&none(vm("bare", &["n1"]))).await?), [""; 0]);
        let web = bed.api.create(&vm("web", &["n1", "n2"])).await?;
        let bare = bed.api.try_patch(&web, &none(json!({}))).await?.warned("is given up")?;
        assert_eq!(ips_of(&bare), ips_of(&web)[1..]);
        bed.await_bound(&values_of([&bare])).await?;
        assert_eq!(ips_of(&bed.start_guest(&bare).await?.1), ips_of(&bare));
        let again = bed.api.patch(&web, &json!({"metadata": {"annotations": {REQUEST: null}}})).await?;
        assert_eq!(ips_of(&again).len(), 2);
        Ok(())
    })
}

/// The steps of docs/renumbering.md.
#[test]
fn a_network_moves_to_another_subnet_with_no_duplicate() -> Result<()> {
    with_berth(async |bed| {
        let old = bed.add_pool(&ip_pool("old", "192.0.2.0/24", json!({}))).await?;
        let all = create_all(bed, vms("vm", 3, &["n1"])).await?;
        let running = bed.start_guest(&all[0]).await?;
        let new = bed.add_pool(&ip_pool("new", "198.51.100.0/24", json!({"priority": 1}))).await?;
        bed.edit_pool(&old, json!({"exclude": ["192.0.2.0/24"]})).await?;
        bed.await_status(&old, json!({"holdersOutside": 3, "outside": 3})).await?;
        assert_eq!(bed.berth(&["list", "--outside"]).await?.lines().count(), 4);

        for vm in &all {
            bed.berth(&["renumber", &format!("vm/{}", name_of(vm)), "--pool", "new", "--apply"]).await?;
        }
        bed.await_status(&old, json!({"holdersOutside": 1})).await?;
        bed.await_status(&new, json!({"holdersOutside": 1, "bound": 3})).await?;
        audit(bed).await?;
        stop(bed, running).await?;
        bed.await_status(&old, json!({"holdersOutside": 0})).await?;
        bed.api.delete(&old).await?;
        let now = bed.api.list("virtualmachines", "default").await?;
        assert!(now.iter().all(|vm| ips_of(vm)[0].starts_with("198.51.100.")));
        bed.await_bound(&values_of(&now)).await
    })
}

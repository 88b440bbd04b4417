//! Values that users bring along.

use crate::harness::*;

#[test]
fn a_supplied_mac_is_kept_as_typed_and_recorded_even_outside_every_pool() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(1)).await?;
        let all = [vm_with_mac("inside", "02-B7-00-00-00-00"), vm_with_mac("outside", "0A00.0000.00FF")];
        assert_eq!(values_of(&create_all(bed, all).await?), ["02-B7-00-00-00-00", "0A00.0000.00FF"]);
        bed.await_bound(&[mac(0), "0a:00:00:00:00:ff".into()]).await
    })
}

#[test]
fn a_mac_that_is_held_is_refused_and_its_holder_is_named_only_to_its_own_namespace() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&namespace("other", json!({}))).await?;
        bed.add_pool(&macs(1)).await?;
        create_all(bed, [vm_with_mac("first", "02-B7-00-00-00-00"), vm_with_mac("outside", "0A00.0000.00FF")]).await?;
        let twin = vm_with_mac("twin", &mac(0));
        bed.api.try_create(&twin).await?.refused(403, r#"is held by VirtualMachine "first""#)?;
        let stranger = bed.api.try_create(&within("other", twin)).await?;
        stranger.refused(403, "is held by an object in another namespace")?;
        assert!(!stranger.message().contains("first"));
        let twin = pod("twin", r#"[{"name": "blue", "mac": "0a:00:00:00:00:ff"}]"#);
        bed.api.try_create(&twin).await?.refused(403, r#"is held by VirtualMachine "outside""#)
    })
}

#[test]
fn an_empty_mac_means_none() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(1)).await?;
        assert_eq!(macs_of(&bed.api.create(&vm_with_mac("blank", "")).await?), [mac(0)]);
        Ok(())
    })
}

/// Gives the one MAC of a pool that allows duplicates to the VMs `first` and `twin`. Returns the first.
async fn held_twice(bed: &Testbed) -> Result<Value> {
    bed.add_pool(&merge(macs(1), json!({"spec": {"duplicates": "Warn"}}))).await?;
    let first = bed.api.create(&vm_with_mac("first", &mac(0))).await?;
    bed.await_bound(&[mac(0)]).await?;
    bed.api.try_create(&vm_with_mac("twin", &mac(0))).await?.warned(r#"is held by VirtualMachine "first""#)?;
    bed.await_bound(&[mac(0), mac(0)]).await?;
    await_metric(&bed.leader().await?, r#"berth_duplicate_values{resource="mac"}"#, 1.0).await.map(|()| first)
}

#[test]
fn a_duplicate_that_the_pool_allows_is_reported_to_both_holders() -> Result<()> {
    with_berth(async |bed| {
        held_twice(bed).await?;
        await_saying(bed, "Duplicate", "first", r#"VirtualMachine "twin""#).await?;
        await_saying(bed, "Duplicate", "twin", r#"VirtualMachine "first""#).await
    })
}

#[test]
fn when_one_of_two_holders_goes_the_other_keeps_the_value() -> Result<()> {
    with_berth(async |bed| {
        bed.api.delete(&held_twice(bed).await?).await?;
        bed.await_bound(&[mac(0)]).await?;
        assert_eq!(bed.lines().await?[0].holder, "VirtualMachine/default/twin");
        bed.api.try_create(&vm("next", &["default"])).await?.refused(403, "is full")?;
        await_event(bed, "DuplicateResolved", "twin").await?;
        await_metric(&bed.leader().await?, "berth_duplicate_values", 0.0).await
    })
}

/// Addresses that the namespace `ours` may not have, each with the reason.
const FORBIDDEN: [(&str, &str); 4] = [
    ("192.0.2.1", "is never given"),
    ("::ffff:192.0.2.1", "is never given"),
    ("192.0.2.150/24", "does not serve this namespace"),
    ("192.0.2.222", "is in no IpPool"),
];

/// Runs a test with the namespaces `ours` and `theirs`, which each have a pool on one subnet.
fn with_two_tenants(test: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    with_berth(async |bed| {
        create_all(bed, ["ours", "theirs"].map(|name| namespace(name, json!({"tenant": name})))).await?;
        let pool = |name, range| {
            let selector = json!({"matchLabels": {"tenant": name}});
            ip_pool(name, range, json!({"prefix": 24, "gateway": "192.0.2.1", "namespaceSelector": selector}))
        };
        bed.add_pools([pool("ours", "192.0.2.1-192.0.2.99"), pool("theirs", "192.0.2.100-192.0.2.199")]).await?;
        test(bed).await
    })
}

fn ours(object: Value) -> Value {
    within("ours", object)
}

/// A patch that says that a VM was given this address.
fn recorded(ip: &str) -> Value {
    templated(json!({}), "berth.dev/ips", &json!({"n1": [ip]}).to_string())
}

#[test]
fn a_vm_gets_neither_the_gateway_nor_another_tenants_address() -> Result<()> {
    with_two_tenants(async |bed| {
        let created = bed.api.create(&ours(vm("own", &["n1"]))).await?;
        for (ip, reason) in FORBIDDEN {
            let requested = annotated(json!({}), "berth.dev/request-ips", &json!({"n1": [ip]}).to_string());
            for (thief, patch) in [(vm("thief", &["n1"]), requested), (vm_with_mac("thief", &mac(0)), recorded(ip))] {
                bed.api.try_patch(&created, &patch).await?.refused(403, reason)?;
                bed.api.try_create(&ours(merge(thief, patch))).await?.refused(403, reason)?;
            }
        }
        bed.await_bound(&values_of([&created])).await
    })
}

#[test]
fn a_pod_gets_neither_the_gateway_nor_another_tenants_address() -> Result<()> {
    with_two_tenants(async |bed| {
        let created = bed.api.create(&ours(pod("own", "blue"))).await?;
        for (ip, reason) in FORBIDDEN {
            for element in [json!({"ips": [ip]}), json!({"IPS": [ip]}), json!({"cni-args": {"ips": [ip]}})] {
                let networks = json!([merge(element, json!({"name": "blue"}))]).to_string();
                bed.api.try_patch(&created, &annotated(json!({}), MULTUS, &networks)).await?.refused(403, reason)?;
                for thief in [
                    annotated(plain_pod("thief"), MULTUS_DEFAULT, &networks),
                    labelled(pod("thief", &networks), "kubevirt.io", "virt-launcher"),
                    annotated(pod("thief", &networks), "berth.dev/ip-pool", "none"),
                ] {
                    bed.api.try_create(&ours(thief.clone())).await?.refused(403, reason).context(thief)?;
                }
            }
        }
        bed.await_bound(&values_of([&created])).await
    })
}

#[test]
fn a_clone_that_copies_a_forbidden_address_gets_one_of_its_own_pool() -> Result<()> {
    with_two_tenants(async |bed| {
        for (ip, _) in FORBIDDEN {
            // Without a MAC it counts as a clone.
            let clone =
                bed.api.dry_run(&ours(merge(vm("clone", &["n1"]), recorded(ip)))).await?.warned("is replaced")?;
            let last: u8 = values_of([&clone])[0].rsplit('.').next().unwrap().parse()?;
            assert!((2..100).contains(&last));
        }
        Ok(())
    })
}

#[test]
fn a_workload_cannot_name_another_tenants_pool() -> Result<()> {
    with_two_tenants(async |bed| {
        let named = annotated(ours(vm("thief", &["n1"])), "berth.dev/ip-pool", "theirs");
        bed.api.try_create(&named).await?.refused(403, "does not serve this namespace")
    })
}

//! Values that users bring along.

use crate::harness::*;

#[test]
fn a_supplied_mac_is_kept_as_typed_and_has_one_holder_unless_the_pool_allows_two() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.add_pool(&macs(1)).await?;
        bed.api.create(&namespace("other", json!({}))).await?;
        let first = bed.api.create(&vm_with_mac("first", "02-B7-00-00-00-00")).await?;
        let outside = bed.api.create(&vm_with_mac("outside", "0A00.0000.00FF")).await?;
        assert_eq!(values_of([&first, &outside]), ["02-B7-00-00-00-00", "0A00.0000.00FF"]);
        bed.await_bound(&[mac(0), "0a:00:00:00:00:ff".into()]).await?;

        let twin = vm_with_mac("twin", &mac(0));
        bed.api.try_create(&twin).await?.refused(403, r#"is held by VirtualMachine "first""#)?;
        let stranger = bed.api.try_create(&within("other", twin.clone())).await?;
        stranger.refused(403, "is held by an object in another namespace")?;
        assert!(!stranger.message().contains("first"));
        bed.api
            .try_create(&pod("twin", r#"[{"name": "blue", "mac": "0a:00:00:00:00:ff"}]"#))
            .await?
            .refused(403, "is held by")?;
        bed.api.try_create(&vm_with_mac("blank", "")).await?.refused(403, "is full")?;
        bed.api.delete(&outside).await?;

        bed.edit_pool(&pool, json!({"duplicates": "Warn"})).await?;
        let allowed = bed.api.try_create(&twin).await?;
        assert!(allowed.warnings.concat().contains(r#"is held by VirtualMachine "first""#), "{allowed:?}");
        bed.await_bound(&[mac(0), mac(0)]).await?;
        let leader = bed.leader().await?;
        assert!(await_event(bed, "Duplicate", "first").await?.contains(r#"VirtualMachine "twin""#));
        assert!(await_event(bed, "Duplicate", "twin").await?.contains(r#"VirtualMachine "first""#));
        await_metric(&leader, r#"berth_duplicate_values{resource="mac"}"#, 1.0).await?;

        bed.api.delete(&first).await?;
        bed.await_bound(&[mac(0)]).await?;
        assert_eq!(bed.lines().await?[0].holder, "VirtualMachine/default/twin");
        bed.api.try_create(&vm("next", &["default"])).await?.refused(403, "is full")?;
        await_event(bed, "DuplicateResolved", "twin").await?;
        await_metric(&leader, "berth_duplicate_values", 0.0).await
    })
}

#[test]
fn a_tenant_gets_neither_the_gateway_nor_another_tenants_address() -> Result<()> {
    with_berth(async |bed| {
        for (tenant, range) in [("ours", "192.0.2.1-192.0.2.99"), ("theirs", "192.0.2.100-192.0.2.199")] {
            bed.api.create(&namespace(tenant, json!({"tenant": tenant}))).await?;
            let spec =
                json!({"prefix": 24, "gateway": "192.0.2.1", "namespaceSelector": {"matchLabels": {"tenant": tenant}}});
            bed.add_pool(&ip_pool(tenant, range, spec)).await?;
        }
        let ours = |object| within("ours", object);
        let (own_vm, own_pod) =
            (bed.api.create(&ours(vm("own", &["n1"]))).await?, bed.api.create(&ours(pod("own", "blue"))).await?);

        for (ip, reason) in [
            ("192.0.2.1", "is never given"),
            ("::ffff:192.0.2.1", "is never given"),
            ("192.0.2.150/24", "does not serve this namespace"),
            ("192.0.2.222", "is in no IpPool"),
        ] {
            let by_slot = json!({"n1": [ip]}).to_string();
            let recorded = json!({"spec": {"template": annotated(json!({}), "berth.dev/ips", &by_slot)}});
            let requested = annotated(json!({}), "berth.dev/request-ips", &by_slot);
            let mut creates = vec![
                merge(vm("thief", &["n1"]), requested.clone()),
                merge(vm_with_mac("thief", &mac(0)), recorded.clone()),
            ];
            for element in [json!({"ips": [ip]}), json!({"IPS": [ip]}), json!({"cni-args": {"ips": [ip]}})] {
                let networks = json!([merge(element, json!({"name": "blue"}))]).to_string();
                bed.api.try_patch(&own_pod, &annotated(json!({}), MULTUS, &networks)).await?.refused(403, reason)?;
                creates.push(annotated(plain_pod("thief"), "v1.multus-cni.io/default-network", &networks));
                creates.push(labelled(pod("thief", &networks), "kubevirt.io", "virt-launcher"));
                creates.push(annotated(pod("thief", &networks), "berth.dev/ip-pool", "none"));
            }
            for object in creates {
                bed.api
                    .try_create(&ours(object.clone()))
                    .await?
                    .refused(403, reason)
                    .with_context(|| object.to_string())?;
            }
            for patch in [&requested, &recorded] {
                bed.api.try_patch(&own_vm, patch).await?.refused(403, reason)?;
            }
            // Without a MAC it counts as a clone, and gets another address.
            let clone = bed.api.post(&ours(merge(vm("clone", &["n1"]), recorded)), "?dryRun=All").await?;
            assert!(clone.warnings.concat().contains("is replaced"), "{clone:?}");
            let last: u8 = values_of([&clone.body])[0].rsplit('.').next().unwrap().parse()?;
            assert!((2..100).contains(&last));
        }
        let named = annotated(ours(vm("thief", &["n1"])), "berth.dev/ip-pool", "theirs");
        bed.api.try_create(&named).await?.refused(403, "does not serve this namespace")?;
        bed.await_bound(&values_of([&own_vm, &own_pod])).await
    })
}

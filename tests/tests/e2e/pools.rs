//! What pools accept, whom they serve, and what they report.

use crate::harness::*;

#[test]
fn a_bad_pool_is_refused_by_field_and_a_good_one_reports_its_size() -> Result<()> {
    with_berth(async |bed| {
        let ips = |range, more| ip_pool("bad", range, more);
        for (object, reason) in [
            (
                mac_pool("bad", "02:00:00:00:00:09-02:00:00:00:00:01"),
                "spec.ranges[0]: \"02:00:00:00:00:09-02:00:00:00:00:01\" is reversed",
            ),
            (pool("MacPool", "bad", json!({"ranges": []})), "spec.ranges: is empty"),
            (mac_pool("bad", "02:00:00:00:00:01-04:00:00:00:00:01"), "has multicast MACs"),
            (ips("192.0.2.1-2001:db8::1", json!({})), "mixes IPv4 and IPv6"),
            (pool("IpPool", "bad", json!({"ranges": ["192.0.2.0/24", "2001:db8::/64"]})), "spec.ranges[1]"),
            (ips("192.0.2.0/24", json!({"gateway": "192.0.3.1"})), "spec.gateway: 192.0.3.1 is outside the subnet"),
            (ips("192.0.2.0/24", json!({"exclude": ["x"]})), "spec.exclude[0]"),
            (
                pool("DomainPool", "bad", json!({"kinds": ["Pod"], "domains": [{"name": "a b"}]})),
                "spec.domains[0].name",
            ),
        ] {
            bed.api.try_create(&object).await?.refused(400, reason)?;
        }

        for (name, range, size) in [
            ("a", "10.0.0.0/24", "254"),
            ("b", "10.0.1.0/31", "2"),
            ("c", "10.0.2.0/32", "1"),
            ("d", "2001:DB8:0000::/48", "1208925819614629174706175"),
        ] {
            let pool = bed.add_pool(&ip_pool(name, range, json!({}))).await?;
            bed.await_status(&pool, json!({"size": size, "free": size, "pending": 0, "bound": 0})).await?;
        }
        let elsewhere = json!({"space": "other"});
        bed.api
            .try_create(&ips("10.0.0.0/24", elsewhere.clone()))
            .await?
            .refused(400, "a network belongs to one space")?;
        let first = bed.api.get("ippools", "", "a").await?;
        bed.api.try_patch(&first, &json!({"spec": elsewhere})).await?.refused(422, "is immutable")?;

        let both = bed.api.create(&pod("both", r#"[{"name": "blue", "future": {"a": 1}}, {"name": "red"}]"#)).await?;
        let ips = ips_of(&both);
        assert!(ips[0].starts_with("10.0.0.") && ips[0].ends_with("/24") && ips[1].starts_with("2001:db8:"), "{ips:?}");
        assert_eq!(
            attachments(&both),
            [json!({"name": "blue", "future": {"a": 1}, "ips": ips}), json!({"name": "red"})]
        );
        bed.await_status(&first, json!({"free": "253", "bound": 1})).await?;
        // kubectl looks a category up in a cache, which only an unknown kind refreshes.
        bed.kubectl(&["get", "macpools"], "").await?;
        let table = bed.kubectl(&["get", "berth"], "").await?;
        let words: Vec<_> = table.split_whitespace().collect();
        assert_eq!(
            words[..13],
            [
                "NAME",
                "SIZE",
                "FREE",
                "PENDING",
                "BOUND",
                "READY",
                "AGE",
                "ippool.berth.dev/a",
                "254",
                "253",
                "0",
                "1",
                "True"
            ]
        );
        Ok(())
    })
}

#[test]
fn editing_or_deleting_a_pool_leaves_live_values_alone() -> Result<()> {
    with_berth(async |bed| {
        let (macs, ips) =
            (bed.add_pool(&macs(2)).await?, bed.add_pool(&ip_pool("blue", "192.0.2.0/30", json!({}))).await?);
        let named = |name| annotated(vm(name, &["n1"]), "berth.dev/ip-pool", "blue");
        let mut live = create_all(bed, [named("one"), named("two")]).await?;
        bed.api.try_create(&named("three")).await?.refused(403, "is full")?;

        bed.edit_pool(&macs, json!({"ranges": [format!("{} - {}", mac(1), mac(2))]})).await?;
        bed.edit_pool(&ips, json!({"ranges": ["192.0.2.0/29"], "exclude": ["192.0.2.1-192.0.2.5"]})).await?;
        live.push(bed.api.create(&named("three")).await?);
        assert_eq!(values_of(&live[2..]), [mac(2), "192.0.2.6".into()]);
        bed.await_status(&macs, json!({"size": "2", "bound": 2, "outside": 1})).await?;
        bed.await_status(&ips, json!({"size": "1", "bound": 1, "outside": 2})).await?;

        bed.api.delete(&macs).await?;
        bed.api.delete(&ips).await?;
        stays_bound(bed, &values_of(&live)).await?;
        for vm in &live {
            let edited = bed
                .api
                .patch(vm, &json!({"spec": {"runStrategy": "Manual", "template": {"spec": guest(&["n1"])}}}))
                .await?;
            assert_eq!(values_of([&edited]), values_of([vm]));
            bed.api.delete(vm).await?;
        }
        bed.await_empty().await
    })
}

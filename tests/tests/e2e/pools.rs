//! What pools accept, whom they serve, and what they report.

use crate::harness::*;

#[test]
fn a_bad_pool_is_refused_with_the_field_that_is_wrong() -> Result<()> {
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
            (ips("192.0.2.0/24", json!({"gateway": "2001:db8::1"})), "spec.gateway: 2001:db8::1 is not IPv4"),
            (
                described_pool(json!({"routes": [{"to": "10.0.0.0/8", "via": "192.0.3.1"}]})),
                "spec.routes[0].via: 192.0.3.1 is outside",
            ),
            (described_pool(json!({"dns": {"servers": ["ns.example"]}})), "spec.dns.servers[0]"),
            (described_pool(json!({"mtu": 9})), "spec.mtu: 9 is not between"),
            (
                described_pool(json!({"delivery": "Calico", "networks": null})),
                "dns, routes, mtu and cloudInit do not apply",
            ),
            (ips("192.0.2.0/24", json!({"exclude": ["x"]})), "spec.exclude[0]"),
            (
                pool("DomainPool", "bad", json!({"kinds": ["Pod"], "domains": [{"name": "a b"}]})),
                "spec.domains[0].name",
            ),
        ] {
            bed.api.try_create(&object).await?.refused(400, reason)?;
        }
        Ok(())
    })
}

#[test]
fn a_bad_edit_is_refused_with_the_field_that_is_wrong() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.api.create(&machine_pool(json!({}))).await?;
        bed.api.try_patch(&pool, &json!({"spec": {"coolDown": "soon"}})).await?.refused(400, "spec.coolDown")
    })
}

#[test]
fn a_pool_reports_its_size() -> Result<()> {
    with_berth(async |bed| {
        let sizes = [
            ("a", "10.0.0.0/24", "254"),
            ("b", "10.0.1.0/31", "2"),
            ("c", "10.0.2.0/32", "1"),
            ("d", "2001:DB8:0000::/48", "1208925819614629174706175"),
        ];
        let pools = bed.add_pools(sizes.map(|(name, range, _)| ip_pool(name, range, json!({})))).await?;
        for (pool, (.., size)) in pools.iter().zip(sizes) {
            bed.await_status(pool, json!({"size": size, "free": size, "pending": 0, "bound": 0})).await?;
        }
        Ok(())
    })
}

#[test]
fn a_network_stays_in_one_space() -> Result<()> {
    with_berth(async |bed| {
        let (blue, elsewhere) = (bed.add_pool(&blue_pool()).await?, json!({"space": "other"}));
        let second = ip_pool("second", "10.0.0.0/24", elsewhere.clone());
        bed.api.try_create(&second).await?.refused(400, "a network belongs to one space")?;
        bed.api.try_patch(&blue, &json!({"spec": elsewhere})).await?.refused(422, "is immutable")
    })
}

#[test]
fn kubectl_get_berth_shows_each_pools_counts() -> Result<()> {
    with_berth(async |bed| {
        let blue = bed.add_pool(&blue_pool()).await?;
        bed.api.create(&pod("job", "blue")).await?;
        bed.await_status(&blue, json!({"bound": 1})).await?;
        // kubectl looks a category up in a cache, which only an unknown kind refreshes.
        bed.kubectl(&["get", "macpools"], "").await?;
        let table = Vec::from_iter(bed.kubectl(&["get", "berth"], "").await?.split_whitespace()).join(" ");
        let expected =
            "NAME SIZE FREE PENDING BOUND READY AGE SUBNET GATEWAY WARNING ippool.berth.dev/blue 254 253 0 1 True ";
        assert!(table.starts_with(expected), "{table}");
        Ok(())
    })
}

fn named(name: &str) -> Value {
    annotated(vm(name, &["n1"]), "berth.dev/ip-pool", "blue")
}

/// Returns a MacPool and an IpPool, and the two VMs that fill them.
async fn two_full_pools(bed: &Testbed) -> Result<([Value; 2], Vec<Value>)> {
    let pools = bed.add_pools([macs(2), ip_pool("blue", "192.0.2.0/30", json!({}))]).await?;
    let live = create_all(bed, [named("one"), named("two")]).await?;
    bed.api.try_create(&named("three")).await?.refused(403, "is full").map(|()| (pools, live))
}

#[test]
fn an_edit_of_a_pools_ranges_leaves_live_values_held_outside_them() -> Result<()> {
    with_berth(async |bed| {
        let ([macs, ips], mut live) = two_full_pools(bed).await?;
        bed.edit_pool(&macs, json!({"ranges": [format!("{} - {}", mac(1), mac(2))]})).await?;
        bed.edit_pool(&ips, json!({"ranges": ["192.0.2.0/29"], "exclude": ["192.0.2.1-192.0.2.5"]})).await?;
        live.push(bed.api.create(&named("three")).await?);
        assert_eq!(values_of(&live[2..]), [mac(2), "192.0.2.6".into()]);
        bed.await_status(&macs, json!({"size": "2", "bound": 2, "outside": 1})).await?;
        bed.await_status(&ips, json!({"size": "1", "bound": 1, "outside": 2})).await?;
        stays_bound(bed, &values_of(&live)).await
    })
}

#[test]
fn values_outlast_their_pool_until_their_holders_go() -> Result<()> {
    with_berth(async |bed| {
        let ([macs, ips], live) = two_full_pools(bed).await?;
        tokio::try_join!(bed.api.delete(&macs), bed.api.delete(&ips))?;
        stays_bound(bed, &values_of(&live)).await?;
        let omitting = json!({"spec": {"runStrategy": "Manual", "template": {"spec": guest(&["n1"])}}});
        for vm in &live {
            assert_eq!(values_of([&bed.api.patch(vm, &omitting).await?]), values_of([vm]));
            bed.api.delete(vm).await?;
        }
        bed.await_empty().await
    })
}

fn zones(names: &[&str]) -> Value {
    Value::from_iter(names.iter().map(|name| json!({"name": name})))
}

/// A DomainPool of the zone `a`, for the VMs that are [`placed`].
fn zone_pool() -> Value {
    let spec =
        json!({"kinds": ["VirtualMachine"], "domains": zones(&["a"]), "selector": {"matchLabels": {"placed": ""}}});
    pool("DomainPool", "zones", spec)
}

fn placed(name: &str) -> Value {
    labelled(vm(name, &["n1"]), "placed", "")
}

#[test]
fn until_the_next_pass_an_edited_pool_gives_what_it_gave_and_nothing_new() -> Result<()> {
    with_berth(async |bed| {
        let [small, ips, domains] = bed.add_pools([macs(3), blue_pool(), zone_pool()]).await?;
        bed.api.create(&placed("first")).await?;
        // With no reconciler, no pass can end.
        bed.stop_leader().await?;
        bed.api.patch(&small, &macs(1000)).await?;
        bed.api.patch(&ips, &json!({"spec": {"networks": ["*/blue", "*/red"]}})).await?;
        bed.api.patch(&ips, &json!({"spec": {"maxPerNamespace": 200}})).await?;
        bed.api.patch(&domains, &json!({"spec": {"domains": zones(&["a", "b"])}})).await?;
        let waits =
            async || bed.api.post(&pod("red", "red"), "?dryRun=All&timeout=2s").await?.refused(429, "is not Ready");
        eventually("the webhook has seen the edits", waits).await?;
        for name in ["second", "third"] {
            let given = values_of([&bed.api.post(&placed(name), "").await?.object()?]);
            assert!(given.len() == 3 && given[0] <= mac(2) && given[2] == "a", "{given:?}");
        }
        bed.api.post(&placed("fourth"), "?timeout=2s").await?.refused(429, r#"MacPool "default" is not Ready"#)
    })
}

#[test]
fn an_edited_pool_becomes_ready_however_often_a_workload_changes() -> Result<()> {
    with_berth(async |bed| {
        let [small, ips, domains] = bed.add_pools([macs(3), blue_pool(), zone_pool()]).await?;
        let in_b = json!({"spec": {"template": {"spec": {"nodeSelector": {ZONE: "b"}}}}});
        let restless = bed.api.create(&merge(placed("restless"), in_b)).await?;
        bed.stop_leader().await?;
        bed.api.patch(&small, &macs(1000)).await?;
        bed.api.patch(&ips, &json!({"spec": {"networks": ["*/blue", "*/red"]}})).await?;
        bed.api.patch(&domains, &json!({"spec": {"domains": zones(&["a", "b"])}})).await?;
        // The VM in the new zone needs a seat, and is edited more often than a seat is waited for.
        let relabel = async {
            for nth in 0..600 {
                bed.api.patch(&restless, &labelled(json!({}), "turn", &nth.to_string())).await?;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            anyhow::bail!("the pool did not become Ready")
        };
        let passes = async {
            bed.start_pods().await?;
            for pool in [&small, &ips, &domains] {
                bed.await_ready(pool).await?;
                bed.edit_pool(pool, json!({"priority": 1})).await?;
            }
            bed.api.create(&vm("meanwhile", &["default"])).await
        };
        tokio::select! {
            relabelled = relabel => relabelled,
            ready = passes => ready,
        }?;
        assert!(bed.lines().await?.iter().any(|line| line.value == "b" && line.state == "bound"));
        Ok(())
    })
}

#[test]
fn no_create_fails_while_pools_are_edited() -> Result<()> {
    with_berth(async |bed| {
        let pools = bed.add_pools([macs(1000), blue_pool(), zone_pool()]).await?;
        let edits = async {
            for (pool, priority) in pools.iter().zip(1..) {
                bed.edit_pool(pool, json!({"priority": priority})).await?;
            }
            Ok(())
        };
        bed.await_bound(&values_of(&under_creates(bed, edits).await?)).await
    })
}

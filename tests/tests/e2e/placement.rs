//! Which domain a Machine gets.

use crate::harness::*;

/// Returns a pool and the Cluster `prod`. Each has the three [`ZONES`], and a domain that the other lacks.
async fn three_zones(bed: &Testbed, version: &str) -> Result<(Value, Value)> {
    let cluster = bed.add_cluster(version, "prod", &["zone-a", "zone-b", "zone-c", "unlisted"]).await?;
    let listed = ["zone-a", "zone-b", "zone-c", "elsewhere"].map(|name| json!({"name": name}));
    let pool = bed.add_pool(&machine_pool(json!({"domains": listed}))).await?;
    await_choice(bed, &machine(&cluster, "probe", "probe"), Some("zone-a")).await.map(|()| (pool, cluster))
}

async fn machines_spread(bed: &Testbed, version: &str) -> Result<()> {
    let (_, cluster) = three_zones(bed, version).await?;
    let all = create_all(bed, machines(&cluster, "workers", 60)).await?;
    assert_eq!(per_zone(&all, ZONES), [20, 20, 20]);
    bed.await_bound(&values_of(&all)).await?;
    await_metric(&bed.leader().await?, r#"berth_domain_placements_total{domain="zone-a",pool="zones"}"#, 20.0).await?;
    audit(bed).await
}

#[test]
fn machines_spread_evenly_over_the_domains_of_both_their_cluster_and_the_pool() -> Result<()> {
    with_berth(async |bed| machines_spread(bed, "v1beta2").await)
}

#[test]
fn v1beta1_machines_spread_evenly_too() -> Result<()> {
    on_own_berth(with_v1beta1(), json!({}), async |bed| machines_spread(bed, "v1beta1").await)
}

#[test]
fn a_burst_of_machines_spreads_evenly_through_three_replicas() -> Result<()> {
    with_berth(async |bed| {
        let (_, cluster) = three_zones(bed, "v1beta2").await?;
        tokio::try_join!(bed.start_pod("webhook"), bed.start_pod("webhook"))?;
        for set in ["first", "second"] {
            let counts = sorted(per_zone(&create_all(bed, machines(&cluster, set, 60)).await?, ZONES));
            assert!(counts[2] - counts[0] <= 2 && counts.iter().sum::<usize>() == 60, "{counts:?}");
        }
        for pod in bed.pods("webhook") {
            assert!(pod.metric(r#"berth_admissions_total{kind="Machine""#).await? > 0.0, "a replica had no part in it");
        }
        Ok(())
    })
}

#[test]
fn only_the_kinds_that_the_chart_names_get_an_event_when_they_are_placed() -> Result<()> {
    with_values(json!({"reconciler": {"placedEvents": ["VirtualMachine"]}}), async |bed| {
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
        let domains = ZONES.map(|name| json!({"name": name}));
        bed.add_pool(&machine_pool(json!({"kinds": ["Machine", "VirtualMachine"], "domains": domains}))).await?;
        bed.await_bound(&values_of([&bed.api.create(&machine(&cluster, "workers", "silent")).await?])).await?;
        bed.api.create(&vm("told", &[])).await?;
        await_saying(bed, "Placed", "told", "has the fewest workloads").await?;
        assert_eq!(bed.api.events("Placed", "silent").await?.len(), 0);
        Ok(())
    })
}

#[test]
fn one_event_explains_each_choice_that_berth_made() -> Result<()> {
    with_berth(async |bed| {
        let (_, cluster) = three_zones(bed, "v1beta2").await?;
        let all = [machine(&cluster, "workers", "placed"), pinned("zone-a", machine(&cluster, "own", "pinned"))];
        let all = create_all(bed, all).await?;
        bed.await_bound(&values_of(&all)).await?;
        let why = await_event(bed, "Placed", "placed").await?;
        assert!(why.contains(&format!("chose {:?}", zone_of(&all[0]).unwrap())), "{why}");
        assert!(ZONES.iter().all(|zone| why.contains(zone)), "{why}");
        // A namespace's Events are sent in order.
        bed.api.create(&machine(&cluster, "workers", "witness")).await?;
        await_event(bed, "Placed", "witness").await?;
        assert_eq!(bed.api.events("Placed", "placed").await?.len(), 1);
        assert_eq!(bed.api.events("Placed", "pinned").await?.len(), 0);
        Ok(())
    })
}

#[test]
fn a_rollout_ends_even_beside_machines_whose_domain_the_user_set() -> Result<()> {
    with_berth(async |bed| {
        let (_, cluster) = three_zones(bed, "v1beta2").await?;
        let in_zone_a =
            create_all(bed, machines(&cluster, "own", 9).into_iter().map(|in_zone_a| pinned("zone-a", in_zone_a)))
                .await?;
        let rolled = create_all(bed, machines(&cluster, "new", 9)).await?;
        assert_eq!((per_zone(&in_zone_a, ZONES), per_zone(&rolled, ZONES)), ([9, 0, 0], [3, 3, 3]));
        bed.await_bound(&values_of(in_zone_a.iter().chain(&rolled))).await?;
        await_metric(&bed.leader().await?, r#"berth_domain_seats{domain="zone-a",pool="zones"}"#, 12.0).await
    })
}

#[test]
fn the_seat_of_a_machine_that_is_never_stored_is_rolled_back() -> Result<()> {
    with_berth(async |bed| {
        let (_, cluster) = three_zones(bed, "v1beta2").await?;
        bed.api.try_create(&doomed(machine(&cluster, "typo", "typo"))).await?.refused(422, "metadata.labels")?;
        assert!(bed.lines().await?.iter().any(|line| line.state == "pending" && line.holder == "Machine/default/typo"));
        bed.await_empty().await
    })
}

#[test]
fn a_draining_machine_keeps_its_seat_and_its_successor_takes_its_place() -> Result<()> {
    with_berth(async |bed| {
        let (pool, cluster) = three_zones(bed, "v1beta2").await?;
        let (all, next) = (create_all(bed, machines(&cluster, "new", 3)).await?, machine(&cluster, "new", "next"));
        // With these, `zone-c` loses every tie. It wins only by having fewer of the group.
        let others =
            create_all(bed, machines(&cluster, "own", 2).into_iter().map(|worker| pinned("zone-c", worker))).await?;
        let seats = values_of(all.iter().chain(&others));
        bed.await_bound(&seats).await?;
        assert_ne!(zone_of(&bed.api.dry_run(&next).await?.object()?).unwrap(), "zone-c");
        let draining = all.iter().find(|worker| zone_of(worker).unwrap() == "zone-c").unwrap();
        bed.api.patch(draining, &json!({"metadata": {"finalizers": ["cluster.x-k8s.io/machine"]}})).await?;
        bed.api.delete(draining).await?;
        await_choice(bed, &next, Some("zone-c")).await?;
        bed.check_ledger("bound", &seats).await?;
        bed.await_status(&pool, json!({"bound": 5})).await
    })
}

async fn only_new_workers_are_placed(bed: &Testbed, version: &str) -> Result<()> {
    let (_, cluster) = three_zones(bed, version).await?;
    let plane = json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta1", "kind": "KubeadmControlPlane",
        "metadata": {"name": "cp", "uid": "1"},
    });
    for (worker, zone) in [
        (owned_by(&plane, lone_machine(&cluster, "cp")), None),
        (labelled(lone_machine(&cluster, "pooled"), "cluster.x-k8s.io/pool-name", "p"), None),
        (merge(machine(&cluster, "new", "moved"), json!({"spec": {"providerID": "cloudstack:///1"}})), None),
        (pinned("zone-b", lone_machine(&cluster, "in-b")), Some("zone-b")),
        (pinned("zone-c", lone_machine(&cluster, "in-c")), Some("zone-c")),
        (lone_machine(&cluster, "worker"), Some("zone-a")),
    ] {
        assert_eq!(zone_of(&bed.api.create(&worker).await?).as_deref(), zone, "{}", name_of(&worker));
    }
    bed.await_bound(&ZONES).await
}

#[test]
fn machines_of_a_control_plane_of_a_machine_pool_or_with_a_provider_id_are_left_alone() -> Result<()> {
    with_berth(async |bed| only_new_workers_are_placed(bed, "v1beta2").await)
}

#[test]
fn the_same_v1beta1_machines_are_left_alone() -> Result<()> {
    on_own_berth(with_v1beta1(), json!({}), async |bed| only_new_workers_are_placed(bed, "v1beta1").await)
}

#[test]
fn a_machine_is_admitted_with_a_warning_while_the_pool_lists_none_of_its_clusters_domains() -> Result<()> {
    with_berth(async |bed| {
        let other = bed.add_cluster("v1beta2", "other", &["unlisted"]).await?;
        let (pool, _) = three_zones(bed, "v1beta2").await?;
        let reply = bed.api.try_create(&machine(&other, "other", "first")).await?;
        assert_eq!(zone_of(&reply.warned("reports no failure domain that it may use")?), None);
        bed.edit_pool(&pool, json!({"domains": null})).await?;
        await_choice(bed, &machine(&other, "other", "second"), Some("unlisted")).await
    })
}

/// Has Machines go where most addresses are free, with a pool of each range for each zone. Returns the Cluster.
async fn by_free_addresses(bed: &Testbed, ranges: [&str; 3]) -> Result<Value> {
    let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
    let [a, b, c] = [0, 1, 2].map(|nth| ip_pool(ZONES[nth], ranges[nth], json!({"domain": ZONES[nth]})));
    bed.add_pools([machine_pool(json!({"strategy": "MostFreeAddresses"})), a, b, c]).await.map(|_| cluster)
}

#[test]
fn machines_go_where_the_addresses_are_until_there_are_none() -> Result<()> {
    with_long_hold(async |bed| {
        let cluster = by_free_addresses(bed, ["10.0.0.1-10.0.0.100", "10.0.1.1-10.0.1.10", "10.0.2.1"]).await?;
        bed.api.create(&claim("last", "zone-c")).await?;
        bed.await_bound(&["10.0.2.1"]).await?;
        let first = create_all(bed, machines(&cluster, "first", 100)).await?;
        assert_eq!(per_zone(&first, ZONES), [95, 5, 0]);
        await_saying(bed, "Placed", name_of(&first[0]), r#""zone-c" has no free address"#).await?;
        assert_eq!(per_zone(&create_all(bed, machines(&cluster, "rest", 10)).await?, ZONES), [5, 5, 0]);
        bed.api.try_create(&machine(&cluster, "rest", "extra")).await?.refused(403, r#""zone-a" has no free address"#)
    })
}

#[test]
fn a_machine_that_has_taken_its_address_is_not_counted_for_it_twice() -> Result<()> {
    with_berth(async |bed| {
        let cluster = by_free_addresses(bed, ["10.0.0.1-10.0.0.10", "10.0.1.1-10.0.1.5", "10.0.2.1"]).await?;
        let all = create_all(bed, machines(&cluster, "first", 5)).await?;
        assert_eq!(per_zone(&all, ZONES), [5, 0, 0]);
        for worker in &all[..3] {
            bed.api.create(&owned_by(worker, claim(name_of(worker), "zone-a"))).await?;
        }
        await_lines(bed, "note=unaddressed", 2).await?;
        let five_each = |tried: &Value| tried["metadata"]["annotations"].to_string().matches("has 5 free").count() == 2;
        await_dry_run(bed, &machine(&cluster, "rest", "probe"), "two zones have five left", five_each).await
    })
}

#[test]
fn domains_without_an_ip_pool_are_drawn_at_random_and_a_full_one_never() -> Result<()> {
    with_berth(async |bed| {
        let cluster = by_free_addresses(bed, ["10.0.0.1", "10.0.1.1", "10.0.2.1"]).await?;
        bed.api.create(&pinned("zone-a", machine(&cluster, "own", "own"))).await?;
        bed.set_domains(&cluster, &["zone-a", "x", "y"]).await?;
        let is_drawn = |tried: &Value| matches!(zone_of(tried).as_deref(), Some("x" | "y"));
        await_dry_run(bed, &machine(&cluster, "probe", "probe"), "the webhook knows the domains", is_drawn).await?;
        let [full, x, y] = per_zone(&create_all(bed, machines(&cluster, "unknown", 40)).await?, ["zone-a", "x", "y"]);
        assert!(full == 0 && x > 0 && y > 0 && x + y == 40, "{full} {x} {y}");
        Ok(())
    })
}

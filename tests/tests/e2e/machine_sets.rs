//! Living with a MachineSet: its applies, its rollouts and its scale-downs.

use berth_testbed::machine_set::MachineSet;

use crate::harness::*;

fn mark(machine: &Value) -> Option<String> {
    machine["metadata"]["annotations"]["berth.dev/placed"].as_str().map(String::from)
}

#[test]
fn berths_mark_outlasts_an_apply_even_while_the_webhook_is_down() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&machine_pool(json!({}))).await?;
        let mut set = MachineSet::new(bed).await?;
        set.replicas = 1;
        let worker = set.settle(1).await?.remove(0);
        let edited = bed.api.patch(&worker, &json!({"metadata": {"annotations": null}})).await?;
        assert!(mark(&edited).is_some() && mark(&edited) == zone_of(&worker), "{edited}");
        bed.kill_all("webhook");
        let applied = set.edit_template(&worker).await?;
        assert_eq!(mark(&applied), zone_of(&worker));
        // Without Berth as its manager, the same apply drops it.
        let others =
            items(&applied["metadata"]["managedFields"])?.iter().filter(|one| one["manager"] != "berth-webhook");
        bed.api.patch(&worker, &json!({"metadata": {"managedFields": Vec::from_iter(others)}})).await?;
        assert_eq!(mark(&set.edit_template(&worker).await?), None);
        Ok(())
    })
}

#[test]
fn the_skew_that_deletions_leave_is_shown() -> Result<()> {
    with_berth(async |bed| {
        let (pool, cluster) =
            (bed.add_pool(&machine_pool(json!({}))).await?, bed.add_cluster("v1beta2", "prod", &ZONES).await?);
        await_choice(bed, &machine(&cluster, "workers", "probe"), Some("zone-a")).await?;
        let all = create_all(bed, machines(&cluster, "workers", 6)).await?;
        bed.await_status(&pool, json!({"skew": 0, "bound": 6})).await?;
        for worker in all.iter().filter(|worker| zone_of(worker).unwrap() == "zone-a") {
            bed.api.delete(worker).await?;
        }
        let message = r#"Machines of "default/workers": 2 in "zone-c" and 0 in "zone-a""#;
        bed.await_status(&pool, json!({"skew": 2, "mostSkewed": message})).await?;
        await_metric(&bed.leader().await?, r#"berth_domain_skew{pool="zones"}"#, 2.0).await?;
        assert!(bed.berth(&["status", "zones"]).await?.contains(message));
        Ok(())
    })
}

#[test]
fn a_surge_that_is_refused_tells_its_machine_set_what_to_raise() -> Result<()> {
    with_berth(async |bed| {
        let capacities =
            |count| json!({"domains": [{"name": "zone-a", "capacity": count}, {"name": "zone-b", "capacity": count}]});
        let (pool, cluster) =
            (bed.add_pool(&machine_pool(capacities(1))).await?, bed.add_cluster("v1beta2", "prod", &ZONES).await?);
        create_all(bed, machines(&cluster, "old", 2)).await?;
        let (surge, raise) =
            (machine(&cluster, "new", "surge"), "spec.domains[0].capacity to 2, spec.domains[1].capacity to 2");
        bed.api.try_create(&surge).await?.refused(403, raise)?;
        let told = await_event(bed, "Refused", "new").await?;
        assert!(told.contains(raise) && told.contains("maxSurge to 0"), "{told}");
        bed.edit_pool(&pool, capacities(2)).await?;
        await_choice(bed, &surge, Some("zone-a")).await
    })
}

#[test]
fn a_worker_that_is_left_unplaced_is_told_why() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let (early, other) = (
            bed.api.create(&cluster("v1beta2", "early")).await?,
            bed.add_cluster("v1beta2", "other", &ZONES[1..2]).await?,
        );
        bed.start_pods().await?;
        bed.add_pool(&machine_pool(json!({"domains": [{"name": "zone-a"}]}))).await?;
        bed.api.create(&annotated(machine(&early, "workers", "declined"), "berth.dev/domain-pool", "none")).await?;
        for (cluster, why) in [(&early, "reports no failure domain"), (&other, "lists none of the Cluster's domains")] {
            bed.api.create(&machine(cluster, "workers", name_of(cluster))).await?;
            await_saying(bed, "NotPlaced", name_of(cluster), why).await?;
        }
        assert_eq!(bed.api.events("NotPlaced", "declined").await?, [""; 0]);
        Ok(())
    })
}

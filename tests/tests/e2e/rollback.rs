//! Values return when their object is never stored, and only then.

use crate::harness::*;

#[test]
fn a_create_that_a_later_step_refuses_is_rolled_back_after_the_hold() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&namespace("tight", json!({}))).await?;
        bed.use_up_quota("tight", json!({"pods": "0", "count/virtualmachines.kubevirt.io": "0"})).await?;
        bed.add_pools([merge(macs(100), json!({"spec": {"networks": ["*/blue"]}})), blue_pool()]).await?;
        let created = create_all(bed, [vm("web", &["n1"]), pod("job-", "blue")]).await?;
        bed.await_bound(&values_of(&created)).await?;
        let before = bed.lines().await?;

        let mut refused = Vec::new();
        for (object, code, reason) in [
            (doomed(vm("typo", &["n1"])), 422, "metadata.labels"),
            (doomed(pod("job-", "blue")), 422, "metadata.labels"),
            (within("tight", vm("over", &["n1"])), 403, "quota"),
            (within("tight", pod("job-", "blue")), 403, "quota"),
            (vm("web", &["n1"]), 409, "already exists"),
        ] {
            let (known, sent) = (bed.lines().await?, Instant::now());
            bed.api.try_create(&object).await?.refused(code, reason)?;
            let added: Vec<_> = bed.lines().await?.into_iter().filter(|line| !known.contains(line)).collect();
            assert_eq!(added.iter().map(|line| &line.state).collect::<Vec<_>>(), ["pending"; 2], "{object}");
            refused.push((added, sent, Instant::now()));
        }
        let returned = async |(added, sent, answered): &(Vec<Line>, Instant, Instant)| {
            let gone = async || {
                let left = bed.lines().await?.iter().filter(|line| added.contains(line)).count();
                assert!(left == 2 || sent.elapsed() >= HOLD, "freed during the hold: {added:?}");
                ensure!(left == 0, "{added:?} is still there");
                Ok(answered.elapsed())
            };
            eventually("the entries are rolled back", gone).await
        };
        for took in futures::future::try_join_all(refused.iter().map(returned)).await? {
            assert!(took < HOLD + Duration::from_secs(5), "{took:?}");
        }
        assert_eq!(bed.lines().await?, before);
        assert!(await_event(bed, "RolledBack", "typo").await?.contains("is free again"));
        await_metric(&bed.leader().await?, "berth_rollbacks_total", 10.0).await
    })
}

#[test]
fn a_deleted_object_gives_its_values_back() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([merge(macs(100), json!({"spec": {"networks": ["*/blue"]}})), blue_pool()]).await?;
        let created = create_all(bed, [vm("web", &["n1"]), pod("job-", "blue")]).await?;
        bed.await_bound(&values_of(&created)).await?;
        tokio::try_join!(bed.api.delete(&created[0]), bed.api.delete(&created[1]))?;
        bed.await_empty().await
    })
}

#[test]
fn a_webhook_that_is_killed_after_it_has_answered_neither_duplicates_nor_leaks() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(3)).await?;
        let gate = bed.gate().await?;
        // With no reconciler, nothing here is in a race with the hold.
        bed.stop_leader().await?;
        let held =
            [labelled(vm("stored", &["default"]), "gate", ""), labelled(vm("dropped", &["default"]), "gate", "")];
        let meanwhile = async {
            let answered = [gate.next().await?, gate.next().await?];
            bed.kill_all("webhook");
            bed.start_webhook().await?;
            let third = bed.api.create(&vm("third", &["default"])).await?;
            bed.api.try_create(&vm("fourth", &["default"])).await?.refused(403, "is full (0 bound, 3 pending)")?;
            for (object, allow) in answered {
                allow.send(object["metadata"]["name"] == "stored").unwrap();
            }
            Ok(third)
        };
        let (replies, third) = tokio::try_join!(burst(bed, held), meanwhile)?;
        replies[1].refused(400, "the gate says no")?;
        let stored = values_of([&replies[0].body, &third]);
        bed.start_pod("reconciler").await?;
        bed.await_bound(&stored).await?;

        let fourth = bed.api.create(&vm("fourth", &["default"])).await?;
        assert_eq!(sorted(stored.into_iter().chain(macs_of(&fourth))), [mac(0), mac(1), mac(2)]);
        Ok(())
    })
}

#[test]
fn a_hold_that_a_killed_reconciler_had_begun_to_time_is_ended_by_the_next() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(2)).await?;
        bed.stop_leader().await?;
        bed.api.try_create(&doomed(vm("dropped", &["default"]))).await?.refused(422, "metadata.labels")?;
        let stored = bed.api.create(&vm("stored", &["default"])).await?;
        let reconciler = bed.start_pod("reconciler").await?;
        await_metric(&reconciler, "berth_confirmations_total", 1.0).await?;
        bed.kill_pod(&reconciler);
        assert_eq!(bed.lines().await?.iter().filter(|line| line.state == "pending").count(), 1);
        bed.start_pod("reconciler").await?;
        bed.await_bound(&values_of([&stored])).await
    })
}

#[test]
fn what_happened_while_the_reconciler_was_down_past_the_hold_is_caught_up_with() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(100), blue_pool()]).await?;
        let old = bed.api.create(&vm("old", &["n1"])).await?;
        bed.await_bound(&values_of([&old])).await?;

        bed.stop_leader().await?;
        let new = create_all(bed, [vm("web", &["n1"]), vm("pool-", &["n1"]), pod("job-", "blue")]).await?;
        bed.api.delete(&old).await?;
        let before = bed.lines().await?;
        never_within(HOLD.as_secs() + 2, "an entry changed without a reconciler", async || {
            ensure!(bed.lines().await? == before);
            Ok(())
        })
        .await?;

        let reconciler = bed.start_pod("reconciler").await?;
        bed.await_bound(&values_of(&new)).await?;
        await_metric(&reconciler, "berth_releases_total", 2.0).await?;
        for (metric, count) in [("confirmations", 5.0), ("rollbacks", 0.0), ("adoptions", 0.0)] {
            assert_eq!(reconciler.metric(&format!("berth_{metric}_total")).await?, count, "{metric}");
        }
        Ok(())
    })
}

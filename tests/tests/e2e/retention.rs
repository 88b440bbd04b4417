//! What becomes of a value once its workload is gone: it is retained, it rests, or it passes to the next pod.

use crate::harness::*;

async fn add_retaining_pools(bed: &Testbed, time: &str) -> Result<()> {
    let retain = json!({"retain": time});
    bed.add_pools([merge(macs(1000), json!({"spec": retain})), ip_pool("blue", "192.0.2.0/24", retain)]).await.map(drop)
}

async fn await_reservations(bed: &Testbed, count: usize) -> Result<Vec<Value>> {
    let reached = async || {
        let all = bed.api.list("addressreservations", "default").await?;
        ensure!(all.len() == count, "they are {all:?}");
        Ok(all)
    };
    eventually(&format!("there are {count} reservations"), reached).await
}

async fn await_holders(bed: &Testbed, kind: &str, count: usize) -> Result<()> {
    let reached = async || {
        let lines = bed.lines().await?;
        ensure!(
            lines.len() == count && lines.iter().all(|line| line.holder.starts_with(kind) && line.state == "bound"),
            "{lines:#?}"
        );
        Ok(())
    };
    eventually(&format!("the ledger has {count} entries of {kind}"), reached).await
}

#[test]
fn a_vm_that_is_made_again_gets_the_same_values_at_once_and_much_later() -> Result<()> {
    with_berth(async |bed| {
        add_retaining_pools(bed, "24h").await?;
        let manifest = vm("db", &["default", "n1", "n2"]);
        let first = bed.api.create(&manifest).await?;
        for _ in 0..5 {
            bed.api.delete(&manifest).await?;
            assert_eq!(values_of([&bed.api.create(&manifest).await?]), values_of([&first]));
        }
        for _ in 0..2 {
            await_reservations(bed, 0).await?;
            await_holders(bed, "VirtualMachine", 5).await?;
            bed.api.delete(&manifest).await?;
            await_holders(bed, "AddressReservation", 5).await?;
            let retained = await_reservations(bed, 3).await?;
            assert_eq!(sorted(values_of(&retained)), sorted(values_of([&first])));
            assert!(
                retained.iter().all(|one| one["spec"]["for"]["name"] == "db" && one["spec"]["expires"].is_string())
            );
            let thief = vm_with_ip("web", &ips_of(&first)[0]);
            bed.api.try_create(&thief).await?.refused(403, r#"keeps it for VirtualMachine "db""#)?;
            audit(bed).await?;
            assert_eq!(values_of([&bed.api.create(&manifest).await?]), values_of([&first]));
        }
        Ok(())
    })
}

#[test]
fn retention_holds_while_no_reconciler_runs() -> Result<()> {
    with_berth(async |bed| {
        add_retaining_pools(bed, "24h").await?;
        let manifests = vms("vm", 2, &["n1"]);
        let first = create_all(bed, manifests.clone()).await?;
        bed.await_bound(&values_of(&first)).await?;
        bed.leader().await?.process.terminate().await?;
        bed.kubectl(&["delete", "virtualmachines.kubevirt.io", "--all"], "").await?;
        assert_eq!(values_of([&bed.api.create(&manifests[0]).await?]), values_of(&first[..1]));

        bed.start_pod("reconciler").await?;
        assert_eq!(values_of(&await_reservations(bed, 1).await?), values_of(&first[1..]));
        assert_eq!(values_of([&bed.api.create(&manifests[1]).await?]), values_of(&first[1..]));
        Ok(())
    })
}

#[test]
fn a_reservation_that_cannot_be_made_yet_delays_no_rollback() -> Result<()> {
    with_berth(async |bed| {
        add_retaining_pools(bed, "24h").await?;
        let db = bed.api.create(&vm_with_ip("db", "192.0.2.7")).await?;
        bed.await_bound(&values_of([&db])).await?;
        bed.api.try_patch(&db, &doomed(vm_with_ip("db", "192.0.2.8"))).await?.refused(422, "metadata.labels")?;
        bed.pods("webhook").iter().for_each(|pod| bed.kill_pod(pod));
        bed.api.delete(&db).await?;
        bed.await_addresses(&["default 192.0.2.7 db n1"]).await?;
        await_saying(bed, "RolledBack", "db", "192.0.2.8").await?;

        bed.start_pods().await?;
        assert_eq!(values_of(&await_reservations(bed, 1).await?), values_of([&db]));
        Ok(())
    })
}

#[test]
fn what_is_retained_is_freed_by_deleting_it_even_while_the_guest_is_stopping() -> Result<()> {
    with_berth(async |bed| {
        add_retaining_pools(bed, "24h").await?;
        let db = bed.api.create(&vm("db", &["n1"])).await?;
        let (vmi, launcher) = bed.start_guest(&db).await?;
        bed.await_bound(&values_of([&db])).await?;
        bed.api.delete(&db).await?;
        let retained = await_reservations(bed, 1).await?;
        await_lines(bed, "note=leaving", 2).await?;
        bed.api.delete(&retained[0]).await?;
        stays_bound(bed, &values_of([&db])).await?;
        await_reservations(bed, 0).await?;
        for object in [vmi, launcher] {
            bed.api.delete(&object).await?;
        }
        bed.await_empty().await
    })
}

#[test]
fn retention_ends_in_time_and_is_only_for_vms_and_their_last_values() -> Result<()> {
    with_berth(async |bed| {
        add_retaining_pools(bed, "4s").await?;
        let [db, job] = [bed.api.create(&vm("db", &["n1"])).await?, bed.api.create(&pod("job", "blue")).await?];
        let (vmi, launcher) = bed.start_guest(&db).await?;
        bed.berth(&["renumber", "vm/db", "--apply"]).await?;
        let renumbered = bed.api.reread(&db).await?.object()?;
        await_lines(bed, "note=leaving", 1).await?;
        for object in [&db, &job, &vmi, &launcher] {
            bed.api.delete(object).await?;
        }
        assert_eq!(values_of(&await_reservations(bed, 1).await?), values_of([&renumbered]));
        await_reservations(bed, 0).await?;
        bed.await_empty().await
    })
}

#[test]
fn a_vm_that_is_deleted_just_after_a_renumbering_gets_its_new_address_back() -> Result<()> {
    with_berth(async |bed| {
        add_retaining_pools(bed, "1h").await?;
        let manifest = vm("db", &["n1"]);
        bed.api.create(&manifest).await?;
        for waits in [true, false] {
            await_holders(bed, "VirtualMachine", 2).await?;
            let last = bed.api.patch(&manifest, &annotated(json!({}), "berth.dev/renumber", r#"{"n1": []}"#)).await?;
            bed.api.delete(&manifest).await?;
            if waits {
                assert_eq!(values_of(&await_reservations(bed, 1).await?), values_of([&last]));
            }
            assert_eq!(values_of([&bed.api.create(&manifest).await?]), values_of([&last]));
        }
        Ok(())
    })
}

#[test]
fn values_that_cannot_be_retained_are_freed_with_an_event() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({"retain": "1h"}))).await?;
        bed.api.try_patch(&pool, &json!({"spec": {"retain": "24"}})).await?.refused(400, "spec.retain")?;
        let db = bed.api.create(&vm("db", &["n1"])).await?;
        bed.edit_pool(&pool, json!({"namespaceSelector": {"matchLabels": {"lab": "yes"}}})).await?;
        await_dry_run(bed, &vm("probe", &["n1"]), "the pool no longer serves", |vm| ips_of(vm).is_empty()).await?;
        bed.api.delete(&db).await?;
        await_saying(bed, "NotRetained", "db", "does not serve this namespace").await?;
        bed.await_empty().await
    })
}

#[test]
fn a_freed_address_is_given_last_by_every_replica_even_a_new_one() -> Result<()> {
    with_values(json!({"webhook": {"replicas": 2}}), async |bed| {
        let pool = bed.add_pool(&ip_pool("blue", "192.0.2.1-192.0.2.6", json!({}))).await?;
        let mut given = Vec::new();
        for round in 0..6 {
            let job = bed.api.create(&pod(&format!("job-{round}"), "blue")).await?;
            given.extend(values_of([&job]));
            bed.await_bound(&values_of([&job])).await?;
            bed.api.delete(&job).await?;
            bed.await_status(&pool, json!({"resting": given})).await?;
            if round % 2 == 1 {
                bed.pods("webhook").iter().for_each(|pod| bed.kill_pod(pod));
                bed.start_pods().await?;
            }
        }
        assert_eq!(sorted(given.clone()), Vec::from_iter((1..=6).map(|nth| format!("192.0.2.{nth}"))));
        let next = values_of([&bed.api.create(&pod("next", "blue")).await?]);
        assert!(given[..3].contains(&next[0]), "{next:?} after {given:?}");
        Ok(())
    })
}

fn replica(name: &str, set: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": set, "uid": set}});
    owned_by(&owner, pod(name, r#"[{"name": "blue", "mac": "02:aa:00:00:00:09", "ips": ["192.0.2.9/24"]}]"#))
}

#[test]
fn a_fixed_value_passes_to_the_next_pod_without_a_hold_and_a_rolling_update_is_told_why_not() -> Result<()> {
    with_values(json!({"reconciler": {"hold": "10m"}}), async |bed| {
        bed.add_pools([macs(10), blue_pool()]).await?;
        let mut last = bed.api.create(&replica("dns-1-a", "dns-1")).await?;
        bed.api.try_create(&replica("dns-2-", "dns-2")).await?.refused(403, "strategy to Recreate")?;
        bed.api.try_create(&replica("dns-1-", "dns-1")).await?.refused(403, "only one replica")?;
        for name in ["dns-2-b", "dns-3-", "dns-4-", "dns-5-e"] {
            bed.api.delete(&last).await?;
            last = eventually("the next pod is admitted", async || bed.api.create(&replica(name, "dns")).await).await?;
        }
        bed.api.set_status(&last, json!({"phase": "Failed"})).await?;
        last = eventually("a finished pod's values pass on", async || bed.api.create(&replica("dns-6-", "dns")).await)
            .await?;
        bed.await_bound(&values_of([&last])).await?;

        // A second create of the same name may yet be stored, so that value has to wait.
        bed.api.try_create(&replica(name_of(&last), "dns")).await?.refused(409, "already exists")?;
        bed.api.delete(&last).await?;
        bed.api.try_create(&replica("dns-7-", "dns")).await?.refused(403, "That pod is gone")
    })
}

//! A ledger that has been changed by hand, or taken back in time.

use crate::harness::*;

/// Checks that the pool's one free MAC is all that can be had, once anything can.
async fn only_the_free_one_is_picked(bed: &Testbed, free: &str) -> Result<()> {
    let picked = async || bed.api.post(&vm("next", &["default"]), "?dryRun=All").await?.object();
    assert_eq!(macs_of(&eventually("the pool picks again", picked).await?), [free]);
    bed.api.post(&vm("next", &["n1", "n2"]), "?dryRun=All").await?.refused(403, "is full")
}

#[test]
fn no_edit_of_a_block_gives_a_live_value_away_and_each_shows() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.add_pool(&macs(3)).await?;
        let live = create_all(bed, [0, 1].map(|nth| vm_with_mac(&format!("vm-{nth}"), &mac(nth)))).await?;
        let (block, live) = (bed.api.list("blocks", "").await?.remove(0), values_of(&live));
        bed.await_bound(&live).await?;
        let refuses = async |code, reason: &str| {
            let refusal = async || bed.api.post(&vm("next", &["default"]), "?dryRun=All").await?.refused(code, reason);
            eventually(&format!("a create is refused with {reason:?}"), refusal).await
        };

        // With no reconciler to adopt anything, the webhook alone must notice.
        bed.leader().await?.process.terminate().await?;
        bed.api.patch(&block, &json!([{"op": "remove", "path": "/spec/entries/0"}])).await?;
        refuses(429, "deleted or edited").await?;
        bed.await_bound(&live).await?;
        bed.api.patch(&block, &json!({"spec": {"format": 2}})).await?;
        refuses(403, "cannot read or extend the Block mac.02b700000000").await?;
        await_findings(
            bed,
            &[
                "unreadable its format, space, first or closed is not known [Block/mac.02b700000000]",
                "unrecorded 02:b7:00:00:00:00 [VirtualMachine/default/vm-0]",
                "unrecorded 02:b7:00:00:00:01 [VirtualMachine/default/vm-1]",
            ],
        )
        .await?;
        bed.api.delete(&block).await?;
        refuses(429, "deleted or edited").await?;
        bed.start_pods().await?;
        only_the_free_one_is_picked(bed, &mac(2)).await?;

        bed.api.patch(&block, &json!([{"op": "add", "path": "/spec/entries/-", "value": "# ticket 42"}])).await?;
        bed.await_status(&pool, json!({"free": "0", "bound": 2})).await?;
        assert_eq!(bed.api.reread(&pool).await?.object()?["status"]["conditions"][1]["type"], "Damaged");
        refuses(403, "run berth audit").await?;
        await_findings(bed, &["unreadable the line # ticket 42 [Block/mac.02b700000000]"]).await?;

        // The Block as it was before the second VM, and then one that names other values.
        bed.api.patch(&block, &json!({"spec": {"entries": [bed.lines().await?[1].text]}})).await?;
        bed.await_status(&pool, json!({"free": "1", "bound": 2})).await?;
        bed.api.patch(&block, &json!({"spec": {"first": mac(64)}})).await?;
        refuses(403, "run berth audit").await?;
        bed.api.delete(&block).await?;
        only_the_free_one_is_picked(bed, &mac(2)).await?;
        await_findings(bed, &[]).await
    })
}

#[test]
fn running_processes_follow_etcd_back_to_a_snapshot() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.add_pool(&macs(10)).await?;
        let old = bed.api.create(&vm("old", &["default"])).await?;
        bed.await_status(&pool, json!({"bound": 1})).await?;
        bed.snapshot_etcd().await?;
        // The revision runs far ahead, so that nothing recovers by etcd merely catching up.
        let default = bed.api.get("namespaces", "", "default").await?;
        for nth in 0..300 {
            bed.api.patch(&default, &labelled(json!({}), "n", &nth.to_string())).await?;
        }
        create_all(bed, vms("lost", 9, &["default"])).await?;
        bed.await_status(&pool, json!({"bound": 10})).await?;
        let processes = [bed.pods("webhook"), bed.pods("reconciler")].concat();

        bed.restore_etcd().await?;
        let first = eventually("a create passes", async || bed.api.create(&vm("first", &["default"])).await).await?;
        let all = [create_all(bed, vms("new", 8, &["default"])).await?, vec![first, old]].concat();
        bed.await_bound(&values_of(&all)).await?;
        bed.await_status(&pool, json!({"bound": 10, "free": "0"})).await?;
        processes.iter().try_for_each(|pod| pod.process.check_running())?;
        audit(bed).await
    })
}

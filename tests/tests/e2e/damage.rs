//! A ledger that has been changed by hand, or taken back in time.

use crate::harness::*;

/// Gives the first two of a pool's three MACs to VMs. Returns the pool and the Block.
async fn two_of_three_taken(bed: &Testbed) -> Result<(Value, Value)> {
    let pool = bed.add_pool(&macs(3)).await?;
    create_all(bed, [0, 1].map(|nth| vm_with_mac(&format!("vm-{nth}"), &mac(nth)))).await?;
    bed.await_bound(&[mac(0), mac(1)]).await?;
    Ok((pool, bed.api.get("blocks", "", "mac.02b700000000").await?))
}

fn next() -> Value {
    vm("next", &["default"])
}

/// Checks that the pool's one free MAC is all that can be had, once anything can.
async fn only_the_free_one_is_picked(bed: &Testbed) -> Result<()> {
    let picked = async || bed.api.dry_run(&next()).await?.object();
    assert_eq!(macs_of(&eventually("the pool picks again", picked).await?), [mac(2)]);
    bed.api.dry_run(&vm("next", &["n1", "n2"])).await?.refused(403, "is full")
}

#[test]
fn the_webhook_alone_notices_a_removed_line_and_writes_it_back() -> Result<()> {
    with_berth(async |bed| {
        let (_, block) = two_of_three_taken(bed).await?;
        bed.stop_leader().await?;
        bed.api.patch(&block, &json!([{"op": "remove", "path": "/spec/entries/0"}])).await?;
        await_refusal(bed, &next(), 429, "deleted or edited").await?;
        bed.await_bound(&[mac(0), mac(1)]).await
    })
}

#[test]
fn a_block_of_an_unknown_format_gives_nothing_until_it_is_deleted_and_rebuilt() -> Result<()> {
    with_berth(async |bed| {
        let (_, block) = two_of_three_taken(bed).await?;
        bed.stop_leader().await?;
        bed.api.patch(&block, &json!({"spec": {"format": 2}})).await?;
        await_refusal(bed, &next(), 403, "cannot read or extend the Block mac.02b700000000").await?;
        let findings = [
            "unreadable its format, space, first or closed is not known [Block/mac.02b700000000]",
            "unrecorded 02:b7:00:00:00:00 [VirtualMachine/default/vm-0]",
            "unrecorded 02:b7:00:00:00:01 [VirtualMachine/default/vm-1]",
        ];
        await_findings(bed, &findings).await?;
        bed.api.delete(&block).await?;
        await_refusal(bed, &next(), 429, "deleted or edited").await?;
        bed.start_pods().await?;
        only_the_free_one_is_picked(bed).await
    })
}

#[test]
fn a_line_that_names_no_value_takes_its_whole_block_until_it_is_removed() -> Result<()> {
    with_berth(async |bed| {
        let (pool, block) = two_of_three_taken(bed).await?;
        bed.api.patch(&block, &json!([{"op": "add", "path": "/spec/entries/-", "value": "# ticket 42"}])).await?;
        bed.await_status(&pool, json!({"free": "0", "bound": 2})).await?;
        assert_eq!(bed.api.reread(&pool).await?.object()?["status"]["conditions"][1]["type"], "Damaged");
        await_refusal(bed, &next(), 403, "run berth audit").await?;
        await_findings(bed, &["unreadable the line # ticket 42 [Block/mac.02b700000000]"]).await?;

        // The second VM's line goes with it, as if the Block came from a backup.
        bed.api.patch(&block, &json!({"spec": {"entries": [block["spec"]["entries"][0]]}})).await?;
        bed.await_status(&pool, json!({"free": "1", "bound": 2})).await
    })
}

#[test]
fn a_block_that_names_other_values_gives_nothing_until_it_is_deleted_and_rebuilt() -> Result<()> {
    with_berth(async |bed| {
        let (_, block) = two_of_three_taken(bed).await?;
        bed.api.patch(&block, &json!({"spec": {"first": mac(64)}})).await?;
        await_refusal(bed, &next(), 403, "run berth audit").await?;
        bed.api.delete(&block).await?;
        only_the_free_one_is_picked(bed).await?;
        await_findings(bed, &[]).await
    })
}

#[test]
fn a_deleted_block_comes_back_and_is_closed_for_a_hold() -> Result<()> {
    with_berth(async |bed| {
        two_of_three_taken(bed).await?;
        let deleted = Instant::now();
        bed.kubectl(&["delete", "blocks.berth.dev", "--all", "--wait=false"], "").await?;
        let last = bed.api.create(&next()).await?;
        assert!(deleted.elapsed() >= HOLD);
        assert_eq!(macs_of(&last), [mac(2)]);
        bed.await_bound(&[mac(0), mac(1), mac(2)]).await
    })
}

#[test]
fn deleted_blocks_of_addresses_pods_and_unserved_namespaces_come_back_too() -> Result<()> {
    for is_watched in [true, false] {
        with_berth(async |bed| {
            bed.add_pools([macs(3), blue_pool()]).await?;
            let all =
                create_all(bed, [within("kube-system", vm_with_mac("system", &mac(0))), pod("job", "blue")]).await?;
            bed.await_bound(&values_of(&all)).await?;
            if !is_watched {
                bed.kill_all("webhook");
                bed.stop_leader().await?;
            }
            bed.kubectl(&["delete", "blocks.berth.dev", "--all", "--wait=false"], "").await?;
            bed.start_pods().await?;
            bed.await_bound(&values_of(&all)).await
        })?;
    }
    Ok(())
}

/// These are the manual's steps.
#[test]
fn blocks_that_nobody_saw_go_are_rebuilt_from_the_objects_while_the_pool_is_paused() -> Result<()> {
    with_berth(async |bed| {
        let (pool, _) = two_of_three_taken(bed).await?;
        bed.kill_all("webhook");
        bed.stop_leader().await?;
        bed.kubectl(&["delete", "blocks.berth.dev", "--all"], "").await?;
        assert_eq!(bed.lines().await?, []);
        bed.kubectl(&["delete", "validatingwebhookconfiguration", "berth"], "").await?;
        let pause = async || bed.api.patch(&pool, &json!({"spec": {"paused": true}})).await;
        eventually("the pool can be edited without a webhook", pause).await?;
        bed.release("upgrade", &quick(json!({}))).await?;
        bed.start_webhook().await?;
        bed.api.post(&next(), "").await?.refused(403, "is paused")?;
        bed.start_pods().await?;
        bed.await_bound(&[mac(0), mac(1)]).await?;
        bed.edit_pool(&pool, json!({"paused": null})).await?;
        only_the_free_one_is_picked(bed).await
    })
}

#[test]
fn running_processes_follow_etcd_back_to_a_snapshot() -> Result<()> {
    on_own_berth(Setup::default(), json!({}), async |bed| {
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

//! Berth as a Cluster API IPAM provider.

use crate::harness::*;

async fn await_reason(bed: &Testbed, claim: &Value, reason: &str) -> Result<Value> {
    await_object(bed, claim, reason, |now| now["status"]["conditions"][0]["reason"] == reason).await
}

async fn await_address(bed: &Testbed, claim: &Value) -> Result<Value> {
    let served = await_reason(bed, claim, "Ready").await?;
    bed.api.get("ipaddresses", "default", text(&served["status"]["addressRef"]["name"])?).await
}

/// Creates a claim, and returns it with its address.
async fn served(bed: &Testbed, claim: &Value) -> Result<(Value, Value)> {
    let claim = bed.api.create(claim).await?;
    await_address(bed, &claim).await.map(|address| (claim, address))
}

/// The pool `blue`, of 192.0.2.2 alone.
fn single() -> Value {
    ip_pool("blue", "192.0.2.2", json!({"prefix": 24, "gateway": "192.0.2.1"}))
}

fn of_prod(name: &str) -> Value {
    merge(claim(name, "blue"), json!({"spec": {"clusterName": "prod"}}))
}

#[test]
fn a_claim_gets_an_address_as_the_contract_says_once_its_pool_is_there() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&cluster("v1beta2", "prod")).await?;
        let first = bed.api.create(&of_prod("first")).await?;
        await_reason(bed, &first, "PoolNotReady").await?;
        let pool = bed.add_pool(&single()).await?;
        let address = await_address(bed, &first).await?;
        let spec = json!({
            "address": "192.0.2.2", "prefix": 24, "gateway": "192.0.2.1",
            "claimRef": {"name": "first"}, "poolRef": first["spec"]["poolRef"],
        });
        assert_eq!(address["spec"], spec);
        assert_eq!(address["metadata"]["finalizers"], json!(["ipam.cluster.x-k8s.io/protect-address"]));
        let owner = |object: &Value, controller: bool| {
            let reference = owned_by(object, json!({}))["metadata"]["ownerReferences"][0].take();
            merge(reference, json!({"controller": controller, "blockOwnerDeletion": true}))
        };
        assert_eq!(address["metadata"]["ownerReferences"], json!([owner(&first, true), owner(&pool, false)]));
        bed.await_bound(&["192.0.2.2"]).await?;
        audit(bed).await
    })
}

#[test]
fn another_providers_claim_is_left_alone() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let foreign = merge(claim("foreign", "blue"), json!({"spec": {"poolRef": {"kind": "InClusterIPPool"}}}));
        let foreign = bed.api.create(&foreign).await?;
        served(bed, &claim("own", "blue")).await?;
        stays_unchanged(bed, &foreign).await
    })
}

#[test]
fn a_claim_on_a_full_pool_is_served_as_soon_as_there_is_room() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.add_pool(&single()).await?;
        let job = bed.api.create(&pod("job", "blue")).await?;
        let first = bed.api.create(&claim("first", "blue")).await?;
        await_reason(bed, &first, "PoolExhausted").await?;
        bed.api.delete(&job).await?;
        assert_eq!(await_address(bed, &first).await?["spec"]["address"], "192.0.2.2");

        let second = bed.api.create(&claim("second", "blue")).await?;
        await_reason(bed, &second, "PoolExhausted").await?;
        bed.edit_pool(&pool, json!({"ranges": ["192.0.2.2-192.0.2.3"]})).await?;
        assert_eq!(await_address(bed, &second).await?["spec"]["address"], "192.0.2.3");
        bed.await_bound(&["192.0.2.2", "192.0.2.3"]).await
    })
}

#[test]
fn a_paused_clusters_claims_wait_until_it_is_resumed() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        let prod = bed.api.create(&cluster("v1beta2", "prod")).await?;
        let (moved, address) = served(bed, &of_prod("moved")).await?;
        let (deleted, kept) = served(bed, &of_prod("deleted")).await?;

        // A move pauses the Cluster and drops the status. The reconciler is down, so that it sees all of that at once.
        bed.stop_leader().await?;
        bed.api.patch(&prod, &json!({"spec": {"paused": true}})).await?;
        let moved = bed.api.set_status(&moved, Value::Null).await?;
        bed.api.delete(&deleted).await?;
        let (deleted, new) = (bed.api.reread(&deleted).await?.object()?, bed.api.create(&of_prod("new")).await?);
        bed.start_pods().await?;
        let (_, witness) = served(bed, &claim("witness", "blue")).await?;
        bed.await_bound(&[&address, &kept, &witness].map(|own| own["spec"]["address"].as_str().unwrap())).await?;
        tokio::try_join!(stays_unchanged(bed, &moved), stays_unchanged(bed, &deleted), stays_unchanged(bed, &new))?;

        bed.api.patch(&prod, &json!({"spec": {"paused": false}})).await?;
        assert_eq!(await_address(bed, &moved).await?, address);
        await_address(bed, &new).await?;
        await_gone(bed, &deleted).await
    })
}

#[test]
fn the_address_of_a_claim_that_was_forced_out_can_be_collected() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let (own, orphan) = served(bed, &claim("own", "blue")).await?;
        let forced = annotated(json!({"metadata": {"finalizers": null}}), "cluster.x-k8s.io/paused", "");
        bed.api.patch(&own, &forced).await?;
        bed.api.delete(&own).await?;
        // This is what the garbage collector then does.
        bed.api.delete(&orphan).await?;
        bed.await_empty().await
    })
}

#[test]
fn a_deleted_claim_frees_its_address_even_after_its_cluster_is_gone() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let prod = bed.api.create(&cluster("v1beta2", "prod")).await?;
        let (own, address) = served(bed, &of_prod("own")).await?;
        bed.api.delete(&prod).await?;
        bed.api.delete(&own).await?;
        await_gone(bed, &own).await?;
        bed.api.reread(&address).await?.refused(404, "not found")?;
        bed.await_empty().await
    })
}

#[test]
fn a_refused_address_is_shown_and_retried_slowly() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let quota = bed.use_up_quota("default", json!({"count/ipaddresses.ipam.cluster.x-k8s.io": "0"})).await?;
        let own = bed.api.create(&claim("own", "blue")).await?;
        let refused = await_reason(bed, &own, "AllocationFailed").await?;
        assert!(refused["status"].to_string().contains("exceeded quota"), "{refused}");

        // Without a back-off there would be five tries a second.
        let leader = bed.leader().await?;
        let tries = async || leader.metric("berth_reconcile_errors_total").await;
        let slow = async || {
            ensure!(tries().await? <= 10.0, "it was tried more than 10 times");
            Ok(())
        };
        never_within(4, "the claim was tried in a loop", slow).await?;
        assert!(tries().await? > 0.0, "the metric does not count these tries");
        bed.api.delete(&quota).await?;
        await_address(bed, &own).await.map(drop)
    })
}

#[test]
fn a_restored_address_goes_with_its_claim() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let (own, address) = served(bed, &claim("own", "blue")).await?;
        // A restore drops owners, and the claim is deleted before a reconciler has put them back.
        bed.stop_leader().await?;
        bed.api.patch(&address, &json!({"metadata": {"ownerReferences": null}})).await?;
        bed.api.delete(&own).await?;
        bed.start_pods().await?;
        await_gone(bed, &address).await?;
        bed.await_empty().await
    })
}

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
        bed.await_bound(&[&address, &kept, &witness].map(|served| served["spec"]["address"].as_str().unwrap())).await?;
        tokio::try_join!(stays_unchanged(bed, &moved), stays_unchanged(bed, &deleted), stays_unchanged(bed, &new))?;

        bed.api.patch(&prod, &json!({"spec": {"paused": false}})).await?;
        assert_eq!(await_address(bed, &moved).await?, address);
        await_address(bed, &new).await?;
        await_gone(bed, &deleted).await
    })
}

#[test]
fn the_address_of_a_claim_that_was_forced_out_is_a_leak_until_berth_deletes_it() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        let (ip_claim, orphan) = served(bed, &claim("own", "blue")).await?;
        let ip = text(&orphan["spec"]["address"])?;
        bed.await_bound(&[ip]).await?;
        bed.stop_leader().await?;
        bed.api.patch(&ip_claim, &json!({"metadata": {"finalizers": null}})).await?;
        bed.api.delete(&ip_claim).await?;
        // The garbage collector only drops the owner that is gone, since the pool is another.
        bed.api.patch(&orphan, &json!([{"op": "remove", "path": "/metadata/ownerReferences/0"}])).await?;
        await_findings(bed, &[&format!("leak {ip} [IPAddress/default/own]")]).await?;
        // This one is from a backup, and its claim is yet to come.
        let metadata = merge(metadata("restored"), json!({"finalizers": orphan["metadata"]["finalizers"]}));
        let mut restored = merge(orphan.clone(), json!({"spec": {"address": "198.51.100.1"}}));
        restored["metadata"] = metadata;
        let restored = bed.api.create(&restored).await?;
        bed.start_pods().await?;
        await_gone(bed, &orphan).await?;
        bed.await_bound(&["198.51.100.1"]).await?;
        assert_eq!(bed.api.reread(&restored).await?.object()?, restored);
        bed.api.delete(&restored).await?;
        bed.await_empty().await
    })
}

#[test]
fn waiting_claims_are_served_oldest_first() -> Result<()> {
    with_berth(async |bed| {
        let picky = json!({"selector": {"matchExpressions": [{"key": "unwanted", "operator": "DoesNotExist"}]}});
        let pool = bed.add_pool(&merge(single(), json!({"spec": picky}))).await?;
        let (first, _) = served(bed, &claim("first", "blue")).await?;
        bed.api.create(&labelled(claim("stuck", "blue"), "unwanted", "")).await?;
        let mut line = Vec::new();
        for nth in (10..50).rev() {
            line.push(bed.api.create(&claim(&format!("next-{nth}"), "blue")).await?);
        }
        await_reason(bed, &line[39], "PoolExhausted").await?;
        bed.api.delete(&first).await?;
        await_address(bed, &line[0]).await?;
        bed.edit_pool(&pool, json!({"ranges": ["192.0.2.2-192.0.2.21"]})).await?;
        for ip_claim in &line[..20] {
            await_address(bed, ip_claim).await?;
        }
        assert_eq!(bed.api.list("ipaddresses", "").await?.len(), 20);
        Ok(())
    })
}

#[test]
fn only_the_pools_that_a_cluster_uses_are_labelled_for_clusterctl() -> Result<()> {
    with_berth(async |bed| {
        let pools = [single(), machine_pool(json!({})), ip_pool("other", "198.51.100.0/24", json!({}))];
        let [blue, zones, other] = bed.add_pools(pools).await?;
        let prod = bed.add_cluster("v1beta2", "prod", &ZONES[..1]).await?;
        bed.add_placed(&machine(&prod, "workers", "worker"), "zone-a").await?;
        served(bed, &of_prod("own")).await?;
        let has = |key: &'static str| move |now: &Value| now["metadata"]["labels"][key].is_string();
        let moves = has("clusterctl.cluster.x-k8s.io/move");
        for (pool, crd) in [(&blue, "ippools.berth.dev"), (&zones, "domainpools.berth.dev")] {
            await_object(bed, pool, "it is labelled", moves).await?;
            assert!(has("clusterctl.cluster.x-k8s.io")(&bed.api.get("crds", "", crd).await?));
        }
        assert!(!moves(&bed.api.reread(&other).await?.object()?));
        Ok(())
    })
}

#[test]
fn a_moved_claim_that_names_no_cluster_waits_for_its_address() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let prod = bed.api.create(&merge(cluster("v1beta2", "prod"), json!({"spec": {"paused": true}}))).await?;
        let moved = merge(claim("moved", "blue"), json!({"metadata": {"finalizers": ["berth.dev/release-address"]}}));
        let moved = bed.api.create(&moved).await?;
        bed.start_pods().await?;
        bed.add_pool(&blue_pool()).await?;
        served(bed, &claim("witness", "blue")).await?;
        assert_eq!(bed.api.reread(&moved).await?.object()?, moved);
        bed.api.patch(&prod, &json!({"spec": {"paused": false}})).await?;
        await_address(bed, &moved).await.map(drop)
    })
}

#[test]
fn a_deleted_claim_frees_its_address_even_after_its_cluster_is_gone() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let prod = bed.api.create(&cluster("v1beta2", "prod")).await?;
        let (ip_claim, address) = served(bed, &of_prod("own")).await?;
        bed.api.delete(&prod).await?;
        bed.api.delete(&ip_claim).await?;
        await_gone(bed, &ip_claim).await?;
        bed.api.reread(&address).await?.refused(404, "not found")?;
        bed.await_empty().await
    })
}

#[test]
fn a_refused_address_is_shown_and_retried_slowly() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let quota = bed.use_up_quota("default", json!({"count/ipaddresses.ipam.cluster.x-k8s.io": "0"})).await?;
        let ip_claim = bed.api.create(&claim("own", "blue")).await?;
        let refused = await_reason(bed, &ip_claim, "AllocationFailed").await?;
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
        await_address(bed, &ip_claim).await.map(drop)
    })
}

#[test]
fn a_restored_address_goes_with_its_claim() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let (ip_claim, address) = served(bed, &claim("own", "blue")).await?;
        // A restore drops owners, and the claim is deleted before a reconciler has put them back.
        bed.stop_leader().await?;
        bed.api.patch(&address, &json!({"metadata": {"ownerReferences": null}})).await?;
        bed.api.delete(&ip_claim).await?;
        bed.start_pods().await?;
        await_gone(bed, &address).await?;
        bed.await_empty().await
    })
}

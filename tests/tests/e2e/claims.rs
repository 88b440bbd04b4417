//! Berth as a Cluster API IPAM provider.

use crate::harness::*;

fn with_ipam() -> Setup {
    Setup { crds: &["clusters", "ipaddressclaims", "ipaddresses"], ..Setup::default() }
}

async fn await_reason(bed: &Testbed, claim: &Value, reason: &str) -> Result<Value> {
    await_object(bed, claim, reason, |now| now["status"]["conditions"][0]["reason"] == reason).await
}

async fn await_address(bed: &Testbed, claim: &Value) -> Result<Value> {
    let served = await_reason(bed, claim, "Ready").await?;
    bed.api.get("ipaddresses", "default", served["status"]["addressRef"]["name"].as_str().unwrap()).await
}

#[test]
fn claims_are_served_from_the_ledger_by_the_contract() -> Result<()> {
    on_berth(with_ipam(), json!({}), async |bed| {
        let of_prod = |name| merge(claim(name, "blue"), json!({"spec": {"clusterName": "prod"}}));
        let prod = bed.api.create(&cluster("v1beta2", "prod")).await?;
        let foreign = bed
            .api
            .create(&merge(claim("foreign", "blue"), json!({"spec": {"poolRef": {"kind": "InClusterIPPool"}}})))
            .await?;
        let first = bed.api.create(&of_prod("first")).await?;
        await_reason(bed, &first, "PoolNotReady").await?;

        let pool = bed
            .add_pool(&ip_pool("blue", "192.0.2.2-192.0.2.3", json!({"prefix": 24, "gateway": "192.0.2.1"})))
            .await?;
        let address = await_address(bed, &first).await?;
        let spec = json!({"address": "192.0.2.2", "prefix": 24, "gateway": "192.0.2.1", "claimRef": {"name": "first"}, "poolRef": first["spec"]["poolRef"]});
        assert_eq!(
            (&address["spec"], &address["metadata"]["finalizers"]),
            (&spec, &json!(["ipam.cluster.x-k8s.io/protect-address"]))
        );
        let owner = |object: &Value, controller: bool| {
            let reference = owned_by(object, json!({}))["metadata"]["ownerReferences"][0].take();
            merge(reference, json!({"controller": controller, "blockOwnerDeletion": true}))
        };
        assert_eq!(address["metadata"]["ownerReferences"], json!([owner(&first, true), owner(&pool, false)]));

        let job = bed.api.create(&pod("job", "blue")).await?;
        let second = bed.api.create(&of_prod("second")).await?;
        await_reason(bed, &second, "PoolExhausted").await?;
        bed.api.delete(&job).await?;
        assert_eq!(await_address(bed, &second).await?["spec"]["address"], "192.0.2.3");
        let third = bed.api.create(&claim("third", "blue")).await?;
        await_reason(bed, &third, "PoolExhausted").await?;
        bed.edit_pool(&pool, json!({"ranges": ["192.0.2.2-192.0.2.9"]})).await?;
        assert_eq!(await_address(bed, &third).await?["spec"]["address"], "192.0.2.4");
        bed.await_bound(&["192.0.2.2", "192.0.2.3", "192.0.2.4"]).await?;
        audit(bed).await?;

        // A move pauses the Cluster and drops the status. The reconciler is down, so that it sees all of that at once.
        bed.leader().await?.process.terminate().await?;
        bed.api.patch(&prod, &json!({"spec": {"paused": true}})).await?;
        let moved = bed.api.set_status(&first, Value::Null).await?;
        bed.api.delete(&second).await?;
        let fourth = bed.api.create(&of_prod("fourth")).await?;
        bed.start_pods().await?;
        // This one has no Cluster, and is forced out, as the garbage collector then asks of its address.
        let orphan = await_address(bed, &third).await?;
        bed.api
            .patch(&third, &annotated(json!({"metadata": {"finalizers": null}}), "cluster.x-k8s.io/paused", ""))
            .await?;
        bed.api.delete(&third).await?;
        bed.api.delete(&orphan).await?;
        bed.await_bound(&["192.0.2.2", "192.0.2.3"]).await?;
        for untouched in [&moved, &fourth, &foreign] {
            assert_eq!(bed.api.reread(untouched).await?.object()?, *untouched);
        }
        bed.api.reread(&second).await?.object()?;
        bed.api.patch(&prod, &json!({"spec": {"paused": false}})).await?;
        assert_eq!(await_address(bed, &first).await?, address);
        await_address(bed, &fourth).await?;
        await_gone(bed, &second).await?;

        bed.api.delete(&prod).await?;
        for claim in [&first, &fourth] {
            bed.api.delete(claim).await?;
            await_gone(bed, claim).await?;
        }
        assert_eq!(bed.api.list("ipaddresses", "").await?, [Value::Null; 0]);
        bed.await_empty().await
    })
}

#[test]
fn a_refused_address_is_shown_and_retried_slowly_and_a_restored_one_goes_with_its_claim() -> Result<()> {
    on_berth(with_ipam(), json!({}), async |bed| {
        bed.add_pool(&ip_pool("blue", "192.0.2.2", json!({"prefix": 24}))).await?;
        let hard = json!({"count/ipaddresses.ipam.cluster.x-k8s.io": "0"});
        let quota = bed.api.create(&quota("none", &hard)).await?;
        let quota = bed.api.set_status(&quota, json!({"hard": hard, "used": hard})).await?;
        let own = bed.api.create(&claim("own", "blue")).await?;
        let refused = await_reason(bed, &own, "AllocationFailed").await?;
        assert!(refused["status"].to_string().contains("exceeded quota"), "{refused}");

        // Without a back-off there would be five tries a second.
        let leader = bed.leader().await?;
        let slow = async || {
            let tries = leader.metric("berth_reconcile_errors_total").await?;
            ensure!(tries <= 10.0, "it was tried {tries} times");
            Ok(())
        };
        never_within(4, "the claim was tried in a loop", slow).await?;
        bed.api.delete(&quota).await?;
        let address = await_address(bed, &own).await?;

        // A restore drops owners, and the claim is deleted before a reconciler has put them back.
        leader.process.terminate().await?;
        bed.api.patch(&address, &json!({"metadata": {"ownerReferences": null}})).await?;
        bed.api.delete(&own).await?;
        bed.start_pods().await?;
        await_gone(bed, &address).await?;
        bed.await_empty().await
    })
}

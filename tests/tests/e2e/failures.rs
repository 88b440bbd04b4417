//! What counts as a domain's failure, and how long it is held against the domain.

use crate::harness::*;

#[test]
fn each_kind_of_failure_cools_its_own_clusters_domain_and_nothing_else_does() -> Result<()> {
    on_berth(with_capi("v1beta2"), json!({}), async |bed| {
        let pool = bed.add_pool(&machine_pool(json!({}))).await?;
        let start = async |name: &str| {
            let cluster = bed.add_cluster("v1beta2", name, &["zone-a"]).await?;
            let infrastructure = bed.api.create(&cloud_stack(name, Value::Null)).await?;
            anyhow::Ok((bed.api.create(&machine(&cluster, name, name)).await?, infrastructure, cluster))
        };
        let refuse = async |infrastructure: &Value, uid: &Value, code: u32| {
            let subject = json!({"kind": "CloudStackMachine", "namespace": "default", "name": name_of(infrastructure), "uid": uid});
            let message = format!(
                "Creating CloudStack machine failed: CloudStack API error 533 (CSExceptionErrorCode: {code}): no room"
            );
            let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata("error-"), "type": "Warning", "involvedObject": subject, "message": message});
            bed.api.create(&event).await
        };

        let (unbootstrapped, ..) = start("unbootstrapped").await?;
        bed.api
            .set_status(&unbootstrapped, json!({"deprecated": {"v1beta1": {"failureReason": "InvalidConfiguration"}}}))
            .await?;
        let (paused, _, paused_cluster) = start("paused").await?;
        bed.api.patch(&paused_cluster, &json!({"spec": {"paused": true}})).await?;
        let (transient, infrastructure, _) = start("transient").await?;
        bed.bootstrap(&transient).await?;
        refuse(&infrastructure, &infrastructure["metadata"]["uid"], 4350).await?;
        refuse(&infrastructure, &json!("a namesake's"), 4250).await?;
        bed.provision(&start("healthy").await?.0).await?;
        bed.break_machine(&paused).await?;

        bed.break_machine(&start("reason").await?.0).await?;
        for (name, code) in [("terminal", 4250), ("internal", 9999), ("listed", 4370)] {
            let (own, infrastructure, _) = start(name).await?;
            bed.bootstrap(&own).await?;
            refuse(&infrastructure, &infrastructure["metadata"]["uid"], code).await?;
        }
        let (errored, infrastructure, _) = start("errored").await?;
        bed.bootstrap(&errored).await?;
        bed.api.set_status(&infrastructure, json!({"ready": false, "instanceState": "Error"})).await?;
        // This provider has moved the Machine already. It is the first domain that failed.
        let vendor = bed.bootstrap(&start("vendor").await?.0).await?;
        bed.api
            .patch(&vendor, &pinned("zone-b", annotated(json!({}), "cluster.x-k8s.io/vm-create-failed", "true")))
            .await?;
        let mut failed =
            vec!["errored zone-a 1", "internal zone-a 1", "reason zone-a 1", "terminal zone-a 1", "vendor zone-a 1"];
        await_cooling(bed, &failed).await?;
        await_saying(bed, "DomainFailed", "terminal", "CloudStack error 4250").await?;

        bed.edit_pool(&pool, json!({"terminalErrorCodes": [4370]})).await?;
        failed.insert(2, "listed zone-a 1");
        await_cooling(bed, &failed).await?;
        bed.edit_pool(&pool, json!({"provisionTimeout": "1s"})).await?;
        failed.insert(5, "transient zone-a 1");
        await_cooling(bed, &failed).await?;
        await_saying(bed, "DomainFailed", "transient", "not provisioned within provisionTimeout").await?;
        let leader = bed.leader().await?;
        await_metric(&leader, r#"berth_domain_cooling{domain="zone-a""#, 7.0).await?;
        await_metric(&leader, r#"berth_domain_failures_total{cause="cloudstack""#, 4.0).await?;
        let reported_only = async || {
            ensure!(cooling(bed).await? == failed && bed.api.list("machines", "").await?.len() == 10);
            Ok(())
        };
        never_within(3, "more was counted, or a Machine went", reported_only).await?;
        bed.api.patch(&paused_cluster, &json!({"spec": {"paused": false}})).await?;
        await_saying(bed, "DomainFailed", "paused", r#"failureReason "CreateError""#).await?;
        bed.api.try_patch(&pool, &json!({"spec": {"coolDown": "soon"}})).await?.refused(400, "spec.coolDown")
    })
}

#[test]
fn cooling_grows_outlasts_a_restart_and_ends_with_a_success() -> Result<()> {
    on_berth(with_capi("v1beta1"), json!({}), async |bed| {
        let pool = bed.add_pool(&machine_pool(json!({"coolDown": "1h"}))).await?;
        let (cluster, other) = (
            bed.add_cluster("v1beta1", "prod", &ZONES[..2]).await?,
            bed.add_cluster("v1beta1", "other", &ZONES[..2]).await?,
        );
        let fail_in = async |zone: &str| {
            bed.break_machine(&bed.api.create(&pinned(zone, machine(&cluster, "own", "own-"))).await?).await
        };
        let probe = machine(&cluster, "workers", "probe");
        create_all(bed, machines(&cluster, "workers", 5).into_iter().map(|own| pinned("zone-b", own))).await?;
        await_choice(bed, &probe, Some("zone-a")).await?;
        fail_in("zone-a").await?;
        await_cooling(bed, &["prod zone-a 1"]).await?;
        await_choice(bed, &probe, Some("zone-b")).await?;
        await_choice(bed, &machine(&other, "others", "probe"), Some("zone-a")).await?;

        bed.leader().await?.process.terminate().await?;
        bed.start_pods().await?;
        let unchanged = async || {
            ensure!(cooling(bed).await? == ["prod zone-a 1"]);
            Ok(())
        };
        never_within(3, "the restart changed what is cooling", unchanged).await?;
        fail_in("zone-b").await?;
        await_cooling(bed, &["prod zone-a 1", "prod zone-b 1"]).await?;
        await_choice(bed, &probe, Some("zone-a")).await?;
        fail_in("zone-a").await?;
        await_cooling(bed, &["prod zone-a 2", "prod zone-b 1"]).await?;
        await_choice(bed, &probe, Some("zone-b")).await?;
        let record = bed.api.reread(&pool).await?.object()?["status"]["cooling"][1].take();
        let time =
            |field: &str| record[field].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second();
        assert_eq!(time("until") - time("lastFailure"), 2 * 3600);

        let survivor = bed.api.create(&pinned("zone-a", machine(&cluster, "own", "survivor"))).await?;
        await_lines(bed, "note=unaddressed", 9).await?;
        let unchanged = async || {
            ensure!(cooling(bed).await?.len() == 2);
            Ok(())
        };
        never_within(1, "a Machine ended the cooling by existing", unchanged).await?;
        bed.provision(&survivor).await?;
        await_cooling(bed, &["prod zone-b 1"]).await?;
        await_choice(bed, &probe, Some("zone-a")).await?;
        await_saying(bed, "DomainRecovered", "zones", "zone-a").await
    })
}

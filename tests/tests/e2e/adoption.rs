//! Values and kinds that were there before Berth, or came without it.

use crate::harness::*;

#[test]
fn values_that_were_there_first_are_never_picked() -> Result<()> {
    on_own_cluster(Setup::default(), async |bed| {
        let mut taken: Vec<_> =
            (0..8).map(|nth| vm_with_mac(&format!("old-{nth}"), &mac(nth).to_uppercase())).collect();
        taken.push(within("kube-system", vm_with_mac("system", &mac(8))));
        taken.push(pod("old", r#"[{"name": "blue", "ips": ["192.0.2.1/30"]}]"#));
        let unreadable = [vm_with_mac("bad", "no MAC"), pod("bad", "[{")];
        create_all(bed, taken.into_iter().chain(unreadable)).await?;
        bed.apply_crds().await?;
        create_all(bed, [macs(10), ip_pool("blue", "192.0.2.0/30", json!({}))]).await?;

        bed.install(&quick(json!({"crds": {"install": false}}))).await?;
        assert_eq!(values_of([&bed.api.create(&vm("new", &["n1"])).await?]), [mac(9), "192.0.2.2".into()]);
        bed.await_bound(&Vec::from_iter((0..10).map(mac).chain(["192.0.2.1".into(), "192.0.2.2".into()]))).await
    })
}

#[test]
fn a_create_is_told_to_retry_until_the_reconciler_has_made_a_pass() -> Result<()> {
    with_chart(json!({}), async |bed| {
        bed.start_webhook().await?;
        bed.api.create(&macs(1)).await?;
        let early = async || {
            let reply = bed.api.post(&vm("new", &["n1"]), "?dryRun=All&timeout=2s").await?;
            reply.refused(429, r#"MacPool "default" is not Ready"#).map(|()| reply)
        };
        assert_eq!(eventually("the webhook knows the pool", early).await?.body["details"]["retryAfterSeconds"], 1);
        bed.start_pods().await?;
        assert_eq!(macs_of(&bed.api.create(&vm("new", &["n1"])).await?), [mac(0)]);
        Ok(())
    })
}

#[test]
fn a_bad_pool_that_got_past_validation_says_so_and_stops_no_other() -> Result<()> {
    with_chart(json!({}), async |bed| {
        bed.api.delete(&bed.api.get("validators", "", "berth").await?).await?;
        let broken = mac_pool("broken", "what");
        eventually("nothing validates pools", async || bed.api.create(&broken).await).await?;
        bed.release("upgrade", &quick(json!({}))).await?;
        bed.start_pods().await?;
        bed.add_pool(&macs(1)).await?;
        assert_eq!(macs_of(&bed.api.create(&vm("new", &["n1"])).await?), [mac(0)]);
        let is_invalid = |now: &Value| now["status"]["conditions"][0]["reason"] == "Invalid";
        let broken = await_object(bed, &broken, "it is Invalid", is_invalid).await?;
        assert!(text(&broken["status"]["conditions"][0]["message"])?.contains("spec.ranges[0]"), "{broken}");
        Ok(())
    })
}

#[test]
fn kubevirt_may_come_later_and_leave_again() -> Result<()> {
    on_own_berth(Setup { crds: &[], ..Setup::default() }, json!({}), async |bed| {
        bed.add_pool(&macs(10)).await?;
        let job = bed.api.create(&annotated(pod("job", "blue"), "berth.dev/mac-pool", "default")).await?;
        bed.await_bound(&values_of([&job])).await?;

        bed.install_crds(Setup::default().crds).await?;
        let web = bed.api.create(&vm("web", &["default"])).await?;
        assert_eq!(values_of([&job, &web]).len(), 2);
        bed.await_bound(&values_of([&job, &web])).await?;

        bed.api.delete(&bed.api.get("crds", "", "virtualmachines.kubevirt.io").await?).await?;
        bed.await_bound(&values_of([&job])).await
    })
}

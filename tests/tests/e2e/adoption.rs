//! Values that reached objects without Berth, and Blocks that went without it.

use crate::harness::*;

#[test]
fn values_that_were_there_first_are_never_picked_and_deleted_blocks_come_back() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        let mut taken: Vec<_> =
            (0..8).map(|nth| vm_with_mac(&format!("old-{nth}"), &mac(nth).to_uppercase())).collect();
        taken.push(within("kube-system", vm_with_mac("system", &mac(8))));
        taken.push(pod("old", r#"[{"name": "blue", "ips": ["192.0.2.1/30"]}]"#));
        let unreadable = [vm_with_mac("bad", "no MAC"), pod("bad", "[{")];
        create_all(bed, taken.into_iter().chain(unreadable)).await?;

        // The pools are there before Berth is, and one of them is invalid.
        bed.kubectl(&["create", "-f", "-"], &bed.berth(&["crds"]).await?).await?;
        bed.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").await?;
        let pools =
            create_all(bed, [macs(10), ip_pool("blue", "192.0.2.0/30", json!({})), mac_pool("broken", "what")]).await?;
        let values = quick(json!({"crds": {"install": false}}));
        bed.release("install", &values).await?;
        bed.start_pod("webhook").await?;
        bed.await_admission().await?;
        let early = bed.api.post(&vm("new", &["n1"]), "").await?;
        early.refused(429, r#"MacPool "default" is not Ready"#)?;
        assert_eq!(early.body["details"]["retryAfterSeconds"], 1);

        bed.start_pods().await?;
        let new = bed.api.create(&vm("new", &["n1"])).await?;
        assert_eq!(values_of([&new]), [mac(9), "192.0.2.2".into()]);
        let all: Vec<_> = (0..10).map(mac).chain(["192.0.2.1".into(), "192.0.2.2".into()]).collect();
        bed.await_bound(&all).await?;
        let status = bed.api.reread(&pools[2]).await?.object()?["status"]["conditions"][0].take();
        assert!(
            status["reason"] == "Invalid" && status["message"].as_str().unwrap().contains("spec.ranges[0]"),
            "{status}"
        );

        bed.edit_pool(&pools[0], json!({"ranges": [format!("{}-{}", mac(0), mac(10))]})).await?;
        let deleted = Instant::now();
        bed.kubectl(&["delete", "blocks.berth.dev", "--all", "--wait=false"], "").await?;
        let last = bed.api.create(&vm("last", &["default"])).await?;
        assert!(deleted.elapsed() >= HOLD, "a rebuilt Block is closed for one hold");
        assert_eq!(macs_of(&last), [mac(10)]);
        let all = [all, vec![mac(10)]].concat();
        bed.await_bound(&all).await?;

        // With nobody there to see them go, they are rebuilt from the objects, by the manual's steps.
        bed.kill_all("webhook");
        bed.leader().await?.process.terminate().await?;
        bed.kubectl(&["delete", "blocks.berth.dev", "--all"], "").await?;
        assert_eq!(bed.lines().await?, []);
        bed.kubectl(&["delete", "validatingwebhookconfiguration", "berth"], "").await?;
        let pause = async || bed.api.patch(&pools[0], &json!({"spec": {"paused": true}})).await;
        eventually("the pool can be edited without a webhook", pause).await?;
        bed.release("upgrade", &values).await?;
        bed.start_pod("webhook").await?;
        bed.await_admission().await?;
        bed.api.post(&vm("blind", &["default"]), "").await?.refused(403, "is paused")?;
        bed.start_pods().await?;
        bed.await_bound(&all).await?;
        bed.edit_pool(&pools[0], json!({"paused": null})).await?;
        bed.api.try_create(&vm("late", &["default"])).await?.refused(403, "is full")
    })
}

#[test]
fn kubevirt_may_come_later_and_leave_again() -> Result<()> {
    on_berth(Setup { crds: &[], ..Setup::default() }, json!({}), async |bed| {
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

//! Berth down, and the API server stalled.

use crate::harness::*;

/// Creates the VM `web` and the pod `job`, and then kills Berth.
async fn go_down(bed: &Testbed) -> Result<(Value, Value)> {
    bed.add_pool(&macs(10)).await?;
    let web = merge(vm("web", &["default", "n1"]), json!({"metadata": {"finalizers": ["test/keep"]}}));
    let (web, job) = (bed.api.create(&web).await?, bed.api.create(&pod("job", "blue")).await?);
    bed.kill_all("webhook");
    bed.kill_all("reconciler");
    Ok((web, job))
}

#[test]
fn with_berth_down_what_needs_a_value_is_refused() -> Result<()> {
    with_berth(async |bed| {
        let (web, _) = go_down(bed).await?;
        for object in [vm("new", &["default"]), pod("new", "blue")] {
            bed.api.try_create(&object).await?.refused(500, "failed calling webhook")?;
        }
        let rewired = json!({"spec": {"template": {"spec": guest(&["default"])}}});
        bed.api.try_patch(&web, &rewired).await?.refused(500, "failed calling webhook")
    })
}

#[test]
fn with_berth_down_skipped_and_disabled_namespaces_go_on() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&namespace("off", json!({"berth.dev/allocate": "disabled"}))).await?;
        go_down(bed).await?;
        for object in [vm("new", &["default"]), pod("new", "blue")] {
            create_all(bed, ["kube-system", NAMESPACE, "off"].map(|name| within(name, object.clone()))).await?;
        }
        Ok(())
    })
}

#[test]
fn with_berth_down_ordinary_pods_are_created_and_others_can_be_updated_and_deleted() -> Result<()> {
    with_berth(async |bed| {
        let (_, job) = go_down(bed).await?;
        bed.api.create(&annotated(plain_pod("plain"), "example.com/note", "x")).await?;
        let many = Value::from_iter((0..5000).map(|nth| (format!("example.com/note-{nth}"), "")));
        bed.api.create(&merge(plain_pod("wordy"), json!({"metadata": {"annotations": many}}))).await?;
        bed.api.patch(&job, &annotated(json!({}), NETWORK_STATUS, "[]")).await?;
        bed.api.delete(&job).await
    })
}

#[test]
fn with_berth_down_a_network_plugin_can_write_on_pods() -> Result<()> {
    with_berth(async |bed| {
        go_down(bed).await?;
        let written = json!({tenant::KUBE_OVN: "10.1.0.1", "ovn.kubernetes.io/allocated": "true"});
        let plain = bed.api.create(&plain_pod("plain")).await?;
        bed.api.patch(&plain, &json!({"metadata": {"annotations": written}})).await.map(drop)
    })
}

#[test]
fn with_berth_down_a_vm_can_start_stop_and_be_deleted() -> Result<()> {
    with_berth(async |bed| {
        let (web, _) = go_down(bed).await?;
        bed.api.patch(&web, &json!({"spec": {"runStrategy": "Always"}})).await?;
        let (vmi, _) = bed.start_guest(&web).await?;
        bed.api.patch(&vmi, &labelled(json!({}), "kubevirt.io/nodeName", "n1")).await?;
        bed.api.set_status(&web, json!({"created": true})).await?;
        bed.api.patch(&web, &json!({"spec": {"runStrategy": "Halted"}})).await?;
        bed.api.delete(&web).await?;
        bed.api.patch(&web, &json!({"metadata": {"finalizers": null}})).await?;
        await_gone(bed, &web).await
    })
}

#[test]
fn deleting_the_webhook_configuration_lets_vms_through_until_an_upgrade_restores_it() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        bed.kill_all("webhook");
        bed.stop_leader().await?;
        bed.api.delete(&bed.api.get("mutators", "", "berth").await?).await?;
        eventually("VMs are created again", async || bed.api.create(&vm("unserved", &["default"])).await).await?;
        bed.release("upgrade", &quick(json!({}))).await?;
        bed.start_pods().await?;
        assert_eq!(macs_of(&bed.api.create(&vm("served", &["default"])).await?).len(), 1);
        Ok(())
    })
}

#[test]
fn a_leader_that_cannot_renew_its_lease_stands_down_before_it_runs_out() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(1)).await?;
        let leader = bed.leader().await?;
        bed.api_server().signal(Signal::SIGSTOP);
        let since = Instant::now();
        await_metric(&leader, "berth_leader", 0.0).await?;
        // The Lease lasts 15 s, and was renewed at most 2 s before.
        assert!(since.elapsed() < Duration::from_secs(13), "{:?}", since.elapsed());
        bed.api_server().signal(Signal::SIGCONT);
        let web = eventually("a create passes", async || bed.api.create(&vm("web", &["default"])).await).await?;
        bed.await_bound(&values_of([&web])).await
    })
}

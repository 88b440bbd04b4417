//! The addresses that a VM shows follow its guest.

use crate::harness::*;

const UP: (&str, &str) = ("n1", "2001:DB8:0::7 192.0.2.10 192.0.2.9/24");
/// What a VM shows of [`UP`].
const SHOWN: [&str; 3] = ["192.0.2.9", "192.0.2.10", "2001:db8::7"];

async fn await_shown(bed: &Testbed, vm: &Value, addresses: &[&str], waiting: bool) -> Result<Value> {
    let expected = json!(Some(json!(addresses).to_string()).filter(|_| !addresses.is_empty()));
    let shows = |now: &Value| {
        let annotations = &now["metadata"]["annotations"];
        annotations["berth.dev/addresses"] == expected
            && annotations["berth.dev/addresses-waiting"].is_string() == waiting
    };
    await_object(bed, vm, &format!("it shows {addresses:?}, waiting: {waiting}"), shows).await
}

async fn check_no_error(bed: &Testbed) -> Result<()> {
    assert_eq!(bed.leader().await?.metric("berth_reconcile_errors_total").await?, 0.0);
    Ok(())
}

/// A VM as it was created, and its VMI, which reports nothing yet.
async fn started(bed: &Testbed, name: &str) -> Result<(Value, Value)> {
    let guest = bed.api.create(&vm(name, &["default", "n1"])).await?;
    bed.start_guest(&guest).await.map(|(vmi, _)| (guest, vmi))
}

/// A VM that shows [`SHOWN`], and its VMI.
async fn showing(bed: &Testbed, name: &str) -> Result<(Value, Value)> {
    let (guest, vmi) = started(bed, name).await?;
    bed.report(&vmi, &[UP]).await?;
    Ok((await_shown(bed, &guest, &SHOWN, false).await?, vmi))
}

/// Checks that the reconciler leaves the VM alone while it writes to another.
async fn stays_unwritten(bed: &Testbed, vm: &Value) -> Result<()> {
    showing(bed, "witness-").await?;
    stays_unchanged(bed, vm).await
}

/// The same as [`showing`], once the reconciler has no cause left to look at the VM.
async fn settled(bed: &Testbed) -> Result<(Value, Value)> {
    let (web, vmi) = showing(bed, "web").await?;
    stays_unchanged(bed, &web).await.map(|()| (web, vmi))
}

async fn add_cluster_at(bed: &Testbed, endpoint: &str) -> Result<Value> {
    let endpoint = json!({"spec": {"controlPlaneEndpoint": {"host": endpoint, "port": 6443}}});
    bed.api.create(&merge(cluster("v1beta2", "prod"), endpoint)).await
}

#[test]
fn a_vm_shows_addresses_only_while_its_guest_runs() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi) = started(bed, "web").await?;
        bed.api.set_status(&vmi, json!({"phase": "Scheduling"})).await?;
        stays_unwritten(bed, &web).await?;
        bed.report(&vmi, &[UP]).await?;
        await_shown(bed, &web, &SHOWN, false).await?;
        bed.api.set_status(&vmi, json!({"phase": "Succeeded"})).await?;
        let stopped = await_shown(bed, &web, &[], false).await?;
        assert_eq!(stopped["metadata"]["annotations"], web["metadata"]["annotations"]);
        check_no_error(bed).await
    })
}

#[test]
fn addresses_that_are_not_the_guests_own_are_left_out() -> Result<()> {
    with_values(json!({"reconciler": {"vips": ["198.51.100.0/28"]}}), async |bed| {
        add_cluster_at(bed, "198.51.100.99").await?;
        let (web, vmi) = started(bed, "web").await?;
        let noise = [
            ("default", "10.0.2.2 fd10:0:2::2 fe80::1"),
            ("", "172.17.0.1"),
            ("n1", "127.0.0.1 169.254.0.9 198.51.100.3 198.51.100.99 <script>"),
        ];
        bed.report(&vmi, &noise).await?;
        await_shown(bed, &web, &[], true).await?;
        bed.report(&vmi, &[&noise[..], &[UP]].concat()).await?;
        await_shown(bed, &web, &SHOWN, false).await.map(drop)
    })
}

#[test]
fn the_last_addresses_outlast_the_guest_agent_and_the_reconciler() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi) = showing(bed, "web").await?;
        bed.stop_leader().await?;
        bed.report(&vmi, &[]).await?;
        bed.start_pods().await?;
        stays_unwritten(bed, &await_shown(bed, &web, &SHOWN, true).await?).await?;
        bed.report(&vmi, &[UP]).await?;
        await_shown(bed, &web, &SHOWN, false).await.map(drop)
    })
}

#[test]
fn a_migration_that_changes_no_address_causes_no_write() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi) = showing(bed, "web").await?;
        bed.api.set_status(&vmi, json!({"migrationState": {"targetNode": "other"}, "nodeName": "other"})).await?;
        bed.report(&vmi, &[("n1", &SHOWN.join(" "))]).await?;
        stays_unwritten(bed, &web).await
    })
}

#[test]
fn only_the_guest_agent_can_say_that_an_address_is_gone() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi) = showing(bed, "web").await?;
        bed.report(&vmi, &[UP, ("default", "10.244.1.5")]).await?;
        await_shown(bed, &web, &[&["10.244.1.5"][..], &SHOWN].concat(), false).await?;
        // Without the agent, KubeVirt still knows what the pod has.
        bed.report(&vmi, &[("default", "10.244.1.6")]).await?;
        await_shown(bed, &web, &[&["10.244.1.6"][..], &SHOWN].concat(), false).await?;
        let interface = json!({"name": "n1", "ipAddresses": [SHOWN[0]], "infoSource": "domain, guest-agent"});
        bed.api.set_status(&vmi, json!({"interfaces": [interface]})).await?;
        await_shown(bed, &web, &["10.244.1.6", SHOWN[0]], false).await.map(drop)
    })
}

#[test]
fn a_new_vmi_does_not_inherit_the_last_ones_addresses() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi) = showing(bed, "web").await?;
        bed.stop_leader().await?;
        bed.api.delete(&vmi).await?;
        bed.report(&bed.start_guest(&web).await?.0, &[]).await?;
        bed.start_pods().await?;
        await_shown(bed, &web, &[], true).await?;
        check_no_error(bed).await
    })
}

#[test]
fn a_vm_shows_at_most_64_addresses() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi) = started(bed, "web").await?;
        let flood: Vec<_> = (0..3000).map(|nth| format!("10.1.{}.{}", nth / 256, nth % 256)).collect();
        bed.report(&vmi, &[("n1", &flood.join(" "))]).await?;
        await_shown(bed, &web, &Vec::from_iter(flood[..64].iter().map(String::as_str)), false).await?;
        check_no_error(bed).await
    })
}

#[test]
fn a_settled_vm_stops_showing_an_address_that_becomes_a_clusters_endpoint() -> Result<()> {
    with_berth(async |bed| {
        let (web, _) = settled(bed).await?;
        add_cluster_at(bed, SHOWN[0]).await?;
        stays_unchanged(bed, &await_shown(bed, &web, &SHOWN[1..], false).await?).await
    })
}

#[test]
fn an_edit_of_what_a_settled_vm_shows_is_undone() -> Result<()> {
    with_berth(async |bed| {
        let (web, _) = settled(bed).await?;
        bed.api.patch(&web, &annotated(json!({}), "berth.dev/addresses", "edited")).await?;
        stays_unchanged(bed, &await_shown(bed, &web, &SHOWN, false).await?).await
    })
}

#[test]
fn a_refused_write_is_tried_again_though_no_event_follows_it() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi) = showing(bed, "web").await?;
        let (gate, gated) = (bed.gate().await?, labelled(json!({}), "gate", ""));
        let answer = async |allowed| gate.next().await?.1.send(allowed).ok().context("the write was abandoned");
        let (web, ()) = tokio::try_join!(bed.api.patch(&web, &gated), answer(true))?;
        stays_unchanged(bed, &web).await?;
        bed.api.delete(&vmi).await?;
        answer(false).await?;
        answer(true).await?;
        await_shown(bed, &web, &[], false).await.map(drop)
    })
}

//! A Machine that names a VM follows it.

use crate::harness::*;

const IP: (&str, &str) = ("InternalIP", "192.0.2.7");
const NAME: (&str, &str) = ("InternalDNS", "web");
const ID: Option<&str> = Some("kubevirt://web");

/// Runs a test with the rights to patch Machines, and the Cluster `prod`.
fn with_rights(test: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    with_values(json!({"rights": {"machineAddresses": true}}), async |bed| {
        bed.api.create(&cluster("v1beta2", "prod")).await?;
        test(bed).await
    })
}

fn following(name: &str) -> Value {
    annotated(lone_machine(&cluster("v1beta2", "prod"), name), "berth.dev/vm", "web")
}

async fn shows(
    bed: &Testbed,
    worker: &Value,
    state: &str,
    id: Option<&str>,
    addresses: &[(&str, &str)],
) -> Result<Value> {
    let list = addresses.iter().map(|(kind, address)| json!({"type": kind, "address": address}));
    let expected = json!([state, id, Value::from_iter(list)]);
    let holds = |now: &Value| {
        let addresses = now["status"]["addresses"].as_array().cloned().unwrap_or_default();
        json!([now["metadata"]["annotations"]["berth.dev/vm-state"], now["spec"]["providerID"], addresses]) == expected
    };
    await_object(bed, worker, &format!("it shows {expected}"), holds).await
}

/// Starts the VM, which reports [`IP`]. Returns its VMI.
async fn run_vm(bed: &Testbed, web: &Value) -> Result<Value> {
    bed.report(&bed.start_guest(web).await?.0, &[("n1", IP.1)]).await
}

/// Returns the VM `web`, its VMI, and the Machine `plain`, which shows that it runs.
async fn running(bed: &Testbed) -> Result<[Value; 3]> {
    let (web, plain) = (bed.api.create(&vm("web", &["n1"])).await?, bed.api.create(&following("plain")).await?);
    let vmi = run_vm(bed, &web).await?;
    Ok([web, vmi, shows(bed, &plain, "Running", ID, &[IP, NAME]).await?])
}

#[test]
fn a_machine_shows_its_vms_state_and_addresses() -> Result<()> {
    with_rights(async |bed| {
        bed.api.create(&cloud_stack("plain", Value::Null)).await?;
        let plain = bed.api.create(&following("plain")).await?;
        shows(bed, &plain, "Missing", None, &[]).await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        shows(bed, &plain, "Stopped", None, &[]).await?;
        let vmi = run_vm(bed, &web).await?;
        shows(bed, &plain, "Running", ID, &[IP, NAME]).await?;
        bed.api.delete(&vmi).await?;
        bed.api.set_status(&web, json!({"printableStatus": "Stopped"})).await?;
        shows(bed, &plain, "Stopped", ID, &[]).await.map(drop)
    })
}

#[test]
fn a_machine_keeps_a_provider_id_of_its_own() -> Result<()> {
    with_rights(async |bed| {
        let named = bed.api.create(&merge(following("named"), json!({"spec": {"providerID": "other://1"}}))).await?;
        run_vm(bed, &bed.api.create(&vm("web", &["n1"])).await?).await?;
        shows(bed, &named, "Running", Some("other://1"), &[IP, NAME]).await.map(drop)
    })
}

#[test]
fn a_machine_takes_its_nodes_name() -> Result<()> {
    with_rights(async |bed| {
        let [.., plain] = running(bed).await?;
        bed.api.create(&node("worker")).await?;
        bed.api.set_status(&plain, json!({"nodeRef": {"name": "worker"}})).await?;
        shows(bed, &plain, "Running", ID, &[IP, ("InternalDNS", "worker")]).await.map(drop)
    })
}

#[test]
fn a_machine_keeps_its_addresses_while_its_vm_migrates() -> Result<()> {
    with_rights(async |bed| {
        let [web, vmi, plain] = running(bed).await?;
        let has = |key: &'static str| move |now: &Value| now["metadata"]["annotations"][key].is_string();
        await_object(bed, &web, "it shows its address", has("berth.dev/addresses")).await?;
        bed.report(&vmi, &[]).await?;
        bed.api.set_status(&web, json!({"printableStatus": "Migrating"})).await?;
        await_object(bed, &plain, "it is waiting", has("berth.dev/addresses-waiting")).await?;
        stays_unchanged(bed, &shows(bed, &plain, "Migrating", ID, &[IP, NAME]).await?).await
    })
}

#[test]
fn a_machine_is_left_alone_if_it_names_no_vm_or_its_provider_reports_addresses() -> Result<()> {
    with_rights(async |bed| {
        let infrastructure = bed.api.create(&cloud_stack("served", Value::Null)).await?;
        bed.api.set_status(&infrastructure, json!({"ready": true, "addresses": []})).await?;
        let all = create_all(bed, [following("served"), lone_machine(&cluster("v1beta2", "prod"), "silent")]).await?;
        running(bed).await?;
        await_saying(bed, "AddressesReportedElsewhere", "served", r#"CloudStackMachine "served""#).await?;
        tokio::try_join!(stays_unchanged(bed, &all[0]), stays_unchanged(bed, &all[1])).map(drop)
    })
}

/// Nothing watches infrastructure machines.
#[test]
fn a_change_of_its_node_makes_berth_look_at_a_machine_again() -> Result<()> {
    with_rights(async |bed| {
        let infrastructure = bed.api.create(&cloud_stack("plain", Value::Null)).await?;
        let ([.., plain], node) = (running(bed).await?, bed.api.create(&node("worker")).await?);
        bed.api.set_status(&plain, json!({"nodeRef": {"name": "worker"}})).await?;
        stays_unchanged(bed, &shows(bed, &plain, "Running", ID, &[IP, ("InternalDNS", "worker")]).await?).await?;
        bed.api.set_status(&infrastructure, json!({"ready": true, "addresses": []})).await?;
        bed.api.patch(&node, &labelled(json!({}), "touched", "")).await?;
        await_event(bed, "AddressesReportedElsewhere", "plain").await.map(drop)
    })
}

#[test]
fn a_state_that_a_machine_shows_stays_true_or_goes() -> Result<()> {
    with_rights(async |bed| {
        let infrastructure = bed.api.create(&cloud_stack("plain", Value::Null)).await?;
        let [web, _, plain] = running(bed).await?;
        bed.api.set_status(&infrastructure, json!({"ready": true, "addresses": []})).await?;
        bed.api.set_status(&web, json!({"printableStatus": "Paused"})).await?;
        shows(bed, &plain, "Paused", ID, &[IP, NAME]).await?;
        bed.api.delete(&bed.api.patch(&plain, &json!({"metadata": {"finalizers": ["test/hold"]}})).await?).await?;
        bed.api.set_status(&web, json!({"printableStatus": "Stopping"})).await?;
        shows(bed, &plain, "Stopping", ID, &[IP, NAME]).await?;
        bed.api.patch(&plain, &json!({"metadata": {"annotations": {"berth.dev/vm": null}}})).await?;
        await_object(bed, &plain, "it shows no state", |now| now["metadata"]["annotations"].is_null()).await.map(drop)
    })
}

#[test]
fn a_machine_that_no_longer_names_a_missing_vm_shows_no_state() -> Result<()> {
    with_rights(async |bed| {
        let plain = bed.api.create(&following("plain")).await?;
        stays_unchanged(bed, &shows(bed, &plain, "Missing", None, &[]).await?).await?;
        bed.api.patch(&plain, &json!({"metadata": {"annotations": {"berth.dev/vm": null}}})).await?;
        await_object(bed, &plain, "it shows no state", |now| now["metadata"]["annotations"].is_null()).await.map(drop)
    })
}

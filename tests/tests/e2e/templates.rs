//! Values that a VM's template, or a preference, states in another project's annotation.

use crate::harness::*;

const STATING: &str = r#"[{"name": "blue", "ips": ["192.0.2.7/24"]}]"#;

/// Returns the VM `router`, which holds the address in [`STATING`], its VMI and its launcher.
async fn start_router(bed: &Testbed) -> Result<(Value, Value, Value)> {
    bed.add_pools([macs(100), blue_pool()]).await?;
    let router = bed.api.create(&templated(vm("router", &["default"]), MULTUS, STATING)).await?;
    let (vmi, launcher) = bed.start_guest(&router).await?;
    bed.ready_launcher(&vmi, &launcher).await.map(|_| (router, vmi, launcher))
}

/// Each annotation that can state a value, with the router's address or this MAC in it.
fn places(mac: &str) -> [(&'static str, &str); 4] {
    [
        (MULTUS, STATING),
        ("cni.projectcalico.org/hwAddr", mac),
        ("blue.default.ovn.kubernetes.io/ip_address", "192.0.2.7"),
        ("blue.default.kubernetes.io/mac_address.net1", mac),
    ]
}

#[test]
fn a_vm_holds_the_address_that_its_template_passes_to_its_launcher() -> Result<()> {
    with_berth(async |bed| {
        let (.., launcher) = start_router(bed).await?;
        assert_eq!(ips_of(&launcher), ["192.0.2.7/24"]);
        bed.api.try_create(&pod("next", STATING)).await?.refused(403, r#"is held by VirtualMachine "router""#)?;
        audit(bed).await
    })
}

#[test]
fn what_a_preference_adds_to_a_vmi_alone_is_checked() -> Result<()> {
    with_berth(async |bed| {
        start_router(bed).await?;
        let preferring = bed.api.create(&vm("preferring", &["default"])).await?;
        let preferred = |ip| {
            let vm = templated(preferring.clone(), "kubevirt.io/preference-name", "pinned");
            templated(vm, MULTUS, &STATING.replace("192.0.2.7", ip))
        };
        let refusal = bed.start_guest(&preferred("192.0.2.7")).await.unwrap_err().to_string();
        assert!(refusal.contains(r#"192.0.2.7 is held by VirtualMachine "router""#), "{refusal}");
        bed.start_guest(&preferred("192.0.2.8")).await?;
        audit(bed).await
    })
}

#[test]
fn a_null_among_a_templates_annotations_or_in_place_of_them_hides_nothing() -> Result<()> {
    with_berth(async |bed| {
        let (router, ..) = start_router(bed).await?;
        let other = bed.api.create(&vm("other", &["default"])).await?;
        let add = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
        let theft = add("/spec/template/spec/domain/devices/interfaces/0/macAddress", json!(macs_of(&router)[0]));
        for annotations in [json!(null), json!({"note": null})] {
            bed.api.patch(&other, &add("/spec/template/metadata", json!({"annotations": annotations}))).await?;
            bed.api.patch(&other, &labelled(json!({}), "touched", "")).await?;
            bed.api.try_patch(&other, &theft).await?.refused(403, "is held by")?;
        }
        audit(bed).await
    })
}

#[test]
fn no_annotation_of_a_template_can_state_anothers_value() -> Result<()> {
    with_berth(async |bed| {
        let (router, ..) = start_router(bed).await?;
        let other = bed.api.create(&vm("other", &["default"])).await?;
        for (key, text) in places(&macs_of(&router)[0]) {
            bed.api.try_patch(&other, &templated(json!({}), key, text)).await?.refused(403, "is held by")?;
        }
        audit(bed).await
    })
}

#[test]
fn an_edit_of_what_a_vmi_states_is_checked() -> Result<()> {
    with_berth(async |bed| {
        let (_, vmi, _) = start_router(bed).await?;
        for (key, _) in places("") {
            bed.api.try_patch(&vmi, &annotated(json!({}), key, "[")).await?.refused(400, "is not")?;
        }
        Ok(())
    })
}

/// KubeVirt replaces the Multus annotation while the guest has a network of its own, and no longer once it has none.
#[test]
fn unplugging_the_last_network_cannot_bring_a_held_address_into_force() -> Result<()> {
    with_berth(async |bed| {
        start_router(bed).await?;
        let hiding = bed.api.create(&templated(vm_with_ip("hiding", "192.0.2.1"), MULTUS, STATING)).await?;
        let (vmi, _) = bed.start_guest(&hiding).await?;
        let state = "/spec/template/spec/domain/devices/interfaces/0/state";
        let unplug = json!({"op": "add", "path": state, "value": "absent"});
        bed.api.try_patch(&hiding, &json!([unplug])).await?.refused(403, "192.0.2.7 is held by")?;
        let forget =
            json!({"op": "remove", "path": "/spec/template/metadata/annotations/k8s.v1.cni.cncf.io~1networks"});
        let (_, target) = bed.rewire_guest(&bed.api.patch(&hiding, &json!([unplug, forget])).await?, &vmi).await?;
        assert_eq!(attachments(&target), [json!(null); 0]);
        audit(bed).await
    })
}

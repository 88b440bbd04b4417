//! The ledger has every value that reaches an interface, in its own space and under its own holder.

use crate::harness::*;

/// A pool for the network of its name.
fn network_pool(name: &str, space: &str, range: &str) -> Value {
    ip_pool(name, range, json!({"networks": [format!("default/{name}")], "space": space, "prefix": 24}))
}

/// A patch that gives a VM these interfaces, each on its network, and leaves the MACs out.
fn on(networks: &[(&str, &str)]) -> Value {
    let interfaces = Value::from_iter(networks.iter().map(|(name, _)| json!({"name": name, "bridge": {}})));
    let networks = Value::from_iter(
        networks.iter().map(|(name, network)| json!({"name": name, "multus": {"networkName": network}})),
    );
    json!({"spec": {"template": {"spec": {"domain": {"devices": {"interfaces": interfaces}}, "networks": networks}}}})
}

fn asking(slot: &str, ip: &str) -> Value {
    annotated(json!({}), "berth.dev/request-ips", &json!({slot: ip}).to_string())
}

/// Returns a VM on `blue`, its VMI and its launcher. `green` is isolated from `blue`, and has the same, single address.
async fn running_on_blue(bed: &Testbed) -> Result<(Value, Value, Value)> {
    let pools = [("blue", "a", "10.0.0.1"), ("green", "b", "10.0.0.1"), ("red", "a", "10.1.0.1-10.1.0.2")];
    bed.add_pools(pools.map(|(name, space, range)| network_pool(name, space, range))).await?;
    let web = bed.api.create(&vm("web", &["n1"])).await?;
    let (vmi, launcher) = bed.start_guest(&web).await?;
    bed.ready_launcher(&vmi, &launcher).await.map(|launcher| (web, vmi, launcher))
}

/// The same, after a migration that has put `n1` on `red` with 10.1.0.1, and a new `n2` on `blue`.
async fn moved_to_red(bed: &Testbed) -> Result<(Value, Value, Value)> {
    let (web, vmi, source) = running_on_blue(bed).await?;
    let edit = on(&[("n1", "green")]);
    let (vmi, between) = bed.rewire_guest(&bed.api.patch(&web, &edit).await?, &vmi).await?;
    bed.api.delete(&source).await?;
    bed.await_addresses(&["b 10.0.0.1 web n1"]).await?;
    let edited =
        bed.api.try_patch(&web, &merge(on(&[("n1", "red"), ("n2", "blue")]), asking("n1", "10.1.0.1"))).await?;
    assert!(!edited.warnings.concat().contains("next start"), "{edited:?}");
    let (vmi, moved) = bed.rewire_guest(&edited.object()?, &vmi).await?;
    assert_eq!(ips_of(&moved), ["10.1.0.1/24", "10.0.0.1/24"]);
    bed.api.delete(&between).await.map(|()| (web, vmi, moved))
}

#[test]
fn a_vm_that_changes_network_holds_an_address_on_each_until_the_old_launcher_is_gone() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi, source) = running_on_blue(bed).await?;
        bed.rewire_guest(&bed.api.patch(&web, &on(&[("n1", "green")])).await?, &vmi).await?;
        bed.await_addresses(&["a 10.0.0.1 web n1", "b 10.0.0.1 web n1"]).await?;
        bed.api.delete(&source).await?;
        bed.await_addresses(&["b 10.0.0.1 web n1"]).await
    })
}

#[test]
fn a_running_vm_that_asks_for_another_address_holds_both_and_migrates_with_the_old() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi, moved) = moved_to_red(bed).await?;
        let edited = bed.api.try_patch(&web, &asking("n1", "10.1.0.2")).await?;
        let (_, last) = bed.rewire_guest(&edited.warned("10.1.0.2 takes effect at the next start")?, &vmi).await?;
        assert_eq!(ips_of(&last), ips_of(&moved));
        bed.await_addresses(&["a 10.0.0.1 web n2", "a 10.1.0.1 web n1", "a 10.1.0.2 web n1"]).await
    })
}

#[test]
fn a_renamed_interface_takes_its_entry_along_and_the_guest_has_the_address_only_once() -> Result<()> {
    with_berth(async |bed| {
        let (web, vmi, moved) = moved_to_red(bed).await?;
        // The address that waits for the next start is given up by the same edit.
        bed.api.patch(&web, &asking("n1", "10.1.0.2")).await?;
        bed.await_addresses(&["a 10.0.0.1 web n2", "a 10.1.0.1 web n1", "a 10.1.0.2 web n1"]).await?;
        let renamed = merge(on(&[("n2", "blue"), ("n3", "red")]), asking("n3", "10.1.0.1"));
        let (vmi, plugged) = bed.rewire_guest(&bed.api.patch(&web, &renamed).await?, &vmi).await?;
        assert_eq!((ips_of(&plugged), attachments(&plugged).len()), (ips_of(&moved), 3));
        for object in [&moved, &plugged, &vmi] {
            bed.api.delete(object).await?;
        }
        bed.await_addresses(&["a 10.0.0.1 web n2", "a 10.1.0.1 web n3"]).await?;
        audit(bed).await
    })
}

#[test]
fn a_default_multus_network_is_looked_up_in_kube_system_and_gets_its_address() -> Result<()> {
    with_berth(async |bed| {
        let system = ip_pool("system", "10.9.0.1", json!({"networks": ["kube-system/blue"], "prefix": 24}));
        bed.add_pools([network_pool("blue", "a", "192.0.2.1-192.0.2.9"), system]).await?;
        let mut primary = vm("primary", &["n1"]);
        primary["spec"]["template"]["spec"]["networks"][0]["multus"]["default"] = true.into();
        let (_, launcher) = bed.start_guest(&bed.api.create(&primary).await?).await?;
        assert_eq!(launcher["metadata"]["annotations"][MULTUS_DEFAULT], r#"[{"ips":["10.9.0.1/24"],"name":"blue"}]"#);
        audit(bed).await
    })
}

/// A pod, or a patch of one, with an address on a Kube-OVN subnet.
fn on_subnet(pod: Value, subnet: &str, ip: &str) -> Value {
    annotated(annotated(pod, tenant::KUBE_OVN, ip), "ovn.kubernetes.io/logical_switch", subnet)
}

fn ovn_pool() -> Value {
    pool("IpPool", "ovn", json!({"ranges": ["10.16.0.0/24"], "delivery": "KubeOvn"}))
}

#[test]
fn one_address_on_different_kube_ovn_subnets_is_no_duplicate() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&ovn_pool()).await?;
        create_all(bed, ["one", "two"].map(|name| on_subnet(plain_pod(name), name, "10.16.0.7"))).await?;
        let all = ["default 10.16.0.7 one eth0", "default 10.16.0.7 two eth0", "default 10.16.0.7 three eth0"];
        bed.await_addresses(&all[..2]).await?;
        let asking = |subnet| annotated(on_subnet(plain_pod("three"), subnet, "10.16.0.7"), "berth.dev/ip-pool", "ovn");
        bed.api.try_create(&asking("two")).await?.refused(403, r#"is held by Pod "two""#)?;
        bed.api.create(&asking("three")).await?;
        bed.await_addresses(&all).await?;
        await_findings(bed, &[]).await?;

        // The reconciler reports a real duplicate, and only that.
        create_all(bed, ["a", "b"].map(|name| within("kube-system", on_subnet(plain_pod(name), "one", "10.16.0.8"))))
            .await?;
        await_event(bed, "Duplicate", "a").await?;
        await_metric(&bed.leader().await?, "berth_duplicate_values", 1.0).await?;
        assert_eq!(bed.api.events("Duplicate", "one").await?, [""; 0]);
        Ok(())
    })
}

#[test]
fn what_kube_ovn_writes_on_a_launcher_is_its_vms_and_on_an_imitator_its_own() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&ovn_pool()).await?;
        let (vmi, real) = bed.start_guest(&bed.api.create(&vm("web", &["default"])).await?).await?;
        let written = annotated(on_subnet(json!({}), "one", "10.16.0.8"), "ovn.kubernetes.io/allocated", "true");
        bed.api.patch(&real, &written).await?;
        let mut imitator = merge(launcher(&vmi), json!({"metadata": {"name": "imitator"}}));
        imitator["metadata"]["ownerReferences"][0]["uid"] = "made-up".into();
        let imitator = bed.api.create(&on_subnet(imitator, "one", "10.16.0.9")).await?;
        bed.await_addresses(&["default 10.16.0.8 web eth0", "default 10.16.0.9 imitator eth0"]).await?;
        await_findings(bed, &[]).await?;

        bed.api.patch(&imitator, &written).await?;
        await_saying(bed, "Duplicate", "web", r#"Pod "imitator""#).await?;
        await_metric(&bed.leader().await?, "berth_duplicate_values", 1.0).await?;
        await_findings(bed, &["duplicate 10.16.0.8 [Pod/default/imitator,VirtualMachine/default/web]"]).await
    })
}

#[test]
fn only_the_audit_takes_multus_word_for_what_an_interface_has() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&network_pool("blue", "a", "192.0.2.1-192.0.2.9")).await?;
        let (_, launcher) = bed.start_guest(&bed.api.create(&vm("web", &["default"])).await?).await?;
        bed.api.create(&pod("holder", r#"[{"name": "blue", "ips": ["192.0.2.1/24"]}]"#)).await?;
        let status = r#"[{"name": "default/blue", "interface": "net1", "ips": ["192.0.2.1", "192.0.2.2"]}]"#;
        bed.api.patch(&launcher, &annotated(json!({}), NETWORK_STATUS, status)).await?;
        stays_bound(bed, &["192.0.2.1"]).await?;
        let findings = [
            "duplicate 192.0.2.1 [Pod/default/holder,VirtualMachine/default/web]",
            "unrecorded 192.0.2.1 [VirtualMachine/default/web]",
            "unrecorded 192.0.2.2 [VirtualMachine/default/web]",
        ];
        await_findings(bed, &findings).await
    })
}

#[test]
fn the_audit_tells_of_a_pod_that_it_cannot_read() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        bed.api.create(&within("kube-system", pod("garbled", "a/b/c"))).await?;
        let why = "is not a comma list of [namespace/]name[@interface]";
        await_findings(bed, &[&format!("unreadable {MULTUS} {why} [Pod/kube-system/garbled]")]).await
    })
}

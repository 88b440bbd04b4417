//! The addresses that VMs and Machines show follow their guests.

use crate::harness::*;

/// Plays the guest agent. An interface without a name is one of the guest's own.
async fn report(bed: &Testbed, vmi: &Value, interfaces: &[(&str, &str)]) -> Result<Value> {
    let interface = |(name, ips): &(&str, &str)| json!({"name": Some(name).filter(|name| !name.is_empty()), "ipAddresses": Vec::from_iter(ips.split(' '))});
    bed.api
        .set_status(vmi, json!({"phase": "Running", "interfaces": Value::from_iter(interfaces.iter().map(interface))}))
        .await
}

async fn await_shown(bed: &Testbed, vm: &Value, addresses: &[&str], waiting: bool) -> Result<Value> {
    let expected = json!(Some(json!(addresses).to_string()).filter(|_| !addresses.is_empty()));
    let shows = |now: &Value| {
        let annotations = &now["metadata"]["annotations"];
        annotations["berth.dev/addresses"] == expected
            && annotations["berth.dev/addresses-waiting"].is_string() == waiting
    };
    await_object(bed, vm, &format!("it shows {addresses:?}, waiting: {waiting}"), shows).await
}

async fn stays_unwritten(bed: &Testbed, object: &Value) -> Result<()> {
    let unchanged = async || {
        let now = bed.api.reread(object).await?.object()?;
        ensure!(now["metadata"]["resourceVersion"] == object["metadata"]["resourceVersion"], "it is {now}");
        Ok(())
    };
    never_within(2, "the object was written", unchanged).await
}

const KINDS: &[&str] = &["virtualmachines", "virtualmachineinstances", "clusters", "machines", "cloudstackmachines"];

#[test]
fn a_vm_shows_its_guests_addresses_from_down_to_down() -> Result<()> {
    on_berth(
        Setup { crds: KINDS, ..Setup::default() },
        json!({"reconciler": {"vips": ["198.51.100.0/28"]}}),
        async |bed| {
            let endpoint = json!({"spec": {"controlPlaneEndpoint": {"host": "198.51.100.99", "port": 6443}}});
            bed.api.create(&merge(cluster("v1beta2", "prod"), endpoint)).await?;
            let web = bed.api.create(&vm("web", &["default", "n1"])).await?;
            let (vmi, _) = bed.start_guest(&web).await?;
            bed.api.set_status(&vmi, json!({"phase": "Scheduling"})).await?;
            stays_unwritten(bed, &web).await?;

            let noise = [
                ("default", "10.0.2.2 fd10:0:2::2 fe80::1"),
                ("", "172.17.0.1"),
                ("n1", "127.0.0.1 169.254.0.9 198.51.100.3 198.51.100.99 <script>"),
            ];
            report(bed, &vmi, &noise).await?;
            await_shown(bed, &web, &[], true).await?;
            let (up, all) =
                (("n1", "2001:DB8:0::7 192.0.2.10 192.0.2.9/24"), ["192.0.2.9", "192.0.2.10", "2001:db8::7"]);
            report(bed, &vmi, &[&noise[..], &[up]].concat()).await?;
            await_shown(bed, &web, &all, false).await?;

            // The agent drops out, and the next reconciler still knows whose list it is.
            bed.leader().await?.process.terminate().await?;
            report(bed, &vmi, &[]).await?;
            bed.start_pods().await?;
            stays_unwritten(bed, &await_shown(bed, &web, &all, true).await?).await?;
            report(bed, &vmi, &[up]).await?;
            let settled = await_shown(bed, &web, &all, false).await?;
            bed.api.set_status(&vmi, json!({"migrationState": {"targetNode": "other"}, "nodeName": "other"})).await?;
            report(bed, &vmi, &[("n1", "192.0.2.9 192.0.2.10 2001:db8::7")]).await?;
            stays_unwritten(bed, &settled).await?;
            report(bed, &vmi, &[up, ("default", "10.244.1.5")]).await?;
            await_shown(bed, &web, &[&["10.244.1.5"][..], &all].concat(), false).await?;

            // Without the agent, KubeVirt still knows what the pod has. Only the agent can say that an address is gone.
            report(bed, &vmi, &[("default", "10.244.1.6")]).await?;
            await_shown(bed, &web, &[&["10.244.1.6"][..], &all].concat(), false).await?;
            let interface = json!({"name": "n1", "ipAddresses": [all[0]], "infoSource": "domain, guest-agent"});
            bed.api.set_status(&vmi, json!({"interfaces": [interface]})).await?;
            await_shown(bed, &web, &["10.244.1.6", all[0]], false).await?;

            bed.leader().await?.process.terminate().await?;
            bed.api.delete(&vmi).await?;
            let (vmi, _) = bed.start_guest(&web).await?;
            report(bed, &vmi, &[]).await?;
            bed.start_pods().await?;
            await_shown(bed, &web, &[], true).await?;
            let flood: Vec<_> = (0..3000).map(|nth| format!("10.1.{}.{}", nth / 256, nth % 256)).collect();
            report(bed, &vmi, &[("n1", &flood.join(" "))]).await?;
            await_shown(bed, &web, &Vec::from_iter(flood[..64].iter().map(String::as_str)), false).await?;
            bed.api.set_status(&vmi, json!({"phase": "Succeeded"})).await?;
            assert_eq!(
                await_shown(bed, &web, &[], false).await?["metadata"]["annotations"],
                web["metadata"]["annotations"]
            );
            await_metric(&bed.leader().await?, "berth_reconcile_errors_total", 0.0).await
        },
    )
}

#[test]
fn a_settled_vm_follows_each_thing_that_bears_on_what_it_shows() -> Result<()> {
    on_berth(Setup { crds: KINDS, ..Setup::default() }, json!({}), async |bed| {
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        let (vmi, _) = bed.start_guest(&web).await?;
        let settles =
            async |addresses: &[&str]| stays_unwritten(bed, &await_shown(bed, &web, addresses, false).await?).await;
        report(bed, &vmi, &[("n1", "192.0.2.7 192.0.2.8")]).await?;
        settles(&["192.0.2.7", "192.0.2.8"]).await?;
        let endpoint = json!({"spec": {"controlPlaneEndpoint": {"host": "192.0.2.8", "port": 6443}}});
        bed.api.create(&merge(cluster("v1beta2", "prod"), endpoint)).await?;
        settles(&["192.0.2.7"]).await?;
        bed.api.patch(&web, &annotated(json!({}), "berth.dev/addresses", "edited")).await?;
        settles(&["192.0.2.7"]).await?;

        // A refused write is tried again, though no event follows it.
        let (gate, gated) = (bed.gate().await?, labelled(json!({}), "gate", ""));
        let answer = async |allowed| gate.next().await?.1.send(allowed).ok().context("the write was abandoned");
        tokio::try_join!(bed.api.patch(&web, &gated), answer(true))?;
        settles(&["192.0.2.7"]).await?;
        bed.api.delete(&vmi).await?;
        answer(false).await?;
        answer(true).await?;
        await_shown(bed, &web, &[], false).await.map(drop)
    })
}

#[test]
fn a_guest_that_takes_another_address_is_reported_and_changes_no_entry() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({}))).await?;
        let asking = |name: &str, ip: &str| {
            annotated(vm(name, &["n1"]), "berth.dev/request-ips", &json!({"n1": ip}).to_string())
        };
        let all = create_all(bed, [asking("thief", "192.0.2.1"), asking("victim", "192.0.2.2")]).await?;
        let (vmi, _) = bed.start_guest(&all[0]).await?;
        report(bed, &vmi, &[("n1", "192.0.2.2 192.0.2.3 2001:db8::1")]).await?;
        await_saying(bed, "UnexpectedAddress", "thief", r#"192.0.2.2, which VirtualMachine "victim" holds"#).await?;
        await_saying(bed, "UnexpectedAddress", "thief", "192.0.2.3, which is not the address that it was given")
            .await?;
        let leader = bed.leader().await?;
        await_metric(&leader, r#"berth_unexpected_addresses{cause="held"}"#, 1.0).await?;
        await_metric(&leader, r#"berth_unexpected_addresses{cause="unassigned"}"#, 1.0).await?;
        stays_bound(bed, &values_of(&all)).await?;
        let said = bed.berth(&["audit"]).await?;
        assert_eq!(
            Vec::from_iter(said.lines().skip(1)),
            ["Warning: VirtualMachine/default/thief reports 192.0.2.3, which lies in a pool and has no entry."]
        );
        report(bed, &vmi, &[("n1", "192.0.2.1")]).await?;
        await_metric(&leader, "berth_unexpected_addresses", 0.0).await
    })
}

#[test]
fn a_machine_that_names_its_vm_follows_it_unless_its_provider_reports_addresses() -> Result<()> {
    on_berth(Setup { crds: KINDS, ..Setup::default() }, json!({"rights": {"machineAddresses": true}}), async |bed| {
        let cluster = bed.api.create(&cluster("v1beta2", "prod")).await?;
        let following = |name: &str| annotated(lone_machine(&cluster, name), "berth.dev/vm", "web");
        let infrastructure = create_all(bed, ["plain", "served"].map(|name| cloud_stack(name, Value::Null))).await?;
        bed.api.set_status(&infrastructure[1], json!({"ready": true, "addresses": []})).await?;
        let named = merge(following("named"), json!({"spec": {"providerID": "other://1"}}));
        let all =
            create_all(bed, [following("plain"), named, following("served"), lone_machine(&cluster, "silent")]).await?;
        let shows = async |machine: &Value, state: &str, id: Value, addresses: &[(&str, &str)]| {
            let list = addresses.iter().map(|(kind, address)| json!({"type": kind, "address": address}));
            let expected = json!([state, id, Value::from_iter(list)]);
            let holds = |now: &Value| {
                json!([
                    now["metadata"]["annotations"]["berth.dev/vm-state"],
                    now["spec"]["providerID"],
                    now["status"]["addresses"].as_array().cloned().unwrap_or_default()
                ]) == expected
            };
            await_object(bed, machine, &format!("it shows {expected}"), holds).await
        };
        shows(&all[0], "Missing", Value::Null, &[]).await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        shows(&all[0], "Stopped", Value::Null, &[]).await?;

        let (vmi, _) = bed.start_guest(&web).await?;
        report(bed, &vmi, &[("n1", "192.0.2.7")]).await?;
        let (id, ip) = (json!("kubevirt://web"), ("InternalIP", "192.0.2.7"));
        shows(&all[0], "Running", id.clone(), &[ip, ("InternalDNS", "web")]).await?;
        shows(&all[1], "Running", json!("other://1"), &[ip, ("InternalDNS", "web")]).await?;
        await_shown(bed, &web, &["192.0.2.7"], false).await?;
        report(bed, &vmi, &[]).await?;
        bed.api.set_status(&web, json!({"printableStatus": "Migrating"})).await?;
        let node = bed.api.create(&node("worker")).await?;
        bed.api.set_status(&all[0], json!({"nodeRef": {"name": "worker"}})).await?;
        stays_unwritten(bed, &shows(&all[0], "Migrating", id.clone(), &[ip, ("InternalDNS", "worker")]).await?).await?;
        await_saying(bed, "AddressesReportedElsewhere", "served", r#"CloudStackMachine "served""#).await?;
        for untouched in &all[2..] {
            assert_eq!(bed.api.reread(untouched).await?.object()?, *untouched);
        }

        // Nothing watches infrastructure machines, so it is the Node that makes Berth look.
        bed.api.set_status(&infrastructure[0], json!({"ready": true, "addresses": []})).await?;
        bed.api.patch(&node, &labelled(json!({}), "touched", "")).await?;
        await_event(bed, "AddressesReportedElsewhere", "plain").await?;
        bed.api.delete(&vmi).await?;
        bed.api.set_status(&web, json!({"printableStatus": "Stopped"})).await?;
        shows(&all[1], "Stopped", json!("other://1"), &[]).await.map(drop)
    })
}

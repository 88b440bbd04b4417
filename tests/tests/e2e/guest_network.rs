//! What a guest is told of its network as its VMI is created, and what its owner is warned of.

use base64::Engine;

use crate::harness::*;

const NO_CLOUD: &str = "cloudInitNoCloud";

/// The pools, and a network that lacks their routes.
async fn add_network(bed: &Testbed, more: Value) -> Result<Value> {
    bed.api.create(&definition("blue", &json!({"type": "bridge", "ipam": {"type": "static"}}))).await?;
    let [_, blue] = bed.add_pools([macs(16), described_pool(more)]).await?;
    Ok(blue)
}

fn cloud_vm(name: &str, interfaces: &[&str]) -> Value {
    with_cloud_init(vm(name, interfaces), NO_CLOUD, json!({"userData": "#cloud-config\n"}))
}

fn ethernets(vmi: &Value) -> Result<Value> {
    Ok(serde_saphyr::from_str::<Value>(network_data(vmi).context("it has no network data")?)?["ethernets"].take())
}

/// Starts the VM, and returns its VMI, which is gone again.
async fn boot(bed: &Testbed, vm: &Value) -> Result<Value> {
    let (vmi, pod) = bed.start_guest(vm).await?;
    tokio::try_join!(bed.api.delete(&pod), bed.api.delete(&vmi))?;
    Ok(vmi)
}

#[test]
fn the_vmi_gets_network_data_and_the_vm_stays_as_it_was_written() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({})).await?;
        let written = with_cloud_init(vm_with_mac("web", "02-AA-00-00-00-01"), NO_CLOUD, json!({"userData": "#x\n"}));
        let reply = bed.api.try_create(&written).await?;
        assert_eq!(reply.warnings, [""; 0]);
        let web = reply.object()?;
        assert_eq!(web["spec"]["template"]["spec"], written["spec"]["template"]["spec"]);
        let vmi = boot(bed, &web).await?;
        let expected = json!({"n1": {
            "match": {"macaddress": "02:aa:00:00:00:01"}, "addresses": ips_of(&web), "mtu": 1400,
            "nameservers": {"addresses": ["192.0.2.53"], "search": ["corp.example"]},
            "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}, {"to": "198.51.100.0/24", "via": "192.0.2.254"}],
        }});
        assert_eq!(ethernets(&vmi)?, expected);
        assert_eq!(vmi["spec"]["volumes"][0][NO_CLOUD]["userData"], "#x\n");
        Ok(())
    })
}

#[test]
fn a_pools_edit_reaches_the_next_boot_and_warns_of_guests_that_have_booted() -> Result<()> {
    with_berth(async |bed| {
        let blue = add_network(bed, json!({})).await?;
        let web = bed.api.create(&cloud_vm("web", &["n1"])).await?;
        bed.await_status(&blue, json!({"bound": 1})).await?;
        assert_eq!(bed.api.try_patch(&blue, &json!({"spec": {"priority": 1}})).await?.warnings, [""; 0]);
        bed.api.try_patch(&blue, &json!({"spec": {"gateway": "192.0.2.2"}})).await?.warned("has booted before")?;
        eventually("the new gateway is written", async || {
            let route = ethernets(&boot(bed, &web).await?)?["n1"]["routes"][0].take();
            ensure!(route["via"] == "192.0.2.2", "it is {route}");
            Ok(())
        })
        .await
    })
}

#[test]
fn a_guest_without_a_cloud_init_volume_gets_one_behind_its_other_disks() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({})).await?;
        let root = json!({"name": "root", "containerDisk": {"image": "none"}});
        let disk = |name, disk| json!({"name": name, "disk": disk});
        let (sata, added) = (json!({"bus": "sata"}), "berth-network");
        for (volumes, disks, expected) in [
            (json!(null), json!(null), json!([disk(added, json!({"bus": "virtio"}))])),
            (
                json!([root]),
                json!([disk("root", sata.clone())]),
                json!([disk("root", sata.clone()), disk(added, sata)]),
            ),
            (json!([root]), json!(null), json!([{"name": "root"}, disk(added, json!({}))])),
        ] {
            let spec = json!({"volumes": volumes, "domain": {"devices": {"disks": disks}}});
            let vmi = bed.api.dry_run(&merge(vmi("web", &["n1"]), json!({"spec": spec}))).await?.object()?;
            assert_eq!(vmi["spec"]["domain"]["devices"]["disks"], expected);
            assert_eq!(items(&vmi["spec"]["volumes"])?.last().map(|last| &last["name"]), Some(&json!(added)));
            let n1 = &ethernets(&vmi)?["n1"];
            assert_eq!(json!([[n1["match"]["macaddress"]], n1["addresses"]]), json!([macs_of(&vmi), ips_of(&vmi)]));
        }
        Ok(())
    })
}

#[test]
fn applying_a_vmis_manifest_again_changes_nothing() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({})).await?;
        let disks = json!({"devices": {"disks": [{"name": "own", "disk": {"bus": "virtio"}}]}});
        for (name, source) in
            [("added", json!({"containerDisk": {"image": "none"}})), ("filled", json!({NO_CLOUD: {"userData": "#x"}}))]
        {
            let spec = json!({"volumes": [merge(json!({"name": "own"}), source)], "domain": disks});
            let manifest = merge(vmi(name, &["n1"]), json!({"spec": spec})).to_string();
            let apply = async || -> Result<Value> {
                Ok(serde_json::from_str(&bed.kubectl(&["apply", "-f", "-", "-o", "json"], &manifest).await?)?)
            };
            let (first, second) = (apply().await?, apply().await?);
            assert!(network_data(&first).is_some(), "{first}");
            assert_eq!(second["spec"], first["spec"]);
        }
        Ok(())
    })
}

#[test]
fn the_annotation_overrules_the_pool_and_must_be_readable() -> Result<()> {
    with_berth(async |bed| {
        const KEY: &str = "berth.dev/cloud-init";
        add_network(bed, json!({})).await?;
        let off = bed.api.create(&templated(cloud_vm("off", &["n1"]), KEY, "False")).await?;
        assert_eq!(network_data(&boot(bed, &off).await?), None);
        let on = bed.api.create(&templated(cloud_vm("on", &["default"]), KEY, " TRUE ")).await?;
        assert_eq!(ethernets(&boot(bed, &on).await?)?["default"]["dhcp4"], true);
        bed.api.try_patch(&on, &templated(json!({}), KEY, "yes")).await?.refused(400, r#""yes" is not "true" or"#)?;
        bed.api
            .dry_run(&annotated(vm("misplaced", &["n1"]), KEY, "true"))
            .await?
            .warned("put it in spec.template")
            .map(drop)
    })
}

#[test]
fn a_users_network_data_is_never_touched_and_a_contradiction_is_warned_of() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({"ranges": ["192.0.2.7"]})).await?;
        let data = |ip| {
            format!("version: 2\nethernets:\n  eth0: {{addresses: [10.0.2.2/24]}}\n  eth1: {{addresses: [{ip}/24]}}\n")
        };
        let encoded = base64::engine::general_purpose::STANDARD.encode(data("192.0.2.9"));
        let web = bed.api.create(&cloud_vm("web", &["default", "n1"])).await?;
        for (source, warnings) in [
            (json!({"networkData": data("192.0.2.7")}), 0),
            (json!({"networkData": data("192.0.2.9")}), 1),
            (json!({"networkDataBase64": encoded}), 1),
            (json!({"networkDataSecretRef": {"name": "own"}}), 0),
        ] {
            let reply = bed.api.try_patch(&web, &with_cloud_init(json!({}), NO_CLOUD, source.clone())).await?;
            assert_eq!(reply.warnings.len(), warnings, "{source}: {:?}", reply.warnings);
            assert!(reply.warnings.iter().all(|text| text.contains("has 192.0.2.9, but Berth gave 192.0.2.7")));
            assert_eq!(
                boot(bed, &reply.object()?).await?["spec"]["volumes"],
                json!([{"name": "init", NO_CLOUD: source}])
            );
        }
        await_saying(bed, "NetworkDataContradicts", "web", "192.0.2.9").await
    })
}

#[test]
fn data_that_cannot_be_written_is_told_of_on_the_request_and_at_the_start() -> Result<()> {
    with_berth(async |bed| {
        let routes = Value::from_iter((0..60).map(|nth| json!({"to": format!("10.{nth}.0.0/16")})));
        add_network(bed, json!({"routes": routes, "ranges": ["192.0.2.0/24"]})).await?;
        let bridged = json!({"interfaces": [{"name": "default", "bridge": {}}, {"name": "n1", "bridge": {}}]});
        for (vm, why) in [
            (
                with_guest(cloud_vm("bridged", &["default", "n1"]), json!({"domain": {"devices": bridged}})),
                "has no MAC",
            ),
            (
                with_cloud_init(vm("seeded", &["n1"]), "secret", json!({"secretName": "own", "volumeLabel": "CIDATA"})),
                "disk of your own",
            ),
            (cloud_vm("routed", &["n1"]), "longer than the 2048 bytes"),
        ] {
            let vm = bed.api.try_create(&vm).await?.warned(why)?;
            assert_eq!(boot(bed, &vm).await?["spec"]["volumes"], vm["spec"]["template"]["spec"]["volumes"]);
            await_saying(bed, "NetworkDataNotWritten", name_of(&vm), why).await?;
        }
        Ok(())
    })
}

#[test]
fn a_new_address_is_warned_of_unless_the_guest_applies_its_data_at_each_boot() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({"ranges": ["192.0.2.0/24"]})).await?;
        let each_boot = json!({"userData": "#cloud-config\nupdates: {network: {when: [boot]}}\n"});
        for (vm, warnings) in [
            (cloud_vm("once", &["n1"]), 1),
            (with_cloud_init(vm("each", &["n1"]), NO_CLOUD, each_boot), 0),
            (vm("berths", &["n1"]), 0),
        ] {
            let stored = bed.api.create(&vm).await?;
            let again = bed.api.try_patch(&stored, &with_guest(json!({}), guest(&["n1"]))).await?;
            assert_eq!(again.warnings, [""; 0]);
            let plugged = bed.api.try_patch(&stored, &with_guest(json!({}), guest(&["n1", "n2"]))).await?;
            assert_eq!(plugged.warnings.len(), warnings, "{}: {:?}", name_of(&vm), plugged.warnings);
            assert!(plugged.warnings.iter().all(|text| text.contains("updates: {network: {when: [boot]}}")));
            if warnings == 0 {
                bed.start_guest(&plugged.object()?).await?;
                let unplugged = bed.api.try_patch(&stored, &with_guest(json!({}), guest(&["n1"]))).await?;
                unplugged.warned("the running guest keeps the cloud-init network data")?;
            }
        }
        Ok(())
    })
}

#[test]
fn user_data_that_comes_with_a_new_address_is_a_boot_too_late() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({})).await?;
        let user_data = json!({"userData": "#cloud-config\nupdates: {network: {when: [boot]}}\n"});
        let edit = with_cloud_init(vm("web", &["n1", "n2"]), NO_CLOUD, user_data);
        let web = bed.api.create(&cloud_vm("web", &["n1"])).await?;
        bed.api.try_patch(&web, &edit).await?.warned("restart the VM twice").map(drop)
    })
}

#[test]
fn a_config_drive_is_never_taken_to_apply_at_each_boot() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({})).await?;
        let user_data = json!({"userData": "#cloud-config\nupdates: {network: {when: [boot]}}\n"});
        let web = bed.api.create(&with_cloud_init(vm("web", &["n1"]), "cloudInitConfigDrive", user_data)).await?;
        bed.api.try_patch(&web, &vm("web", &["n1", "n2"])).await?.warned("cloud-init clean").map(drop)
    })
}

#[test]
fn the_launcher_keeps_its_default_route_where_cloud_init_gives_the_guest_one() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({"defaultRoute": true})).await?;
        for (asks, expected) in [("true", json!(null)), ("false", json!(["192.0.2.1"]))] {
            let vm = templated(vm(&format!("{asks}-vm"), &["default", "n1"]), "berth.dev/cloud-init", asks);
            let (_, launcher) = bed.start_guest(&bed.api.create(&vm).await?).await?;
            assert_eq!(attachments(&launcher)[0]["default-route"], expected);
        }
        Ok(())
    })
}

#[test]
fn the_pools_dns_reaches_a_guest_with_no_pod_network_and_no_dns_of_its_own() -> Result<()> {
    with_berth(async |bed| {
        add_network(bed, json!({"cloudInit": false, "ranges": ["192.0.2.0/24"]})).await?;
        let (pools, dns_config) =
            (json!({"nameservers": ["192.0.2.53"], "searches": ["corp.example"]}), json!({"searches": ["a"]}));
        for (vm, expected) in [
            (vm("alone", &["n1"]), json!(["None", pools])),
            (vm("beside", &["default", "n1"]), json!([null, null])),
            (with_guest(vm("policy", &["n1"]), json!({"dnsPolicy": "Default"})), json!(["Default", null])),
            (with_guest(vm("config", &["n1"]), json!({"dnsConfig": dns_config})), json!([null, dns_config])),
        ] {
            let spec = boot(bed, &bed.api.create(&vm).await?).await?["spec"].take();
            assert_eq!(json!([spec["dnsPolicy"], spec["dnsConfig"]]), expected, "{}", name_of(&vm));
            assert_eq!(spec["volumes"], json!(null));
        }
        Ok(())
    })
}

#[test]
fn a_pool_with_only_a_gateway_changes_no_vmi_and_warns_of_nothing() -> Result<()> {
    with_berth(async |bed| {
        let blue = add_network(bed, json!({"cloudInit": null, "dns": null, "routes": null, "mtu": null})).await?;
        let reply = bed.api.try_create(&cloud_vm("web", &["n1"])).await?;
        assert_eq!(reply.warnings, [""; 0]);
        let web = reply.object()?;
        assert_eq!(boot(bed, &web).await?["spec"], web["spec"]["template"]["spec"]);
        let blue = await_object(bed, &blue, "it shows the section", |pool| section_to_paste(pool).is_some()).await?;
        assert_eq!([&deliverable(&blue)["status"], &deliverable(&blue)["reason"]], ["True", "Static"]);
        Ok(())
    })
}

#[test]
fn pasting_the_section_that_a_pool_shows_makes_it_deliverable() -> Result<()> {
    with_berth(async |bed| {
        let blue = add_network(bed, json!({"cloudInit": false})).await?;
        let lacks = |pool: &Value| deliverable(pool)["reason"] == "NetworkLacksRoutes";
        let blue = await_object(bed, &blue, "the network lacks routes", lacks).await?;
        assert_eq!(deliverable(&blue)["status"], "False");
        let warned = async || bed.api.dry_run(&pod("job", "blue")).await?.warned("does not give the gateway 192.0.2.1");
        eventually("a pod is warned", warned).await?;
        let pasted = definition("blue", &section_to_paste(&blue).context("there is no section")?);
        bed.api.patch(&pasted, &pasted).await?;
        await_object(bed, &blue, "it is Deliverable", |pool| deliverable(pool)["status"] == "True").await.map(drop)
    })
}

#[test]
fn a_hosting_providers_pool_gives_each_address_alone_and_shows_its_gateway() -> Result<()> {
    with_berth(async |bed| {
        let hosted = ip_pool("blue", "203.0.113.8/30", json!({"prefix": 32, "gateway": "198.51.100.1"}));
        let reply = bed.api.try_create(&hosted).await?;
        assert_eq!(reply.warnings, [""; 0]);
        let hosted = bed.await_ready(&reply.object()?).await?;
        let pods = create_all(bed, ["a", "b", "c", "d"].map(|name| pod(name, "blue"))).await?;
        assert_eq!(sorted(pods.iter().flat_map(ips_of)), sorted((8..12).map(|last| format!("203.0.113.{last}/32"))));
        bed.await_status(&hosted, json!({"subnet": "each /32", "gateway": "198.51.100.1"})).await?;

        bed.api
            .try_patch(&hosted, &json!({"spec": {"prefix": 24}}))
            .await?
            .warned("198.51.100.1 is outside the subnet")?;
        bed.await_status(&hosted, json!({"subnet": "203.0.113.0/24"})).await?;
        for table in [bed.kubectl(&["get", "ippools.berth.dev"], "").await?, bed.berth(&["status"]).await?] {
            let last_two = |line: &str| {
                Vec::from_iter(line.trim_end_matches("WARNING").split_whitespace().rev().take(2)).join(" ")
            };
            assert_eq!(Vec::from_iter(table.lines().map(last_two)), ["GATEWAY SUBNET", "198.51.100.1 203.0.113.0/24"]);
        }
        Ok(())
    })
}

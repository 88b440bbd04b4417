//! Addresses that reach pods, and follow them through their lives.

use std::process::Command;

use crate::harness::*;

fn primary_pool(delivery: &str, ip: &str) -> Value {
    pool("IpPool", &delivery.to_lowercase(), json!({"ranges": [ip], "prefix": 16, "delivery": delivery}))
}

fn asking(pool: &str) -> Value {
    annotated(plain_pod(pool), "berth.dev/ip-pool", pool)
}

#[test]
fn the_pool_and_admission_say_whether_a_network_would_take_the_address() -> Result<()> {
    with_berth(async |bed| {
        let blue = bed.add_pool(&blue_pool()).await?;
        let both_say = async |reason: &str, warning: &str| {
            await_object(bed, &blue, reason, |now| now["status"]["conditions"][1]["reason"] == reason).await?;
            let warns = async || {
                let reply = bed.api.dry_run(&pod("web", "blue")).await?;
                ensure!(reply.warnings.is_empty() == warning.is_empty(), "{:?}", reply.warnings);
                reply.warned(warning)
            };
            eventually("admission agrees", warns).await
        };
        both_say("NetworkMissing", r#""default/blue" has no NetworkAttachmentDefinition"#).await?;
        for (from, to, reason, warning) in [
            ("static", "whereabouts", "NetworkNotStatic", "another address may be used"),
            (r#""ips": true"#, r#""ips": false"#, "Static", ""),
            (r#""bridge": "blue0""#, r#""disableContainerInterface": true"#, "NetworkHasNoInterface", "by cloud-init"),
            ("", "", "Static", ""),
        ] {
            assert!(example("network.yaml")?.contains(from), "{from}");
            bed.kubectl(&["apply", "-f", "-"], &example("network.yaml")?.replace(from, to)).await?;
            both_say(reason, warning).await?;
        }
        Ok(())
    })
}

#[test]
fn a_pod_gets_its_address_and_route_in_the_multus_annotation() -> Result<()> {
    with_berth(async |bed| {
        let blue = ip_pool("blue", "192.0.2.0/30", json!({"gateway": "192.0.2.1", "defaultRoute": true}));
        bed.add_pools([blue, macs(10)]).await?;
        let web = bed.api.create(&pod("web", "default/blue@eth9, red")).await?;
        let element = json!({
            "name": "blue", "namespace": "default", "interface": "eth9",
            "ips": ["192.0.2.2/30"], "default-route": ["192.0.2.1"],
        });
        assert_eq!(attachments(&web), [element, json!({"name": "red"})]);
        bed.await_bound(&["192.0.2.2"]).await
    })
}

#[test]
fn a_pod_gets_an_address_of_each_family_and_keeps_unknown_keys() -> Result<()> {
    with_berth(async |bed| {
        let [four, _] = bed.add_pools([blue_pool(), ip_pool("six", "2001:DB8:0000::/48", json!({}))]).await?;
        let both = bed.api.create(&pod("both", r#"[{"name": "blue", "future": {"a": 1}}, {"name": "red"}]"#)).await?;
        let ips = ips_of(&both);
        assert!(
            ips[0].starts_with("192.0.2.") && ips[0].ends_with("/24") && ips[1].starts_with("2001:db8:"),
            "{ips:?}"
        );
        let served = json!({"name": "blue", "future": {"a": 1}, "ips": ips});
        assert_eq!(attachments(&both), [served, json!({"name": "red"})]);
        bed.await_status(&four, json!({"free": "253", "bound": 1})).await
    })
}

#[test]
fn a_pod_gets_its_primary_address_in_calicos_or_kube_ovns_annotation() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([primary_pool("Calico", "10.1.0.7"), primary_pool("KubeOvn", "10.2.0.7")]).await?;
        for (pool, key, text) in
            [("calico", tenant::CALICO, r#"["10.1.0.7"]"#), ("kubeovn", tenant::KUBE_OVN, "10.2.0.7")]
        {
            assert_eq!(bed.api.create(&asking(pool)).await?["metadata"]["annotations"][key], text);
        }
        bed.await_bound(&["10.1.0.7", "10.2.0.7"]).await?;
        audit(bed).await
    })
}

#[test]
fn a_pod_gets_no_mac_on_an_ipvlan_network() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        // The network is as new as can be, so the webhook may not have heard of it.
        let flat = json!({"metadata": {"name": "flat"}, "spec": {"config": r#"{"type": "ipvlan"}"#}});
        bed.api.create(&merge(serde_saphyr::from_str(&example("network.yaml")?)?, flat)).await?;
        let both = bed.api.create(&annotated(pod("both", "flat, red"), "berth.dev/mac-pool", "default")).await?;
        assert_eq!(
            Vec::from_iter(attachments(&both).iter().map(|attachment| attachment["mac"].is_string())),
            [false, true]
        );
        audit(bed).await
    })
}

#[test]
fn a_pod_keeps_its_address_whatever_its_annotations_say_until_it_finishes() -> Result<()> {
    with_berth(async |bed| {
        let blue = ip_pool("blue", "192.0.2.2", json!({"prefix": 24}));
        bed.add_pools([blue, primary_pool("Calico", "10.1.0.7"), primary_pool("KubeOvn", "10.2.0.7")]).await?;
        let pods = create_all(bed, [pod("web", "blue"), asking("calico"), asking("kubeovn")]).await?;
        let all = ["192.0.2.2", "10.1.0.7", "10.2.0.7"];
        bed.await_bound(&all).await?;
        let bare = bed.api.patch(&pods[0], &json!({"metadata": {"annotations": null}})).await?;
        assert_eq!(ips_of(&bare), [""; 0]);
        stays_bound(bed, &all).await?;
        audit(bed).await?;
        bed.api.set_status(&pods[0], json!({"phase": "Succeeded"})).await?;
        bed.api.set_status(&pods[1], json!({"phase": "Failed"})).await?;
        bed.await_bound(&all[2..]).await
    })
}

/// Plays Multus, which hands an element's `ips` and `mac` to the plugin as its runtimeConfig.
async fn wire_up(sandbox: &Sandbox, network: &Value, pod: &Value) -> Result<()> {
    let (name, element) = (name_of(pod), &attachments(pod)[0]);
    sandbox.run(&format!("ip netns add {name}")).await?;
    let config: Value = serde_json::from_str(text(&network["spec"]["config"])?)?;
    let input = merge(config, json!({"runtimeConfig": {"ips": element["ips"], "mac": element["mac"]}}));
    let mut plugin = sandbox.enter(&Command::new(tools::path("bridge")?))?;
    plugin.envs([("CNI_COMMAND", "ADD"), ("CNI_CONTAINERID", name), ("CNI_IFNAME", "net1")]);
    plugin.env("CNI_NETNS", format!("/run/netns/{name}")).env("CNI_PATH", tools::path("static")?.parent().unwrap());
    output(plugin, &input.to_string()).await.map(drop)
}

#[test]
fn two_pods_that_the_real_plugins_wire_up_reach_each_other() -> Result<()> {
    let test = async |bed: &Testbed| {
        let sandbox = Sandbox::start(bed.directory()).await?;
        let network = bed.api.create(&serde_saphyr::from_str(&example("network.yaml")?)?).await?;
        bed.add_pools([macs(10), blue_pool(), ip_pool("six", "2001:db8::/64", json!({}))]).await?;
        let asking = |name| annotated(pod(name, "blue"), "berth.dev/mac-pool", "default");
        let pods = create_all(bed, [asking("one"), asking("two")]).await?;
        for pod in &pods {
            wire_up(&sandbox, &network, pod).await?;
        }
        let [mac, four, six] = &values_of(&pods[1..])[..] else { panic!("{}", pods[1]) };
        for ip in [four, six] {
            eventually("the pods reach each other", async || sandbox.reach("one", "two", ip).await).await?;
            assert!(sandbox.run(&format!("ip -n one neighbour show {ip}")).await?.contains(mac));
        }
        Ok(())
    };
    needing(&["bridge", "static"], || needing_namespaces(|| with_berth(test)))
}

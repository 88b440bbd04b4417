//! Addresses that reach pods, and follow them through their lives.

use std::process::Command;

use crate::harness::*;

const WITH_NETWORKS: &[&str] = &["networks"];

async fn await_deliverable(bed: &Testbed, pool: &Value, reason: &str) -> Result<()> {
    await_object(bed, pool, reason, |now| now["status"]["conditions"][1]["reason"] == reason).await.map(drop)
}

#[test]
fn a_pod_gets_its_address_where_its_network_reads_it_and_keeps_it_until_it_finishes() -> Result<()> {
    on_berth(Setup { crds: WITH_NETWORKS, ..Setup::default() }, json!({}), async |bed| {
        let blue = bed
            .add_pool(&ip_pool("blue", "192.0.2.0/30", json!({"gateway": "192.0.2.1", "defaultRoute": true})))
            .await?;
        bed.add_pool(&macs(10)).await?;
        let warns = async |text: &str| {
            let warnings = bed.api.post(&pod("web", "blue"), "?dryRun=All").await?.warnings.concat();
            ensure!(warnings.contains(text) && warnings.is_empty() == text.is_empty(), "{warnings:?}");
            Ok(())
        };
        await_deliverable(bed, &blue, "NetworkMissing").await?;
        eventually("admission warns", async || warns(r#""default/blue" has no NetworkAttachmentDefinition"#).await)
            .await?;
        for (from, to, reason, warning) in [
            ("static", "whereabouts", "NetworkNotStatic", "another address may be used"),
            (r#""ips": true"#, r#""ips": false"#, "Static", ""),
            (r#""bridge": "blue0""#, r#""disableContainerInterface": true"#, "NetworkHasNoInterface", "by cloud-init"),
            ("", "", "Static", ""),
        ] {
            bed.kubectl(&["apply", "-f", "-"], &example("network.yaml")?.replace(from, to)).await?;
            await_deliverable(bed, &blue, reason).await?;
            eventually("admission agrees", async || warns(warning).await).await?;
        }

        let web = bed.api.create(&pod("web", "default/blue@eth9, red")).await?;
        let element = json!({"name": "blue", "namespace": "default", "interface": "eth9", "ips": ["192.0.2.2/30"], "default-route": ["192.0.2.1"]});
        assert_eq!(attachments(&web), [element, json!({"name": "red"})]);
        let mut primary = Vec::new();
        for (delivery, ip, key, text) in [
            ("Calico", "10.1.0.7", "cni.projectcalico.org/ipAddrs", r#"["10.1.0.7"]"#),
            ("KubeOvn", "10.2.0.7", "ovn.kubernetes.io/ip_address", "10.2.0.7"),
        ] {
            let name = delivery.to_lowercase();
            bed.add_pool(&pool("IpPool", &name, json!({"ranges": [ip], "prefix": 16, "delivery": delivery}))).await?;
            primary.push(bed.api.create(&annotated(plain_pod(&name), "berth.dev/ip-pool", &name)).await?);
            assert_eq!(primary.last().unwrap()["metadata"]["annotations"][key], text);
        }
        let all = ["192.0.2.2", "10.1.0.7", "10.2.0.7"].map(String::from);
        bed.await_bound(&all).await?;

        let bare = bed.api.patch(&web, &json!({"metadata": {"annotations": null}})).await?;
        assert_eq!(ips_of(&bare), [""; 0]);
        stays_bound(bed, &all).await?;
        audit(bed).await?;
        bed.api.set_status(&web, json!({"phase": "Succeeded"})).await?;
        bed.api.set_status(&primary[0], json!({"phase": "Failed"})).await?;
        bed.await_bound(&all[2..]).await
    })
}

fn controller(kind: &str, name: &str, replicas: u32) -> Value {
    let template =
        labelled(json!({"metadata": {"annotations": {MULTUS: "blue"}}, "spec": plain_pod("")["spec"]}), "app", name);
    let mut spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    if kind == "StatefulSet" {
        spec["podManagementPolicy"] = "Parallel".into();
    }
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata(name), "spec": spec})
}

/// Waits until there are this many pods, none of them among `gone`. Returns them in order of name.
async fn await_pods(bed: &Testbed, count: usize, gone: &[Value]) -> Result<Vec<Value>> {
    let settled = async || {
        let pods = bed.api.list("pods", "default").await?;
        let lingers = |pod: &Value| gone.iter().any(|old| old["metadata"]["uid"] == pod["metadata"]["uid"]);
        ensure!(pods.len() == count && !pods.iter().any(lingers), "there are {}", pods.len());
        Ok(pods)
    };
    eventually(&format!("there are {count} pods"), settled).await
}

#[test]
fn a_stateful_sets_ordinals_keep_their_values_and_a_deployments_refused_pods_leak_none() -> Result<()> {
    on_berth(Setup { crds: &[], controllers: true, ..Setup::default() }, json!({}), async |bed| {
        let pools = [
            bed.add_pool(&merge(macs(2), json!({"spec": {"networks": ["*/blue"]}}))).await?,
            bed.add_pool(&ip_pool("blue", "192.0.2.0/30", json!({}))).await?,
        ];
        let set = bed.api.create(&controller("StatefulSet", "db", 2)).await?;
        let scale = async |replicas: u32| bed.api.patch(&set, &json!({"spec": {"replicas": replicas}})).await;
        let first = await_pods(bed, 2, &[]).await?;
        let values = values_of(&first);
        assert_eq!(values.len(), 4);
        bed.await_bound(&values).await?;
        assert!(bed.lines().await?.iter().all(|line| line.holder.starts_with("StatefulSet/default/db-")));

        bed.api.delete(&first[0]).await?;
        assert_eq!(values_of(&await_pods(bed, 2, &first[..1]).await?), values);
        scale(0).await?;
        await_pods(bed, 0, &[]).await?;
        stays_bound(bed, &values).await?;
        audit(bed).await?;
        bed.api.try_create(&pod("other", "blue")).await?.refused(403, "is full")?;
        scale(2).await?;
        assert_eq!(values_of(&await_pods(bed, 2, &[]).await?), values);

        bed.edit_pool(&pools[1], json!({"statefulSetRelease": "OnScaleDown"})).await?;
        scale(1).await?;
        bed.await_bound(&values[..3]).await?;
        bed.api.delete(&set).await?;
        bed.await_empty().await?;

        bed.api.delete(&pools[0]).await?;
        bed.edit_pool(&pools[1], json!({"ranges": ["192.0.2.0/24"]})).await?;
        let quota = bed.api.create(&quota("few", &json!({"pods": "3"}))).await?;
        await_object(bed, &quota, "the quota is counted", |now| now["status"]["used"]["pods"] == "0").await?;
        let deployment = bed.api.create(&controller("Deployment", "web", 5)).await?;
        await_event(
            bed,
            "RolledBack",
            await_pods(bed, 3, &[]).await?[0]["metadata"]["generateName"].as_str().unwrap().trim_end_matches('-'),
        )
        .await?;
        bed.api.patch(&deployment, &json!({"spec": {"replicas": 3}})).await?;
        let values = values_of(&await_pods(bed, 3, &[]).await?);
        assert_eq!(values.iter().collect::<std::collections::BTreeSet<_>>().len(), 3);
        bed.await_bound(&values).await?;
        bed.api.delete(&deployment).await?;
        bed.await_empty().await
    })
}

#[test]
fn two_pods_that_the_real_plugins_wire_up_reach_each_other() -> Result<()> {
    let test = async |bed: &Testbed| {
        let Some(sandbox) = Sandbox::start(bed.directory()).await? else { return Ok(()) };
        let network = bed.api.create(&serde_saphyr::from_str(&example("network.yaml")?)?).await?;
        let config: Value = serde_json::from_str(network["spec"]["config"].as_str().unwrap())?;
        bed.add_pool(&macs(10)).await?;
        bed.add_pool(&ip_pool("four", "192.0.2.0/24", json!({}))).await?;
        bed.add_pool(&ip_pool("six", "2001:db8::/64", json!({}))).await?;
        let asking = |name| annotated(pod(name, "blue"), "berth.dev/mac-pool", "default");
        let pods = create_all(bed, [asking("one"), asking("two")]).await?;

        // The test plays Multus, which hands an element's `ips` and `mac` to the plugin as its runtimeConfig.
        for (name, pod) in ["one", "two"].into_iter().zip(&pods) {
            sandbox.run(&format!("ip netns add {name}")).await?;
            let element = &attachments(pod)[0];
            let input = merge(config.clone(), json!({"runtimeConfig": {"ips": element["ips"], "mac": element["mac"]}}));
            let mut plugin: Command = sandbox.enter(&Command::new(tools::path("bridge")?))?;
            plugin.envs([("CNI_COMMAND", "ADD"), ("CNI_CONTAINERID", name), ("CNI_IFNAME", "net1")]);
            plugin
                .env("CNI_NETNS", format!("/run/netns/{name}"))
                .env("CNI_PATH", tools::path("static")?.parent().unwrap());
            output(plugin, &input.to_string()).await?;
        }
        let [mac, four, six] = &values_of(&pods[1..])[..] else { panic!("{}", pods[1]) };
        for ip in [four, six] {
            eventually("the pods reach each other", async || {
                sandbox.run(&format!("ip netns exec one ping -c1 -W1 {ip}")).await
            })
            .await?;
            assert!(sandbox.run(&format!("ip -n one neighbour show {ip}")).await?.contains(mac));
        }
        Ok(())
    };
    needing(&["bridge", "static", "ping"], || {
        on_berth(Setup { crds: WITH_NETWORKS, ..Setup::default() }, json!({}), test)
    })
}

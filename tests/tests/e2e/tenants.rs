//! Nobody uses up what is not theirs, and a pool's edit refuses nobody.

use berth_testbed::tenant::*;

use crate::harness::*;

async fn count(bed: &Testbed, state: &str, holder: &str) -> Result<usize> {
    Ok(bed.lines().await?.iter().filter(|line| line.state == state && line.holder.contains(holder)).count())
}

#[test]
fn a_plugins_annotation_obeys_the_pool_and_what_plugins_write_never_waits_for_berth() -> Result<()> {
    with_berth(async |bed| {
        let (own, other) = (bed.tenant("own").await?, bed.tenant("other").await?);
        let stating = |name, ips: &[String]| annotated(plain_pod(name), CALICO, &json!(ips).to_string());
        let all = addresses(1, 254);
        // While no pool has such addresses, they are the plugin's affair.
        other.dry_run(&stating("all", &all)).await?.object()?;

        let spec = json!({
            "ranges": ["10.1.0.0/24"], "delivery": "Calico", "maxPerNamespace": 2,
            "namespaceSelector": {"matchLabels": {"tenant": "own"}},
            "selector": {"matchExpressions": [{"key": "barred", "operator": "DoesNotExist"}]},
        });
        bed.add_pool(&pool("IpPool", "calico", spec)).await?;
        let refused = async || other.dry_run(&stating("all", &all)).await?.refused(400, "254 addresses are more than");
        eventually("the webhook knows the pool", refused).await?;
        let stored = other.create(&plain_pod("later")).await?;
        let forged = json!({KUBE_OVN: all[0], "ovn.kubernetes.io/allocated": "true"});
        for annotations in [
            json!({CALICO: json!(all[..1]).to_string()}),
            json!({"cni.projectcalico.org/ipAddrsNoIpam": json!(all[..1]).to_string()}),
            json!({"ovn.kubernetes.io/ip_pool": all[0]}),
            json!({"k8s.ovn.org/pod-networks": json!({"default": {"ip_addresses": all[..1]}}).to_string()}),
            forged.clone(),
        ] {
            let patch = json!({"metadata": {"annotations": annotations}});
            other.post(&merge(plain_pod("one"), patch.clone())).await?.refused(403, "does not serve this namespace")?;
            other.api.try_patch(&stored, &patch).await?.refused(403, "does not serve this namespace")?;
        }
        own.post(&labelled(stating("one", &all[..1]), "barred", "")).await?.refused(403, "selector does not match")?;
        own.post(&stating("three", &all[..3])).await?.refused(403, "has all 2 values")?;
        own.create(&stating("two", &all[..2])).await?;
        bed.await_bound(&all[..2]).await?;

        let quota = json!({"spec": {"maxPerNamespace": 10, "selector": {"matchLabels": {"any": "label"}}}});
        bed.add_pool(&merge(macs(100), quota)).await?;
        for round in 0..2 {
            let outside =
                async || other.post(&doomed(scattered("wide", round))).await?.refused(403, "10 values outside");
            eventually("the pool's quota is in force", outside).await?;
        }
        assert_eq!(bed.api.list("blocks", "").await?.len(), 1);

        bed.kill_all("webhook");
        let many = Value::from_iter((0..5000).map(|nth| (format!("example.com/note-{nth}"), "")));
        other.create(&merge(plain_pod("plain"), json!({"metadata": {"annotations": many}}))).await?;
        bed.api.patch(&stored, &json!({"metadata": {"annotations": forged}})).await.map(drop)
    })
}

#[test]
fn refused_pods_leave_most_of_a_pool_and_an_honest_burst_fills_it() -> Result<()> {
    let values = json!({"reconciler": {"hold": "60s"}});
    on_berth(Setup { controllers: true, ..Setup::default() }, values, async |bed| {
        bed.add_pool(&ip_pool("blue", "192.0.2.0/27", json!({}))).await?;
        let (noisy, quiet) = (bed.tenant("noisy").await?, bed.tenant("quiet").await?);
        bed.forbid_pods(&noisy).await?;
        for name in ["a", "b", "c"] {
            noisy.create(&replica_set(name, 1, "blue")).await?;
        }
        for name in ["a", "b", "c"] {
            await_saying(bed, "FailedCreate", name, &format!(r#"the controller "{name}" has 4 values of IpPool"#))
                .await?;
        }
        assert_eq!(count(bed, "pending", "/noisy/").await?, 12);
        for nth in 0..3 {
            noisy.post(&pod(&format!("bare-{nth}"), "blue")).await?.refused(403, "exceeded quota")?;
        }
        noisy
            .post(&pod("bare", "blue"))
            .await?
            .refused(429, r#"namespace "noisy" has 15 values of IpPool "blue" pending"#)?;

        quiet.create(&replica_set("web", 15, "blue")).await?;
        let filled = async || {
            ensure!(count(bed, "bound", "/quiet/").await? == 15);
            Ok(())
        };
        eventually("the other tenant has the rest", filled).await
    })
}

#[test]
fn an_owner_reference_keeps_nothing_by_itself() -> Result<()> {
    with_berth(async |bed| {
        let vmi = merge(vm("web", &[]), json!({"kind": "VirtualMachineInstance", "metadata": {"uid": "made-up"}}));
        let imitator = |name| labelled(owned_by(&vmi, plain_pod(name)), "kubevirt.io", "virt-launcher");
        // Nobody can tell what this imitator of a launcher has. Once there are pools, it would be refused.
        bed.api.create(&annotated(imitator("one"), CALICO, "[")).await?;
        bed.add_pool(&macs(10)).await?;
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({}))).await?;
        let set = bed.api.create(&merge(replica_set("db", 2, "blue"), json!({"kind": "StatefulSet"}))).await?;
        let namesake = merge(set.clone(), json!({"metadata": {"uid": "made-up"}}));
        let pods = [(&set, "db-0"), (&namesake, "db-1"), (&set, "db-7")];
        let mut objects = create_all(bed, pods.map(|(owner, name)| owned_by(owner, pod(name, "blue")))).await?;
        objects.push(bed.api.create(&vm("web", &["n1"])).await?);
        bed.await_bound(&values_of(&objects)).await?;

        // This one says that it has the VM's values.
        let values = values_of(&objects[3..]);
        let status = json!([{"name": "default/blue", "mac": values[0], "ips": values[1..]}]).to_string();
        bed.api.create(&annotated(imitator("two"), NETWORK_STATUS, &status)).await?;
        for object in &objects {
            bed.api.delete(object).await?;
        }
        stays_bound(bed, &values_of(&objects[..1])).await
    })
}

#[test]
fn an_edited_pool_goes_on_serving_and_becomes_ready_however_busy_its_tenants_are() -> Result<()> {
    with_berth(async |bed| {
        let zones = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"name": name})));
        let placing =
            json!({"kinds": ["VirtualMachine"], "domains": zones(&["a"]), "selector": {"matchLabels": {"placed": ""}}});
        let (macs, ips) =
            (bed.add_pool(&macs(3)).await?, bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({}))).await?);
        let domains = bed.add_pool(&pool("DomainPool", "zones", placing)).await?;
        let placed = |name| labelled(vm(name, &["n1"]), "placed", "");
        let zoned = |zone: &str| json!({"spec": {"template": {"spec": {"nodeSelector": {ZONE: zone}}}}});
        let restless = bed.api.create(&merge(labelled(vm("restless", &[]), "placed", ""), zoned("b"))).await?;
        bed.api.create(&placed("first")).await?;

        // With no reconciler, no pass can end. Each pool still gives what it gave, and nothing that an edit adds.
        bed.leader().await?.process.terminate().await?;
        let wider = json!({"spec": {"ranges": [format!("{}-{}", mac(0), mac(999))]}});
        bed.api.patch(&macs, &wider).await?;
        bed.api.patch(&ips, &json!({"spec": {"networks": ["*/blue", "*/red"]}})).await?;
        bed.api.patch(&ips, &json!({"spec": {"maxPerNamespace": 200}})).await?;
        bed.api.patch(&domains, &json!({"spec": {"domains": zones(&["a", "b"])}})).await?;
        let waits =
            async || bed.api.post(&pod("red", "red"), "?dryRun=All&timeout=2s").await?.refused(429, "is not Ready");
        eventually("the webhook has seen the edits", waits).await?;
        for name in ["second", "third"] {
            let given = values_of([&bed.api.post(&placed(name), "").await?.object()?]);
            assert!(given.len() == 3 && given[0] <= mac(2) && given[2] == "a", "{given:?}");
        }
        bed.api.post(&placed("fourth"), "?timeout=2s").await?.refused(429, r#"MacPool "default" is not Ready"#)?;

        // The VM in the new zone needs a seat, and is edited more often than a seat is waited for.
        let relabel = async {
            for nth in 0..600 {
                bed.api.patch(&restless, &labelled(json!({}), "turn", &nth.to_string())).await?;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            anyhow::bail!("the pools did not become Ready")
        };
        let edits = async {
            bed.start_pods().await?;
            for pool in [&macs, &ips, &domains] {
                bed.await_ready(pool).await?;
            }
            under_creates(bed, async {
                for (pool, priority) in [&macs, &ips, &domains].into_iter().zip(1..) {
                    bed.edit_pool(pool, json!({"priority": priority})).await?;
                }
                Ok(())
            })
            .await
        };
        tokio::select! {
            relabelled = relabel => relabelled,
            edited = edits => edited,
        }?;
        assert_eq!(count(bed, "bound", "/restless").await?, 1);
        Ok(())
    })
}

#[test]
fn a_zones_name_stays_text_in_metrics_logs_and_output() -> Result<()> {
    on_berth(Setup::default(), json!({"log": {"level": "info,berth_webhook=debug"}}), async |bed| {
        bed.add_pool(&pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine"]}))).await?;
        let zone = "a\u{1b}[2J\u{9b}\u{202e}b";
        let spec = json!({"spec": {"template": {"spec": {"nodeSelector": {ZONE: zone}}}}});
        bed.api.create(&merge(vm("web", &[]), spec)).await?;
        let leader = bed.leader().await?;
        await_metric(&leader, r#"berth_domain_seats{domain="a\\u001b[2J\\u009b\\u202eb""#, 1.0).await?;

        let listed = bed.berth(&["list", "-o", "json"]).await?;
        assert_eq!(serde_json::from_str::<Value>(&listed)?["entries"][0]["value"], zone);
        let log = std::fs::read_to_string(&bed.pods("webhook")[0].process.log)?;
        let records = log.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
        assert!(records.iter().any(|record| record["value"] == zone), "{log}");
        for text in [listed, log, bed.berth(&["list"]).await?, leader.metrics().await?] {
            assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
        }
        Ok(())
    })
}

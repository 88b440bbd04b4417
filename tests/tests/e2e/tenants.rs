//! Nobody uses up what is not theirs.

use berth_testbed::tenant::*;

use crate::harness::*;

async fn count(bed: &Testbed, state: &str, holder: &str) -> Result<usize> {
    Ok(bed.lines().await?.iter().filter(|line| line.state == state && line.holder.contains(holder)).count())
}

/// A pod that states this many addresses to Calico.
fn stating(count: u32) -> Value {
    annotated(plain_pod("stating"), CALICO, &json!(addresses(1, count)).to_string())
}

/// Two of those addresses, for the tenant `own`, and for no pod with the label `barred`.
fn calico_pool() -> Value {
    let spec = json!({
        "ranges": ["10.1.0.0/24"], "delivery": "Calico", "maxPerNamespace": 2,
        "namespaceSelector": {"matchLabels": {"tenant": "own"}},
        "selector": {"matchExpressions": [{"key": "barred", "operator": "DoesNotExist"}]},
    });
    pool("IpPool", "calico", spec)
}

#[test]
fn a_plugins_annotation_is_left_to_the_plugin_until_a_pool_has_its_addresses() -> Result<()> {
    with_berth(async |bed| {
        let other = bed.tenant("other").await?;
        other.dry_run(&stating(254)).await?.object()?;
        bed.add_pool(&calico_pool()).await?;
        let refused = async || other.dry_run(&stating(254)).await?.refused(400, "254 addresses are more than");
        eventually("the webhook knows the pool", refused).await
    })
}

#[test]
fn no_plugins_annotation_gets_a_tenant_an_address_of_anothers_pool() -> Result<()> {
    with_berth(async |bed| {
        let other = bed.tenant("other").await?;
        bed.add_pool(&calico_pool()).await?;
        let (stored, ip) = (other.create(&plain_pod("later")).await?, "10.1.0.1");
        for annotations in [
            json!({CALICO: json!([ip]).to_string()}),
            json!({"cni.projectcalico.org/ipAddrsNoIpam": json!([ip]).to_string()}),
            json!({"ovn.kubernetes.io/ip_pool": ip}),
            json!({"k8s.ovn.org/pod-networks": json!({"default": {"ip_addresses": [ip]}}).to_string()}),
            json!({KUBE_OVN: ip, "ovn.kubernetes.io/allocated": "true"}),
        ] {
            let patch = json!({"metadata": {"annotations": annotations}});
            other
                .dry_run(&merge(plain_pod("one"), patch.clone()))
                .await?
                .refused(403, "does not serve this namespace")?;
            other.post(&merge(plain_pod("one"), patch.clone())).await?.refused(403, "does not serve this namespace")?;
            other.api.try_patch(&stored, &patch).await?.refused(403, "does not serve this namespace")?;
        }
        Ok(())
    })
}

#[test]
fn a_plugins_annotation_obeys_the_pools_selector_and_quota() -> Result<()> {
    with_berth(async |bed| {
        let tenant = bed.tenant("own").await?;
        bed.add_pool(&calico_pool()).await?;
        tenant.dry_run(&stating(1)).await?.object()?;
        tenant.post(&labelled(stating(1), "barred", "")).await?.refused(403, "selector does not match")?;
        tenant.post(&stating(3)).await?.refused(403, "has all 2 values")?;
        tenant.create(&stating(2)).await?;
        bed.await_bound(&addresses(1, 2)).await
    })
}

#[test]
fn macs_outside_every_pool_count_against_a_quota() -> Result<()> {
    with_berth(async |bed| {
        let other = bed.tenant("other").await?;
        let quota = json!({"spec": {"maxPerNamespace": 10, "selector": {"matchLabels": {"any": "label"}}}});
        bed.add_pool(&merge(macs(100), quota)).await?;
        await_refusal(bed, &within("other", scattered("wide", 0)), 403, "10 values outside").await?;
        for round in 0..2 {
            other.post(&doomed(scattered("wide", round))).await?.refused(403, "10 values outside")?;
        }
        assert_eq!(bed.api.list("blocks", "").await?, [Value::Null; 0]);
        Ok(())
    })
}

#[test]
fn refused_pods_leave_most_of_a_pool_and_an_honest_burst_fills_it() -> Result<()> {
    with_long_hold(async |bed| {
        bed.start_controllers()?;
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
fn a_pod_that_only_names_a_stateful_set_keeps_nothing_once_it_is_gone() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        let set = bed.api.create(&merge(replica_set("db", 2, "blue"), json!({"kind": "StatefulSet"}))).await?;
        let namesake = merge(set.clone(), json!({"metadata": {"uid": "made-up"}}));
        let pods = [(&set, "db-0"), (&namesake, "db-1"), (&set, "db-7")];
        let pods = create_all(bed, pods.map(|(owner, name)| owned_by(owner, pod(name, "blue")))).await?;
        assert_eq!(values_of(&pods).len(), 3);
        bed.await_bound(&values_of(&pods)).await?;
        for pod in &pods {
            bed.api.delete(pod).await?;
        }
        stays_bound(bed, &values_of(&pods[..1])).await
    })
}

#[test]
fn a_pod_that_only_names_a_vmi_keeps_none_of_a_deleted_vms_values() -> Result<()> {
    with_berth(async |bed| {
        let vmi = merge(vm("web", &[]), json!({"kind": "VirtualMachineInstance", "metadata": {"uid": "made-up"}}));
        let imitator = |name| labelled(owned_by(&vmi, plain_pod(name)), "kubevirt.io", "virt-launcher");
        // Nobody can tell what this one has. Once there are pools, it would be refused.
        bed.api.create(&annotated(imitator("one"), CALICO, "[")).await?;
        bed.add_pools([macs(10), blue_pool()]).await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        let values = values_of([&web]);
        bed.await_bound(&values).await?;

        // This one says that it has the VM's values.
        let status = json!([{"name": "default/blue", "mac": values[0], "ips": values[1..]}]).to_string();
        bed.api.create(&annotated(imitator("two"), NETWORK_STATUS, &status)).await?;
        bed.api.delete(&web).await?;
        bed.await_empty().await
    })
}

#[test]
fn a_zones_name_stays_text_in_metrics_logs_and_output() -> Result<()> {
    with_values(json!({"log": {"level": "info,berth_webhook=debug"}}), async |bed| {
        bed.add_pool(&pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine"]}))).await?;
        let zone = "a\u{1b}[2J\u{9b}\u{202e}b";
        let spec = json!({"spec": {"template": {"spec": {"nodeSelector": {ZONE: zone}}}}});
        bed.api.create(&merge(vm("web", &[]), spec)).await?;
        let leader = bed.leader().await?;
        await_metric(&leader, r#"berth_domain_seats{domain="a\\u001b[2J\\u009b\\u202eb""#, 1.0).await?;

        let listed = bed.berth(&["list", "-o", "json"]).await?;
        assert_eq!(serde_json::from_str::<Value>(&listed)?["entries"][0]["value"], zone);
        let log = bed.pods("webhook")[0].process.logged()?;
        let records = log.lines().map(serde_json::from_str::<Value>).collect::<Result<Vec<_>, _>>()?;
        assert!(records.iter().any(|record| record["value"] == zone), "{log}");
        for text in [listed, log, bed.berth(&["list"]).await?, leader.metrics().await?] {
            assert!(text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
        }
        Ok(())
    })
}

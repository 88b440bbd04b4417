//! `MostFreeAddresses` with the counts of CloudStack.

use berth_testbed::cloudstack::{API_KEY, Cloud, SECRET_KEY, Server, failure_domain};

use crate::harness::*;

fn counting_pool() -> Value {
    machine_pool(json!({"strategy": "MostFreeAddresses", "freeAddressesFrom": "CloudStack"}))
}

/// The Cluster `name`, in which each domain has the shared network of its own name.
async fn add_cluster(bed: &Testbed, name: &str) -> Result<Value> {
    for zone in ZONES {
        bed.api.create(&failure_domain(name, zone, json!({"id": zone, "name": zone, "type": "Shared"}))?).await?;
    }
    bed.add_cluster("v1beta2", name, &ZONES).await
}

fn networks(free: [usize; 3]) -> Vec<Value> {
    ZONES.iter().zip(free).map(|(zone, free)| Cloud::shared(zone, free, 2)).collect()
}

/// Waits until a field of every count passes a check.
async fn await_counts(bed: &Testbed, field: &str, holds: impl Fn(&[&Value]) -> bool) -> Result<Value> {
    let all = |pool: &Value| {
        items(&pool["status"]["freeAddresses"])
            .is_ok_and(|all| holds(&Vec::from_iter(all.iter().map(|one| &one[field]))))
    };
    await_object(bed, &counting_pool(), &format!("each {field} is as expected"), all).await
}

async fn await_error(bed: &Testbed, words: &str) -> Result<Value> {
    await_counts(bed, "error", |all| all.iter().all(|error| error.as_str().is_some_and(|text| text.contains(words))))
        .await
}

async fn await_because(bed: &Testbed, probe: &Value, words: &str) -> Result<()> {
    await_dry_run(bed, probe, words, |worker| {
        worker["metadata"]["annotations"]["berth.dev/placed-because"].as_str().is_some_and(|why| why.contains(words))
    })
    .await
}

#[test]
fn machines_go_by_the_last_count_less_those_placed_since_and_admission_never_asks() -> Result<()> {
    let values = json!({"cloudStack": {"secretNamespaces": ["default"], "interval": "1h", "caConfigMap": "cloud-ca"}});
    with_chart(values, async |bed| {
        let ca = TestCa::new()?;
        let server = Server::start(networks([0, 5, 3]), Some(&ca))?;
        let trusted = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("cloud-ca"), "data": {"ca.crt": ca.pem()}});
        create_all(bed, [server.secret(json!({})), within(NAMESPACE, trusted)]).await?;
        let (prod, other) = (add_cluster(bed, "prod").await?, add_cluster(bed, "other").await?);
        bed.start_pods().await?;
        bed.add_pool(&counting_pool()).await?;
        await_counts(bed, "count", |all| json!(all) == json!([0, 5, 3, 0, 5, 3])).await?;
        await_because(bed, &machine(&prod, "workers", "probe"), r#""zone-b" has 5 free addresses"#).await?;
        // Both clusters are on the same networks. A Machine that has come up is missing from the count all the same.
        let first = create_all(bed, machines(&prod, "workers", 4)).await?;
        futures::future::try_join_all(first.iter().map(|worker| bed.bring_up(worker))).await?;
        await_lines(bed, "group=workers", 4).await?;
        let second = create_all(bed, machines(&other, "others", 4)).await?;
        assert_eq!((per_zone(&first, ZONES), per_zone(&second, ZONES)), ([0, 3, 1], [0, 2, 2]));
        await_because(bed, &machine(&prod, "workers", "ninth"), r#""zone-b" has no address for it"#).await?;
        assert_eq!(server.cloud.lock().calls, 3);

        let leader = bed.leader().await?;
        assert_eq!(leader.metric(r#"berth_domain_free_addresses{domain="zone-b""#).await?, 10.0);
        assert!(leader.metric("berth_domain_free_addresses_age_seconds").await? < 600.0);
        assert!(bed.berth(&["status", "zones"]).await?.contains("FREE ADDRESSES"));
        Ok(())
    })
}

#[test]
fn an_error_is_shown_without_a_key_and_an_old_count_blocks_nothing() -> Result<()> {
    let values = json!({"cloudStack": {"secretNamespaces": ["default"], "interval": "1s"}, "log": {"level": "trace"}});
    with_values(values, async |bed| {
        let (server, prod) = (Server::start(networks([0, 0, 0]), None)?, add_cluster(bed, "prod").await?);
        let (pool, probe) = (bed.add_pool(&counting_pool()).await?, machine(&prod, "workers", "probe"));
        await_error(bed, r#"with the Secret "default/cloud": it does not exist"#).await?;
        await_because(bed, &probe, "drawn at random").await?;
        let secret = bed.api.create(&server.secret(json!({"secret-key": "a wrong one"}))).await?;
        await_error(bed, "refused the credentials").await?;
        await_saying(bed, "NotCounted", "zones", "refused the credentials").await?;
        await_metric(&bed.leader().await?, "berth_domain_free_addresses_error", 3.0).await?;
        assert_eq!(server.cloud.lock().calls, 1, "refused credentials were tried again at once");

        bed.api.patch(&secret, &server.secret(json!({}))).await?;
        await_refusal(bed, &probe, 403, "has no free address); add addresses").await?;
        server.cloud.lock().failures = vec![(530, format!("cannot run apiKey={API_KEY}")); 1000];
        let failing = await_error(bed, "error 530").await?;
        assert_eq!(failing["status"]["freeAddresses"][0]["count"], 0);
        await_because(bed, &probe, "has no recent count").await?;

        let shown =
            format!("{}{failing}{:?}", bed.leader().await?.process.logged()?, bed.api.list("events", "").await?)
                .to_lowercase();
        assert!(shown.contains("cannot count free addresses"));
        assert!([API_KEY, SECRET_KEY, "signature="].iter().all(|key| !shown.contains(&key.to_lowercase())));
        bed.edit_pool(&pool, json!({"freeAddressesFrom": "IpPools"})).await?;
        await_object(bed, &pool, "its counts are gone", |now| now["status"]["freeAddresses"].is_null()).await.map(drop)
    })
}

#[test]
fn a_secret_is_read_only_where_the_chart_says() -> Result<()> {
    with_berth(async |bed| {
        let server = Server::start(networks([1, 1, 1]), None)?;
        bed.api.create(&server.secret(json!({}))).await?;
        add_cluster(bed, "prod").await?;
        let spreading = merge(counting_pool(), json!({"spec": {"strategy": "Spread"}}));
        bed.api.try_create(&spreading).await?.refused(400, "CloudStack needs strategy: MostFreeAddresses")?;
        bed.add_pool(&counting_pool()).await?;
        await_error(bed, "add that to the chart's cloudStack.secretNamespaces").await?;
        let reconciler = bed.api.as_plain_user("system:serviceaccount:berth-system:berth-reconciler");
        reconciler.reread(&server.secret(json!({}))).await?.refused(403, "forbidden")?;
        assert_eq!(server.cloud.lock().calls, 0);
        Ok(())
    })
}

#[test]
fn a_machine_goes_only_where_its_cloudstack_machine_can() -> Result<()> {
    with_berth(async |bed| {
        let prod = add_cluster(bed, "prod").await?;
        bed.add_pool(&machine_pool(json!({}))).await?;
        for (name, spec, expected) in [
            ("by-name", json!({"networks": [{"name": "zone-b"}, {"name": "zone-a"}]}), Some("zone-b")),
            ("by-id", json!({"networks": [{"name": "", "id": "zone-b"}]}), Some("zone-b")),
            ("by-domain", json!({"failureDomainName": "zone-b"}), Some("zone-b")),
            ("nowhere", json!({"networks": [{"name": "storage"}]}), None),
        ] {
            let worker = bed.api.create(&merge(cloud_stack(name, Value::Null), json!({"spec": spec}))).await?;
            let created = bed.api.try_create(&machine(&prod, "workers", name)).await?;
            assert_eq!(
                created.warnings.concat().contains("is not on its infrastructure machine's first network"),
                expected.is_none()
            );
            assert_eq!(zone_of(&created.object()?).as_deref(), expected, "{name}");
            assert_eq!(bed.api.reread(&worker).await?.object()?, worker);
        }
        Ok(())
    })
}

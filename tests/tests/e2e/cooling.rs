//! How a failure is held against a domain, and for how long.

use crate::harness::*;

async fn fail_in(bed: &Testbed, cluster: &Value, zone: &str) -> Result<Value> {
    bed.break_machine(&bed.api.create(&pinned(zone, machine(cluster, "own", "own-"))).await?).await
}

fn probe(cluster: &Value) -> Value {
    machine(cluster, "workers", "probe")
}

/// Returns the Cluster `prod`, for which `zone-a` is the emptier of two domains, and is cooling.
async fn cool_zone_a(bed: &Testbed, version: &str) -> Result<Value> {
    bed.add_pool(&machine_pool(json!({"coolDown": "1h"}))).await?;
    let cluster = bed.add_cluster(version, "prod", &ZONES[..2]).await?;
    create_all(bed, machines(&cluster, "workers", 5).into_iter().map(|worker| pinned("zone-b", worker))).await?;
    await_choice(bed, &probe(&cluster), Some("zone-a")).await?;
    fail_in(bed, &cluster, "zone-a").await?;
    await_cooling(bed, &["prod zone-a 1"]).await?;
    await_choice(bed, &probe(&cluster), Some("zone-b")).await.map(|()| cluster)
}

#[test]
fn only_the_cluster_that_failed_in_a_domain_avoids_it() -> Result<()> {
    with_berth(async |bed| {
        cool_zone_a(bed, "v1beta2").await?;
        let other = bed.add_cluster("v1beta2", "other", &ZONES[..2]).await?;
        await_choice(bed, &machine(&other, "others", "probe"), Some("zone-a")).await
    })
}

#[test]
fn a_new_reconciler_neither_forgets_a_failure_nor_counts_it_again() -> Result<()> {
    with_berth(async |bed| {
        let cluster = cool_zone_a(bed, "v1beta2").await?;
        bed.stop_leader().await?;
        bed.start_pods().await?;
        fail_in(bed, &cluster, "zone-b").await?;
        await_cooling(bed, &["prod zone-a 1", "prod zone-b 1"]).await?;
        stays_cooling(bed, &["prod zone-a 1", "prod zone-b 1"]).await
    })
}

/// Failures are dated to the second, and a Machine from the second of the last one counts as the same failure.
async fn await_next_second(bed: &Testbed) -> Result<()> {
    let status = bed.api.get("domainpools", "", "zones").await?["status"].take();
    let last = items(&status["cooling"])?.iter().map(|record| seconds(record, "lastFailure")).max().unwrap();
    let passed = async || {
        ensure!(k8s_openapi::jiff::Timestamp::now().as_second() > last);
        Ok(())
    };
    eventually("the last failure's second is over", passed).await
}

fn seconds(record: &Value, field: &str) -> i64 {
    record[field].as_str().unwrap().parse::<k8s_openapi::jiff::Timestamp>().unwrap().as_second()
}

#[test]
fn when_all_are_cooling_the_domain_that_failed_longest_ago_is_chosen() -> Result<()> {
    with_berth(async |bed| {
        let cluster = cool_zone_a(bed, "v1beta2").await?;
        for (failing, cooling, choice) in [("zone-b", "prod zone-a 1", "zone-a"), ("zone-a", "prod zone-a 2", "zone-b")]
        {
            await_next_second(bed).await?;
            fail_in(bed, &cluster, failing).await?;
            await_cooling(bed, &[cooling, "prod zone-b 1"]).await?;
            await_choice(bed, &probe(&cluster), Some(choice)).await?;
        }
        Ok(())
    })
}

#[test]
fn a_second_failure_doubles_the_cooling() -> Result<()> {
    with_berth(async |bed| {
        let cluster = cool_zone_a(bed, "v1beta2").await?;
        await_next_second(bed).await?;
        fail_in(bed, &cluster, "zone-a").await?;
        await_cooling(bed, &["prod zone-a 2"]).await?;
        let record = bed.api.get("domainpools", "", "zones").await?["status"]["cooling"][0].take();
        assert_eq!(seconds(&record, "until") - seconds(&record, "lastFailure"), 2 * 3600);
        Ok(())
    })
}

async fn a_success_ends_the_cooling(bed: &Testbed, version: &str) -> Result<()> {
    let cluster = cool_zone_a(bed, version).await?;
    await_next_second(bed).await?;
    let survivor = bed.api.create(&pinned("zone-a", machine(&cluster, "own", "survivor"))).await?;
    // The second failure shows that the reconciler has seen the survivor, which ends nothing by existing.
    fail_in(bed, &cluster, "zone-b").await?;
    await_cooling(bed, &["prod zone-a 1", "prod zone-b 1"]).await?;
    await_lines(bed, "note=unaddressed", 8).await?;
    stays_cooling(bed, &["prod zone-a 1", "prod zone-b 1"]).await?;
    bed.provision(&survivor).await?;
    await_cooling(bed, &["prod zone-b 1"]).await?;
    await_choice(bed, &probe(&cluster), Some("zone-a")).await?;
    await_saying(bed, "DomainRecovered", "zones", "zone-a").await
}

#[test]
fn a_machine_that_comes_up_ends_its_domains_cooling() -> Result<()> {
    with_berth(async |bed| a_success_ends_the_cooling(bed, "v1beta2").await)
}

#[test]
fn a_v1beta1_machine_that_comes_up_ends_its_domains_cooling() -> Result<()> {
    on_own_berth(with_v1beta1(), json!({}), async |bed| a_success_ends_the_cooling(bed, "v1beta1").await)
}

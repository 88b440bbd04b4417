//! No value is given twice, and none is taken in vain.

use crate::harness::*;

#[test]
fn a_full_pool_gets_an_event() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(1)).await?;
        bed.api.create(&vm("last", &["default"])).await?;
        bed.api.try_create(&vm("extra", &["default"])).await?.refused(403, "is full")?;
        await_saying(bed, "Exhausted", "default", "is full").await
    })
}

#[test]
fn an_admission_that_cannot_have_all_its_values_takes_none() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(2)).await?;
        bed.api.try_create(&vm("wide", &["default", "n1", "n2"])).await?.refused(403, r#"interface "n2": MacPool"#)?;
        assert_eq!(bed.lines().await?, []);
        Ok(())
    })
}

#[test]
fn a_dry_run_shows_values_and_takes_none() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(2)).await?;
        let dry = bed.api.dry_run(&vm("dry", &["default", "n1"])).await?.object()?;
        assert_eq!((sorted(macs_of(&dry)), bed.lines().await?), (vec![mac(0), mac(1)], vec![]));
        Ok(())
    })
}

#[test]
fn a_create_that_is_repeated_takes_no_more() -> Result<()> {
    with_long_hold(async |bed| {
        bed.add_pool(&macs(2)).await?;
        let web = vm("web", &["default", "n1"]);
        for _ in 0..10 {
            bed.api.try_create(&doomed(web.clone())).await?.refused(422, "metadata.labels")?;
            bed.check_ledger("pending", &[mac(0), mac(1)]).await?;
        }
        bed.api.create(&web).await?;
        bed.await_bound(&[mac(0), mac(1)]).await
    })
}

/// Adds a DomainPool, and an IpPool for each of its zones. Returns the DomainPool.
async fn add_zones(bed: &Testbed) -> Result<Value> {
    let domains = ZONES.map(|name| json!({"name": name}));
    let zones = pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine"], "domains": domains}));
    let [a, b, c] =
        [0, 1, 2].map(|nth| ip_pool(ZONES[nth], &format!("10.0.{nth}.0/24"), json!({"domain": ZONES[nth]})));
    bed.add_pools([zones, a, b, c]).await.map(|[zones, ..]| zones)
}

#[test]
fn one_replica_spreads_a_burst_evenly_and_each_vm_gets_an_address_of_its_zone() -> Result<()> {
    with_long_hold(async |bed| {
        add_zones(bed).await?;
        let all = create_all(bed, vms("vm", 30, &["n1"])).await?;
        assert_eq!(per_zone(&all, ZONES), [10, 10, 10]);
        for vm in &all {
            let nth = ZONES.iter().position(|zone| zone_of(vm).as_deref() == Some(zone)).unwrap();
            assert!(ips_of(vm)[0].starts_with(&format!("10.0.{nth}.")), "{vm}");
        }
        Ok(())
    })
}

#[test]
fn two_replicas_fill_zones_exactly_to_a_capacity_that_was_set_later() -> Result<()> {
    with_long_hold(async |bed| {
        let zones = add_zones(bed).await?;
        create_all(bed, vms("first", 30, &["n1"])).await?;
        bed.edit_pool(&zones, json!({"domains": ZONES.map(|name| json!({"name": name, "capacity": 18}))})).await?;
        bed.start_pod("webhook").await?;
        for reply in burst(bed, vms("second", 30, &["n1"])).await?.iter().filter(|reply| reply.code != 201) {
            reply.refused(403, r#"DomainPool "zones" is full"#)?;
        }
        let all = bed.api.list("virtualmachines", "").await?;
        assert_eq!(per_zone(&all, ZONES), [18, 18, 18]);
        for nth in 0..2 {
            assert!(bed.pods("webhook")[nth].metric(r#"berth_admissions_total{kind="VirtualMachine""#).await? > 0.0);
        }
        bed.await_bound(&values_of(&all)).await?;
        bed.await_status(&zones, json!({"size": "54", "free": "0", "bound": 54})).await
    })
}

//! No value is given twice, and none is taken in vain.

use crate::harness::*;

#[test]
fn two_replicas_give_out_a_pool_exactly_once() -> Result<()> {
    on_berth(Setup::default(), json!({"webhook": {"replicas": 2}, "reconciler": {"hold": "60s"}}), async |bed| {
        let pool = bed.add_pool(&macs(200)).await?;
        let (stored, refused): (Vec<_>, Vec<_>) =
            burst(bed, vms("vm", 300, &["default"])).await?.into_iter().partition(|reply| reply.code == 201);
        refused.iter().try_for_each(|reply| reply.refused(403, r#"MacPool "default" is full"#))?;
        assert_eq!((stored.len(), refused.len()), (200, 100));

        let all: Vec<_> = (0..200).map(mac).collect();
        assert_eq!(sorted(values_of(&bed.api.list("virtualmachines", "").await?)), all);
        bed.await_bound(&all).await?;
        bed.await_status(&pool, json!({"size": "200", "free": "0", "pending": 0, "bound": 200})).await?;
        for pod in bed.pods("webhook") {
            assert!(pod.metric(r#"berth_admissions_total{kind="VirtualMachine",outcome="allowed"}"#).await? > 0.0);
        }
        assert!(await_event(bed, "Exhausted", "default").await?.contains("is full"));
        Ok(())
    })
}

#[test]
fn an_admission_takes_all_or_nothing_and_repeats_take_no_more() -> Result<()> {
    on_berth(Setup::default(), json!({"reconciler": {"hold": "60s"}}), async |bed| {
        bed.add_pool(&macs(2)).await?;
        bed.api.try_create(&vm("wide", &["default", "n1", "n2"])).await?.refused(403, r#"interface "n2": MacPool"#)?;
        let dry = bed.api.post(&vm("dry", &["default", "n1"]), "?dryRun=All").await?.object()?;
        assert_eq!(sorted(macs_of(&dry)), [mac(0), mac(1)]);
        assert_eq!(bed.lines().await?, []);

        let web = vm("web", &["default", "n1"]);
        for _ in 0..10 {
            bed.api.try_create(&doomed(web.clone())).await?.refused(422, "metadata.labels")?;
            bed.check_ledger("pending", &[mac(0), mac(1)]).await?;
        }
        bed.api.create(&web).await?;
        bed.await_bound(&[mac(0), mac(1)]).await
    })
}

#[test]
fn zones_end_even_with_one_replica_and_within_capacity_with_two() -> Result<()> {
    on_berth(Setup::default(), json!({"reconciler": {"hold": "60s"}}), async |bed| {
        let domains = |capacity: Value| ZONES.map(|name| json!({"name": name, "capacity": capacity}));
        let zones = pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine"], "domains": domains(Value::Null)}));
        bed.add_pool(&zones).await?;
        for (nth, zone) in ZONES.iter().enumerate() {
            bed.add_pool(&ip_pool(zone, &format!("10.0.{nth}.0/24"), json!({"domain": zone}))).await?;
        }
        let first = create_all(bed, vms("first", 30, &["n1"])).await?;
        assert_eq!(per_zone(&first, ZONES), [10, 10, 10]);
        for vm in &first {
            let nth = ZONES.iter().position(|zone| zone_of(vm).as_deref() == Some(zone)).unwrap();
            assert!(ips_of(vm)[0].starts_with(&format!("10.0.{nth}.")), "{vm}");
        }

        bed.edit_pool(&zones, json!({"domains": domains(18.into())})).await?;
        let second = bed.start_pod("webhook").await?;
        for reply in burst(bed, vms("second", 30, &["n1"])).await?.iter().filter(|reply| reply.code != 201) {
            reply.refused(403, r#"DomainPool "zones" is full"#)?;
        }
        let all = bed.api.list("virtualmachines", "").await?;
        assert_eq!(per_zone(&all, ZONES), [18, 18, 18]);
        assert!(second.metric("berth_admissions_total").await? > 0.0);
        bed.await_bound(&values_of(&all)).await?;
        bed.await_status(&zones, json!({"size": "54", "free": "0", "bound": 54})).await
    })
}

//! What is too large or too slow costs Berth little, and others nothing.

use berth_testbed::tenant::*;
use futures::future::try_join_all;
use tokio::io::AsyncReadExt;

use crate::harness::*;

fn large_pools() -> [Value; 2] {
    [macs(1000), ip_pool("blue", "10.0.0.0/16", json!({}))]
}

fn ovn_pool() -> Value {
    pool("IpPool", "ovn", json!({"ranges": ["10.0.0.0/16"], "delivery": "KubeOvn"}))
}

#[test]
fn oversized_objects_are_refused_and_leave_the_webhook_small() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools(large_pools()).await?;
        let (tenant, webhook) = (bed.tenant("noisy").await?, &bed.pods("webhook")[0].process);
        let code = webhook.memory("RssFile")?;
        for (object, reason) in oversized() {
            tenant.dry_run(&object).await?.refused(400, reason)?;
        }
        // The kernel maps about 50 MiB of a debug build's code, and how much depends on its page cache.
        let data_mib = (webhook.memory("VmHWM")? - code.max(webhook.memory("RssFile")?)) >> 10;
        ensure!(data_mib < 16, "the webhook has taken {data_mib} MiB beside its code");
        Ok(())
    })
}

#[test]
fn a_vm_with_as_many_interfaces_as_are_allowed_is_served() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools(large_pools()).await?;
        let values = values_of([&bed.api.create(&wide_vm("widest", 256)).await?]);
        assert_eq!(values.len(), 512);
        bed.await_bound(&values).await
    })
}

#[test]
fn silent_and_stalled_callers_hold_up_nobody_and_are_hung_up_on() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        let webhook = &bed.pods("webhook")[0];
        let (mut silent, _stalled) = bed.crowd(webhook).await?;
        let large = annotated(vm("large", &["default"]), "padding", &"x".repeat(200_000));
        for object in [vm("small", &["default"]), large] {
            assert_eq!(macs_of(&bed.api.post(&object, "").await?.object()?).len(), 1);
        }
        webhook.probe("livenessProbe").await?;
        let closed = try_join_all(silent.iter_mut().map(async |stream| stream.read(&mut [0]).await));
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), closed).await??, [0; 1200]);
        Ok(())
    })
}

/// It has its own cluster, whose API server grows by several times the pods' size.
#[test]
fn large_stored_pods_cost_the_reconciler_neither_memory_nor_its_lease() -> Result<()> {
    on_own_cluster(Setup::default(), async |bed| {
        bed.api.create(&crammed("crammed")).await?;
        for nth in 0..60 {
            bed.api.create(&bulky(&format!("bulky-{nth}"))).await?;
        }
        bed.install(&quick(json!({}))).await?;
        let (ovn, leader) = (bed.add_pool(&ovn_pool()).await?, bed.leader().await?);
        peak_under(&leader, 128)?;
        bed.edit_pool(&ovn, json!({"priority": 1})).await?;
        let log = leader.process.logged()?;
        assert!(log.contains("leading") && !log.contains("no longer leading"), "{log}");
        Ok(())
    })
}

#[test]
fn a_pod_that_is_over_a_limit_is_told_so_even_if_it_was_there_before_the_reconciler() -> Result<()> {
    with_chart(json!({}), async |bed| {
        bed.api.create(&within("kube-system", crammed("early"))).await?;
        bed.start_pods().await?;
        bed.add_pool(&ovn_pool()).await?;
        await_saying(bed, "Unreadable", "early", "has more than the 16384 items allowed").await
    })
}

#[test]
fn a_stored_pod_that_is_over_a_limit_is_told_once_and_gets_no_entry() -> Result<()> {
    with_berth(async |bed| {
        let ovn = bed.add_pool(&ovn_pool()).await?;
        // The webhook is not called for this namespace.
        let store = async |name| bed.api.create(&within("kube-system", crammed(name))).await;
        let first = store("first").await?;
        await_saying(bed, "Unreadable", "first", "has more than the 16384 items allowed").await?;
        bed.api.patch(&first, &labelled(json!({}), "edited", "yes")).await?;
        bed.edit_pool(&ovn, json!({"priority": 1})).await?;
        // A namespace's Events are sent in order.
        store("witness").await?;
        await_event(bed, "Unreadable", "witness").await?;
        assert_eq!((bed.api.events("Unreadable", "first").await?.len(), bed.lines().await?), (1, vec![]));
        Ok(())
    })
}

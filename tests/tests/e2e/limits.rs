//! What is too large or too slow costs Berth little, and others nothing.

use berth_testbed::tenant::*;
use futures::future::try_join_all;
use tokio::io::AsyncReadExt;

use crate::harness::*;

#[test]
fn oversized_objects_and_stalled_callers_leave_the_webhook_small_and_serving() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(1000)).await?;
        bed.add_pool(&ip_pool("blue", "10.0.0.0/16", json!({}))).await?;
        let (tenant, webhook) = (bed.tenant("noisy").await?, &bed.pods("webhook")[0]);
        for (object, reason) in oversized() {
            tenant.dry_run(&object).await?.refused(400, reason)?;
        }
        peak_under(webhook, 64)?;

        // What is just within the limits is served.
        let names: Vec<_> = (0..256).map(|nth| format!("n{nth}")).collect();
        let widest = tenant.create(&vm("widest", &Vec::from_iter(names.iter().map(String::as_str)))).await?;
        bed.await_bound(&values_of([&widest])).await?;

        let (mut silent, _stalled) = bed.crowd(webhook).await?;
        let large = annotated(vm("large", &["default"]), "padding", &"x".repeat(200_000));
        for object in [vm("small", &["default"]), large] {
            assert_eq!(macs_of(&tenant.post(&object).await?.object()?).len(), 1);
        }
        webhook.probe("livenessProbe").await?;
        let closed = try_join_all(silent.iter_mut().map(async |stream| stream.read(&mut [0]).await));
        assert_eq!(tokio::time::timeout(Duration::from_secs(60), closed).await??, [0; 1200]);
        Ok(())
    })
}

#[test]
fn large_stored_pods_cost_the_reconciler_little_and_one_that_is_unread_is_told_once() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        let crammed = bed.api.create(&crammed("crammed")).await?;
        for nth in 0..60 {
            bed.api.create(&bulky(&format!("bulky-{nth}"))).await?;
        }
        bed.install(&quick(json!({}))).await?;
        let ovn = pool("IpPool", "ovn", json!({"ranges": ["10.0.0.0/16"], "delivery": "KubeOvn"}));
        bed.add_pool(&ovn).await?;
        let leader = bed.leader().await?;
        peak_under(&leader, 128)?;
        let message = await_event(bed, "Unreadable", "crammed").await?;
        assert!(message.contains("has more than the 16384 items allowed"), "{message}");

        bed.api.patch(&crammed, &labelled(json!({}), "edited", "yes")).await?;
        bed.edit_pool(&ovn, json!({"priority": 1})).await?;
        assert_eq!((bed.api.events("Unreadable", "crammed").await?.len(), bed.lines().await?), (1, vec![]));
        let log = std::fs::read_to_string(&leader.process.log)?;
        assert!(log.contains("leading") && !log.contains("no longer leading"), "{log}");
        Ok(())
    })
}

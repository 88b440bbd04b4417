//! What Berth asks of the API server, by that server's own count.

use crate::harness::*;

/// The sum of the series of one of the API server's metrics that have this resource and verb.
async fn counted(bed: &Testbed, metric: &str, resource: &str, verb: &str) -> Result<f64> {
    let (page, labels) = (bed.api.call("GET", "/metrics", None).await?, [("resource", resource), ("verb", verb)]);
    let has_labels = |line: &&str| labels.iter().all(|(key, value)| line.contains(&format!(",{key}={value:?}")));
    let lines = page.message().lines().filter(|line| line.starts_with(&format!("{metric}{{"))).filter(has_labels);
    lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}

#[test]
fn vms_that_keep_coming_are_confirmed_without_a_read_of_each() -> Result<()> {
    with_long_hold(async |bed| {
        bed.add_pool(&macs(4096)).await?;
        bed.kill_all("reconciler");
        let all = create_all(bed, [vms("named", 50, &["n1"]), vec![vm("nameless-", &["n1"]); 50]].concat()).await?;
        let reads = async || counted(bed, "apiserver_request_total", "virtualmachines", "GET").await;
        bed.api.reread(&all[0]).await?;
        let before = reads().await?;
        assert!(before > 0.0, "reads are not counted");
        // The watch gets as far as the present only with another event.
        let events = async {
            for nth in 0..20_000 {
                bed.api.patch(&all[0], &labelled(json!({}), "changed", &nth.to_string())).await?;
            }
            anyhow::bail!("they were never confirmed")
        };
        let confirmed = async {
            bed.start_pod("reconciler").await?;
            bed.await_bound(&values_of(&all)).await
        };
        tokio::select! {
            result = events => result,
            result = confirmed => result,
        }?;
        let reads = reads().await? - before;
        assert!(reads < 50.0, "{reads} reads for 100 VMs");
        Ok(())
    })
}

#[test]
fn neither_a_full_pass_nor_a_rollback_fetches_the_specs_of_ordinary_pods() -> Result<()> {
    with_berth(async |bed| {
        let container = json!({"name": "main", "image": "none", "args": ["x".repeat(100_000)]});
        create_all(bed, vec![merge(plain_pod("plain-"), json!({"spec": {"containers": [container]}})); 3]).await?;
        let listed = async || counted(bed, "apiserver_response_sizes_sum", "pods", "LIST").await;
        let before = listed().await?;
        bed.add_pool(&blue_pool()).await?;
        bed.api.try_create(&doomed(pod("web-", "blue"))).await?.refused(422, "doomed")?;
        await_metric(&bed.leader().await?, "berth_rollbacks_total", 1.0).await?;
        let bytes = listed().await? - before;
        assert!((1.0..100_000.0).contains(&bytes), "{bytes} bytes");
        Ok(())
    })
}

//! What Berth asks of the API server, by that server's own count.

use crate::harness::*;

/// The sum of the series of one of the API server's metrics that have this resource and verb.
async fn counted(bed: &Testbed, metric: &str, resource: &str, verb: &str) -> Result<f64> {
    let (page, labels) = (bed.api.call("GET", "/metrics", None).await?, [("resource", resource), ("verb", verb)]);
    let has_labels = |line: &&str| labels.iter().all(|(key, value)| line.contains(&format!(",{key}={value:?}")));
    let lines = page.message().lines().filter(|line| line.starts_with(&format!("{metric}{{"))).filter(has_labels);
    lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
}

/// How many times a new leader reads a VM to confirm 40, half of them nameless, while another VM keeps changing.
async fn reads_to_confirm(bed: &Testbed, prefix: &str) -> Result<f64> {
    bed.stop_leader().await?;
    let all = create_all(bed, [vms(prefix, 20, &["n1"]), vec![vm("nameless-", &["n1"]); 20]].concat()).await?;
    let reads = async || counted(bed, "apiserver_request_total", "virtualmachines", "GET").await;
    bed.api.reread(&all[0]).await?;
    let before = reads().await?;
    ensure!(before > 0.0, "reads are not counted");
    let changes = async {
        for nth in 0..3000 {
            bed.api.patch(&all[0], &labelled(json!({}), "changed", &nth.to_string())).await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        anyhow::bail!("they were never confirmed")
    };
    let confirmed = async {
        bed.start_pod("reconciler").await?;
        bed.await_bound(&values_of(&all)).await
    };
    tokio::select! {
        result = changes => result,
        result = confirmed => result,
    }?;
    Ok(reads().await? - before)
}

#[test]
fn new_vms_are_confirmed_from_a_watch_that_keeps_up_without_a_read_of_each() -> Result<()> {
    with_long_hold(async |bed| {
        bed.add_pool(&macs(4096)).await?;
        // Where a busy machine holds the watch up, Berth rightly reads them.
        let mut counts = Vec::new();
        while counts.last().is_none_or(|reads| *reads >= 20.0) {
            assert!(counts.len() < 8, "reads: {counts:?}");
            counts.push(reads_to_confirm(bed, &format!("named-{}", counts.len())).await?);
        }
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
        bed.api.try_create(&doomed(pod("web-", "blue"))).await?.refused(422, "not a label value")?;
        await_metric(&bed.leader().await?, "berth_rollbacks_total", 1.0).await?;
        let bytes = listed().await? - before;
        assert!((1.0..100_000.0).contains(&bytes), "{bytes} bytes");
        Ok(())
    })
}

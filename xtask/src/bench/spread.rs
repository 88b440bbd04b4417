//! How uneven a burst of Machines ends, by the number of webhook replicas.

use berth_testbed::harness::*;

use super::{RUNS, Target, most, row};

pub async fn run() -> Result<()> {
    let crds = &["clusters", "machines", "cloudstackmachines", "ipaddressclaims", "ipaddresses"];
    let bed = Testbed::start(Setup { durable: true, crds, ..Setup::default() }).await?;
    bed.install(&json!({"webhook": {"replicas": 1}})).await?;
    bed.add_pool(&machine_pool(json!({}))).await?;
    let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
    for replicas in 1..=3 {
        let mut skews = Vec::new();
        for run in 0..RUNS {
            let counts =
                per_zone(&create_all(&bed, machines(&cluster, &format!("set-{replicas}-{run}"), 60)).await?, ZONES);
            skews.push((counts.iter().max().unwrap_or(&0) - counts.iter().min().unwrap_or(&0)) as f64);
        }
        for pod in bed.pods("webhook") {
            ensure!(pod.metric(r#"berth_admissions_total{kind="Machine""#).await? > 0.0, "a replica had no part in it");
        }
        let measure =
            format!("Skew of 60 Machines at once over 3 domains, worst of five, webhook replicas: {replicas}");
        let target = Target::AtMost(if replicas == 1 { 1.0 } else { 2.0 });
        row(&measure, most(skews.clone()), target, &format!("{skews:?}"));
        bed.start_pod("webhook").await?;
    }
    Ok(())
}

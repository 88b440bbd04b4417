//! Whether a change of one pool's status costs a webhook more where there are many pools.

use berth_testbed::harness::*;

use super::population::{each, tenant_pool};
use super::rig::Rig;
use super::{RUNS, Target, ratio};

const CHANGES: usize = 1000;

/// Only webhooks run, so nothing else writes a status.
async fn with_pools(count: usize) -> Result<Rig> {
    let rig = Rig::berth(&[]).await?;
    each(0..count, async |nth| rig.bed.api.create(&tenant_pool(nth)).await.map(drop)).await?;
    for nth in 0..count {
        rig.bed.await_ready(&tenant_pool(nth)).await?;
    }
    rig.bed.kill_all("reconciler");
    Ok(rig)
}

/// Milliseconds of one webhook's CPU for each change, of the kind that a create or a delete leads to.
async fn cost(Rig { bed, .. }: &Rig) -> Result<f64> {
    let webhooks = bed.pods("webhook");
    let cpu = || webhooks.iter().map(|pod| pod.process.cpu()).sum::<Result<Duration>>();
    let before = cpu()?;
    for nth in 0..CHANGES {
        let status = json!({"bound": nth, "resting": [format!("10.1.0.{}", 2 + nth % 250)]});
        bed.api.set_status(&tenant_pool(0), status).await?;
    }
    Ok((cpu()? - before).as_secs_f64() * 1e3 / (CHANGES * webhooks.len()) as f64)
}

pub async fn run() -> Result<()> {
    let (many, few, mut pairs) = (with_pools(1000).await?, with_pools(100).await?, Vec::new());
    for _ in 0..RUNS {
        pairs.push((cost(&many).await?, cost(&few).await?));
    }
    let measure = "A webhook's CPU ms for one pool's status change, with 1,000 pools to with 100";
    ratio(measure, &pairs, |cost| *cost, Target::AtMost(1.1));
    Ok(())
}

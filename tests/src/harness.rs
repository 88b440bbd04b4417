//! What every test starts from.

pub use std::time::{Duration, Instant};

pub use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
pub use serde_json::{Value, json};

pub use crate::capi::*;
pub use crate::expect::*;
pub use crate::fixtures::*;
pub use crate::guests::*;
pub use crate::*;

/// Creates the objects all at once, each again after a 429.
pub async fn burst(bed: &Testbed, objects: impl IntoIterator<Item = Value>) -> Result<Vec<Reply>> {
    let creates = futures::stream::iter(objects).map(async |object| bed.api.try_create(&object).await);
    creates.buffered(1000).try_collect().await
}

pub async fn create_all(bed: &Testbed, objects: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
    burst(bed, objects).await?.into_iter().map(Reply::object).collect()
}

pub fn vms(prefix: &str, count: usize, interfaces: &[&str]) -> Vec<Value> {
    (0..count).map(|nth| vm(&format!("{prefix}-{nth}"), interfaces)).collect()
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}

/// How many of the objects are in each zone.
pub fn per_zone<const N: usize>(objects: &[Value], zones: [&str; N]) -> [usize; N] {
    zones.map(|zone| objects.iter().filter(|object| zone_of(object).as_deref() == Some(zone)).count())
}

/// Creates VMs one after another while `work` runs, and at least 51. Fails if any is refused even once, or gets no MAC.
pub async fn under_creates(bed: &Testbed, work: impl Future<Output = Result<()>>) -> Result<Vec<Value>> {
    let (mut stored, done) = (Vec::new(), std::cell::Cell::new(false));
    bed.api.dry_run(&vm("probe", &["default"])).await?.object()?;
    let creates = async {
        while !done.get() || stored.len() <= 50 {
            ensure!(stored.len() < 3000, "the work did not end");
            let steady = bed.api.post(&vm("steady-", &["default"]), "").await?.object()?;
            ensure!(macs_of(&steady).len() == 1, "{steady}");
            stored.push(steady);
            tokio::time::sleep(Duration::from_millis(60)).await;
        }
        Ok(())
    };
    tokio::try_join!(creates, async { work.await.map(|()| done.set(true)) })?;
    Ok(stored)
}

pub fn example(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(root().join("examples").join(name))?)
}

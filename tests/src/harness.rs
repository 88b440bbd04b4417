//! What every test starts from.

use std::io::Write;
pub use std::time::{Duration, Instant};

pub use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
pub use serde_json::{Value, json};

pub use crate::capi::*;
pub use crate::expect::*;
pub use crate::fixtures::*;
pub use crate::*;

/// The hold of [`quick`].
pub const HOLD: Duration = Duration::from_secs(5);

/// Chart values for one replica of each component and a short hold, with more merged in.
pub fn quick(more: Value) -> Value {
    let hold = format!("{}s", HOLD.as_secs());
    merge(json!({"webhook": {"replicas": 1, "drainSeconds": 1}, "reconciler": {"replicas": 1, "hold": hold}}), more)
}

/// On a user's machine a test that cannot run says so and passes. In CI it fails.
pub fn skip(why: &str) -> Result<()> {
    ensure!(std::env::var_os("CI").is_none(), "{why}");
    // The test harness would swallow `eprintln`.
    Ok(writeln!(std::io::stderr(), "\nSKIPPED {}: {why}", std::thread::current().name().unwrap_or_default())?)
}

/// Runs a test that needs these programs, or skips it.
pub fn needing(programs: &[&str], test: impl FnOnce() -> Result<()>) -> Result<()> {
    match programs.iter().find_map(|program| tools::path(program).err()) {
        Some(missing) => skip(&missing.to_string()),
        None => test(),
    }
}

/// Runs a test on a cluster without Berth.
pub fn on_cluster(setup: Setup, test: impl AsyncFnOnce(&mut Testbed) -> Result<()>) -> Result<()> {
    let programs: Vec<_> = tools::CONTROL_PLANE.iter().flat_map(|package| package.programs).copied().collect();
    needing(&programs, || {
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(async {
            let mut bed = Testbed::start(setup).await?;
            test(&mut bed).await.inspect_err(|_| eprintln!("{}", bed.logs()))
        })
    })
}

/// Runs a test with Berth installed, with [`quick`] values and these.
pub fn on_berth(setup: Setup, values: Value, test: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    on_cluster(setup, async |bed| {
        bed.install(&quick(values)).await?;
        test(bed).await
    })
}

pub fn with_berth(test: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    on_berth(Setup::default(), json!({}), test)
}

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

/// Creates VMs one after another while `work` runs, and fails if any is refused even once. Returns them.
pub async fn under_creates(bed: &Testbed, work: impl Future<Output = Result<()>>) -> Result<Vec<Value>> {
    let (mut stored, done) = (Vec::new(), std::cell::Cell::new(false));
    let creates = async {
        while !done.get() {
            ensure!(stored.len() < 3000, "the work did not end");
            stored.push(bed.api.post(&vm("steady-", &["default"]), "").await?.object()?);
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

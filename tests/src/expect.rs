//! What tests expect of a cluster, each checked until it holds.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::fixtures::{doomed, items, pod, zone_of};
use crate::harness::{Duration, Instant, sorted};
use crate::ledger::check_lines;
use crate::{HOLD, Pod, Testbed, eventually, never_within};

/// Waits until the sum of some series has the value.
pub async fn await_metric(pod: &Pod, selector: &str, value: f64) -> Result<()> {
    let reached = async || {
        let now = pod.metric(selector).await?;
        ensure!(now == value, "it is {now}");
        Ok(())
    };
    eventually(&format!("{selector} is {value}"), reached).await
}

/// Waits for an Event about the object of this name, and returns its message.
pub async fn await_event(bed: &Testbed, reason: &str, name: &str) -> Result<String> {
    let found = async || bed.api.events(reason, name).await?.pop().context("there is none");
    eventually(&format!("{name} has the Event {reason}"), found).await
}

/// Checks that exactly these values stay bound for longer than a hold.
///
/// A reconciler that does nothing would pass that. So it is given a pending entry that nothing carries, and the check
/// lasts until it has rolled that back, which takes it a whole hold.
pub async fn stays_bound(bed: &Testbed, values: &[impl AsRef<str>]) -> Result<()> {
    const WITNESS: &str = "0a:ff:ff:ff:ff:01";
    bed.await_bound(values).await?;
    let witness = doomed(pod("witness", &json!([{"name": "unserved", "mac": WITNESS}]).to_string()));
    bed.api.try_create(&witness).await?.refused(422, "metadata.labels")?;
    let (since, mut was_pending) = (Instant::now(), false);
    let outlasted = async || {
        let (witnesses, lines): (Vec<_>, Vec<_>) =
            bed.lines().await?.into_iter().partition(|line| line.value == WITNESS);
        was_pending |= !witnesses.is_empty();
        let unchanged = check_lines(&lines, "bound", values).context("the ledger changed");
        let is_over = was_pending && witnesses.is_empty() && since.elapsed() > HOLD + Duration::from_secs(2);
        ensure!(is_over || unchanged.is_err(), "it has not");
        Ok(unchanged)
    };
    eventually("the reconciler has rolled back another entry", outlasted).await?
}

/// Checks that nobody writes the object for two seconds.
pub async fn stays_unchanged(bed: &Testbed, object: &Value) -> Result<()> {
    let unchanged = async || {
        let now = bed.api.reread(object).await?.object()?;
        ensure!(now == *object, "it is {now}");
        Ok(())
    };
    never_within(2, "the object was written", unchanged).await
}

/// Waits until a dry run of the object is refused like this.
pub async fn await_refusal(bed: &Testbed, object: &Value, code: u16, reason: &str) -> Result<()> {
    let refused = async || bed.api.post(object, "?dryRun=All").await?.refused(code, reason);
    eventually(&format!("a create is refused with {reason:?}"), refused).await
}

/// Waits until a check of what a dry run makes of the object holds.
pub async fn await_dry_run(bed: &Testbed, object: &Value, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    let check = async || {
        let tried = bed.api.post(object, "?dryRun=All").await?.object()?;
        ensure!(holds(&tried), "it would be {tried}");
        Ok(())
    };
    eventually(what, check).await
}

/// Waits until the API server answers a read of the object with 404.
pub async fn await_gone(bed: &Testbed, object: &Value) -> Result<()> {
    eventually("the object is gone", async || bed.api.reread(object).await?.refused(404, "not found")).await
}

/// Waits until a check of the object as it is now holds, and returns that object.
pub async fn await_object(bed: &Testbed, object: &Value, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    let check = async || {
        let now = bed.api.reread(object).await?.object()?;
        ensure!(holds(&now), "it is {now}");
        Ok(now)
    };
    eventually(what, check).await
}

/// Checks that `berth audit` finds nothing.
pub async fn audit(bed: &Testbed) -> Result<()> {
    bed.berth(&["audit", "--settle=30s"]).await.map(drop)
}

/// Waits until `berth audit` finds exactly these problems, each as `PROBLEM VALUE HOLDERS`.
pub async fn await_findings(bed: &Testbed, expected: &[&str]) -> Result<()> {
    let found = async || {
        let command = bed.command(&bed.binary, &["audit", "--settle=0s", "-o", "json"]);
        let output = tokio::process::Command::from(command).output().await?;
        let report: Value = serde_json::from_slice(&output.stdout)?;
        let show = |finding: &Value| {
            format!("{} {} {}", finding["problem"], finding["value"], finding["holders"]).replace(['"', '\\'], "")
        };
        let findings: Vec<_> = items(&report["findings"])?.iter().map(show).collect();
        ensure!(findings == expected && output.status.success() == expected.is_empty(), "they are {findings:#?}");
        Ok(())
    };
    eventually(&format!("the audit finds {expected:?}"), found).await
}

/// Waits for an Event about the object of this name that says this.
pub async fn await_saying(bed: &Testbed, reason: &str, name: &str, words: &str) -> Result<()> {
    let found = async || {
        let messages = bed.api.events(reason, name).await?;
        ensure!(messages.iter().any(|message| message.contains(words)), "there are {messages:?}");
        Ok(())
    };
    eventually(&format!("{name} has the Event {reason} with {words:?}"), found).await
}

/// Waits until this many entries end like this.
pub async fn await_lines(bed: &Testbed, ending: &str, count: usize) -> Result<()> {
    let reached = async || {
        let lines = bed.lines().await?;
        ensure!(lines.iter().filter(|line| line.text.ends_with(ending)).count() == count, "they are {lines:?}");
        Ok(())
    };
    eventually(&format!("{count} entries end in {ending}"), reached).await
}

/// What the DomainPool `zones` remembers of failures, as `CLUSTER DOMAIN FAILURES`, in order of name.
pub async fn cooling(bed: &Testbed) -> Result<Vec<String>> {
    let pool = bed.api.get("domainpools", "", "zones").await?;
    let show = |row: &Value| {
        format!("{} {} {}", row["cluster"], row["domain"], row["failures"]).replace('"', "").replace("default/", "")
    };
    Ok(sorted(pool["status"]["cooling"].as_array().into_iter().flatten().map(show)))
}

async fn check_cooling(bed: &Testbed, expected: &[&str]) -> Result<()> {
    let now = cooling(bed).await?;
    ensure!(now == expected, "it is {now:?}");
    Ok(())
}

pub async fn await_cooling(bed: &Testbed, expected: &[&str]) -> Result<()> {
    eventually(&format!("what is cooling is {expected:?}"), async || check_cooling(bed, expected).await).await
}

/// Checks that exactly this stays cooling for three of the reconciler's ticks.
pub async fn stays_cooling(bed: &Testbed, expected: &[&str]) -> Result<()> {
    never_within(3, "the pool's memory changed", async || check_cooling(bed, expected).await).await
}

/// Waits until a dry run of the object is placed in this zone.
pub async fn await_choice(bed: &Testbed, object: &Value, zone: Option<&str>) -> Result<()> {
    await_dry_run(bed, object, &format!("the choice is {zone:?}"), |tried| zone_of(tried).as_deref() == zone).await
}

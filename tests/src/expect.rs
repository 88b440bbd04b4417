//! What tests expect of a cluster, each checked until it holds.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::fixtures::zone_of;
use crate::harness::{HOLD, sorted};
use crate::{Pod, Testbed, eventually, never_within};

/// Waits until the sum of the series that start like this has the value.
pub async fn await_metric(pod: &Pod, start: &str, value: f64) -> Result<()> {
    let reached = async || {
        let now = pod.metric(start).await?;
        ensure!(now == value, "it is {now}");
        Ok(())
    };
    eventually(&format!("{start} is {value}"), reached).await
}

/// Waits for an Event about the object of this name, and returns its message.
pub async fn await_event(bed: &Testbed, reason: &str, name: &str) -> Result<String> {
    let found = async || bed.api.events(reason, name).await?.pop().context("there is none");
    eventually(&format!("{name} has the Event {reason}"), found).await
}

/// Checks that exactly these values stay bound for longer than a hold.
pub async fn stays_bound(bed: &Testbed, values: &[String]) -> Result<()> {
    bed.await_bound(values).await?;
    never_within(HOLD.as_secs() + 2, "the ledger changed", async || bed.check_ledger("bound", values).await).await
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
        let show =
            |own: &Value| format!("{} {} {}", own["problem"], own["value"], own["holders"]).replace(['"', '\\'], "");
        let findings: Vec<_> = report["findings"].as_array().into_iter().flatten().map(show).collect();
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
    let show = |own: &Value| {
        format!("{} {} {}", own["cluster"], own["domain"], own["failures"]).replace('"', "").replace("default/", "")
    };
    Ok(sorted(pool["status"]["cooling"].as_array().into_iter().flatten().map(show)))
}

pub async fn await_cooling(bed: &Testbed, expected: &[&str]) -> Result<()> {
    let reached = async || {
        let now = cooling(bed).await?;
        ensure!(now == expected, "it is {now:?}");
        Ok(())
    };
    eventually(&format!("what is cooling is {expected:?}"), reached).await
}

/// Waits until a dry run of the object is placed in this zone.
pub async fn await_choice(bed: &Testbed, object: &Value, zone: Option<&str>) -> Result<()> {
    let reached = async || {
        let tried = bed.api.post(object, "?dryRun=All").await?.object()?;
        ensure!(zone_of(&tried).as_deref() == zone, "it gets {}", tried["metadata"]["annotations"]);
        Ok(())
    };
    eventually(&format!("the choice is {zone:?}"), reached).await
}

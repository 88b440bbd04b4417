//! `berth audit`. It shares the list of places that values can be in with the rest of Berth, and no comparison.
//!
//! `reading` gathers what objects and Multus say, and `compare` holds that against the ledger.

mod compare;
mod reading;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_cluster::Cluster;
use berth_core::{Observed, Value};
use serde::Serialize;
use serde_json::json;

use self::reading::Reading;
use crate::flags::OutputFlags;
use crate::listing::{Column, Listing};
use crate::progress;
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Problem {
    Duplicate,
    Leak,
    Misplaced,
    Reported,
    Unreadable,
    Unrecorded,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    problem: Problem,
    /// Of something unreadable, what is wrong with it.
    value: String,
    space: String,
    holders: Vec<String>,
}

impl Finding {
    fn new(problem: Problem, value: &Value, holders: impl IntoIterator<Item: ToString>) -> Self {
        let holders = holders.into_iter().map(|holder| holder.to_string()).collect();
        Self { problem, value: value.to_string(), space: value.space.to_string(), holders }
    }

    fn unreadable(object: impl ToString, why: String) -> Self {
        Self { problem: Problem::Unreadable, value: why, space: String::new(), holders: vec![object.to_string()] }
    }
}

/// What every reading has shown, so work in progress is no finding.
pub struct Audit {
    reading: Reading,
    pub findings: BTreeSet<Finding>,
    pub warnings: BTreeSet<Finding>,
}

impl Audit {
    pub fn snapshot(&self) -> &Snapshot {
        &self.reading.snapshot
    }

    pub fn objects(&self) -> impl Iterator<Item = &Observed> {
        self.reading.objects.iter().map(|object| &object.observed)
    }
}

pub async fn run(cluster: &Cluster, settle: Duration) -> Result<Audit> {
    let (started, unsettled) = (Instant::now(), Cell::new(0));
    let label = |time: Duration| match (unsettled.get(), time.as_secs()) {
        (0, seconds) => format!("Reading the cluster: {seconds} s"),
        (count, seconds) => {
            format!("Waiting for findings to settle, {count} left: {seconds} of {} s", settle.as_secs())
        }
    };
    let work = async {
        let mut reading = Reading::take(cluster).await?;
        let (mut findings, mut readings) = (reading.findings(), 1);
        // Waiting mends no duplicate and nothing unreadable, so a second reading is enough for those.
        let may_pass = |finding: &Finding| ![Problem::Duplicate, Problem::Unreadable].contains(&finding.problem);
        while started.elapsed() < settle && findings.iter().any(|finding| may_pass(finding) || readings < 2) {
            unsettled.set(findings.len());
            if readings == 3 && !progress::is_shown() {
                eprintln!("Waiting up to {} s for {} findings to settle.", settle.as_secs(), findings.len());
            }
            let pause = (started.elapsed() / 4).clamp(Duration::from_millis(500), Duration::from_secs(10));
            tokio::time::sleep(pause.min(settle.saturating_sub(started.elapsed()))).await;
            reading = Reading::take(cluster).await?;
            (findings, readings) = (&findings & &reading.findings(), readings + 1);
        }
        Ok(Audit { warnings: reading.warnings(), findings, reading })
    };
    progress::during(label, work).await
}

pub async fn audit(cluster: &Cluster, settle: Duration, flags: OutputFlags) -> Result<ExitCode> {
    let audit = run(cluster, settle).await?;
    let (entries, Audit { findings, warnings, .. }) = (audit.snapshot().index.lines().count(), audit);
    let code = ExitCode::from(u8::from(!findings.is_empty()));
    if flags.print_document(&json!({"entries": entries, "findings": findings, "warnings": warnings}))? {
        return Ok(code);
    }
    let columns: [Column<Finding>; 4] = [
        ("PROBLEM", |found| format!("{:?}", found.problem).to_lowercase()),
        ("VALUE", |found| found.value.clone()),
        ("SPACE", |found| found.space.clone()),
        ("HOLDERS", |found| found.holders.join(", ")),
    ];
    let clean = format!("No duplicates, leaks or unrecorded values. Entries: {entries}.");
    Listing::new(flags, "findings", [&columns, &[]], &clean).print(&Vec::from_iter(findings))?;
    for Finding { problem, value, holders, .. } in &warnings {
        flags.remark(&match *problem {
            Problem::Unreadable => format!("Warning: {}: {value}", holders.concat()),
            _ => format!("Warning: {} reports {value}, which lies in a pool and has no entry.", holders.concat()),
        })?;
    }
    Ok(code)
}

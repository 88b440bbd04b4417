//! `berth audit`. It shares the list of places that values can be in with the rest of Berth, and no comparison.
//!
//! `reading` gathers what objects and Multus say, and `compare` holds that against the ledger.

mod compare;
mod reading;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_core::Value;
use serde::Serialize;
use serde_json::json;

use self::reading::Reading;
use crate::flags::{Format, ReaderFlags};
use crate::output;
use crate::snapshot::connect;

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
struct Finding {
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

/// Only what every reading shows is reported, so work in progress is no finding.
pub async fn audit(settle: Duration, flags: ReaderFlags) -> Result<ExitCode> {
    let (cluster, started) = (connect(flags.cluster).await?, Instant::now());
    let mut reading = Reading::take(&cluster).await?;
    let (mut findings, mut readings) = (reading.findings(), 1);
    // Waiting mends no duplicate and nothing unreadable, so a second reading is enough for those.
    let may_pass = |finding: &Finding| ![Problem::Duplicate, Problem::Unreadable].contains(&finding.problem);
    while started.elapsed() < settle && findings.iter().any(|finding| may_pass(finding) || readings < 2) {
        if readings == 3 {
            eprintln!("Waiting up to {} s for {} findings to settle.", settle.as_secs(), findings.len());
        }
        tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(500), Duration::from_secs(10))).await;
        reading = Reading::take(&cluster).await?;
        (findings, readings) = (&findings & &reading.findings(), readings + 1);
    }
    let (entries, warnings) = (reading.snapshot.index.lines().count(), reading.warnings());
    let cells = |found: &Finding| {
        [
            format!("{:?}", found.problem).to_lowercase(),
            found.value.clone(),
            found.space.clone(),
            found.holders.join(", "),
        ]
    };
    output::print(&match flags.output {
        Format::Json => output::json(&json!({"entries": entries, "findings": findings, "warnings": warnings}))?,
        Format::Table if findings.is_empty() => {
            format!("No duplicates, leaks or unrecorded values. Entries: {entries}.\n")
        }
        Format::Table => output::table(["PROBLEM", "VALUE", "SPACE", "HOLDERS"], findings.iter().map(cells)),
    })?;
    for Finding { problem, value, holders, .. } in warnings.iter().filter(|_| flags.output == Format::Table) {
        output::print(&match *problem {
            Problem::Unreadable => format!("Warning: {}: {value}\n", holders.concat()),
            _ => format!("Warning: {} reports {value}, which lies in a pool and has no entry.\n", holders.concat()),
        })?;
    }
    Ok(ExitCode::from(u8::from(!findings.is_empty())))
}

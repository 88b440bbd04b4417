//! Tests that this machine cannot run.

use std::io::Write;

use anyhow::{Result, ensure};

use crate::{Sandbox, tools};

/// Names a file that gets a line for each skipped test. `cargo xtask test` ends by printing it.
pub const SKIP_LIST: &str = "BERTH_SKIP_LIST";

/// On a user's machine the test says that it is skipped, and passes. In CI it fails.
fn skip(why: &str) -> Result<()> {
    ensure!(std::env::var_os("CI").is_none(), "{why}");
    note_skipped(why)
}

fn note_skipped(why: &str) -> Result<()> {
    let why = Vec::from_iter(why.lines()).join(" ");
    let line = format!("{}: {why}\n", std::thread::current().name().unwrap_or_default());
    // The test harness would swallow `eprintln`.
    write!(std::io::stderr(), "\nSKIPPED {line}")?;
    if let Some(list) = std::env::var_os(SKIP_LIST) {
        std::fs::File::options().create(true).append(true).open(list)?.write_all(line.as_bytes())?;
    }
    Ok(())
}

/// Runs a test that needs these programs, or skips it.
pub fn needing(programs: &[&str], test: impl FnOnce() -> Result<()>) -> Result<()> {
    match programs.iter().find_map(|program| tools::path(program).err()) {
        Some(missing) => skip(&missing.to_string()),
        None => test(),
    }
}

/// Runs a test that makes a [`Sandbox`], or skips it.
pub fn needing_namespaces(test: impl FnOnce() -> Result<()>) -> Result<()> {
    match Sandbox::check_possible() {
        Ok(()) => test(),
        Err(error) => skip(&format!("cannot make network namespaces: {error:#}")),
    }
}

/// The interpreter that the system's packages are for, which need not be the first on PATH.
pub const PYTHON: &str = "/usr/bin/python3";

/// Runs a test that needs this module in [`PYTHON`], or skips it.
pub fn needing_python(module: &str, test: impl FnOnce() -> Result<()>) -> Result<()> {
    let tried = std::process::Command::new(PYTHON).args(["-c", &format!("import {module}")]).output();
    if tried.is_ok_and(|tried| tried.status.success()) { test() } else { skip(&format!("python3-{module} is missing")) }
}

/// Runs a test that needs the released commit. A shallow clone lacks that in CI too.
pub fn needing_release(is_present: bool, test: impl FnOnce() -> Result<()>) -> Result<()> {
    if is_present { test() } else { note_skipped(&format!("this clone lacks the commit {}", crate::RELEASE)) }
}

//! Runs cargo from inside `cargo xtask`.

use anyhow::{Result, ensure};

pub fn run(arguments: &[&str]) -> Result<()> {
    ensure!(berth_testbed::cargo(arguments).status()?.success(), "`cargo {}` failed", arguments.join(" "));
    Ok(())
}

//! Runs cargo from inside `cargo xtask`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, ensure};

pub fn run(arguments: &[&str]) -> Result<()> {
    ensure!(berth_testbed::cargo(arguments).status()?.success(), "`cargo {}` failed", arguments.join(" "));
    Ok(())
}

/// Builds every program for release, and becomes that build of xtask, with the same arguments.
pub fn again_in_release() -> Result<()> {
    run(&["build", "--release", "--bins"])?;
    Err(Command::new(berth_testbed::tools::target().join("release/xtask"))
        .args(std::env::args_os().skip(1))
        .exec()
        .into())
}

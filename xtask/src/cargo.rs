//! Runs cargo from inside `cargo xtask`.

use std::process::Command;

use anyhow::{Result, ensure};

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // These describe xtask itself. Build scripts watch some of them, and would run again.
    let own = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| own(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.args(arguments).current_dir(berth_testbed::root());
    command
}

pub fn run(arguments: &[&str]) -> Result<()> {
    ensure!(command(arguments).status()?.success(), "`cargo {}` failed", arguments.join(" "));
    Ok(())
}

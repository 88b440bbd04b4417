//! Fetches the programs that the testbed runs.

use anyhow::{Context, Result, ensure};
use berth_testbed::tools::{self, Package};

use crate::cargo;

pub fn fetch(package: &Package) -> Result<()> {
    if package.is_present() {
        return Ok(());
    }
    let programs = package.programs.join(" and ");
    let pinned = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    ensure!(
        pinned,
        "downloads are pinned for Linux on x86-64 only; put {programs} in a directory, and name it in BERTH_TOOLS"
    );
    let target = tools::target().join("fetch");
    let fetcher = target.join("debug/fetch");
    if !fetcher.exists() {
        eprintln!("Building the downloader, once. This takes a minute or two.");
    }
    let quiet = if fetcher.exists() { &["--quiet"][..] } else { &[] };
    let build =
        ["build", "--locked", "--manifest-path", "xtask/fetch/Cargo.toml", "--target-dir", &target.to_string_lossy()];
    cargo::run(&[&build, quiet].concat())?;
    eprintln!("Fetching {programs} ({})", package.archive);
    let mut command = std::process::Command::new(fetcher);
    let status =
        command.args([package.archive, package.sha256]).arg(package.directory()).args(package.programs).status()?;
    status.success().then_some(()).with_context(|| format!("cannot fetch {programs}"))
}

/// On a user's machine the tests that need a missing program are skipped. In CI that is a failure.
pub fn fetch_or_skip(package: &Package) -> Result<()> {
    match fetch(package) {
        Err(error) if std::env::var_os("CI").is_none() => {
            eprintln!("WARNING: {error:#}. The tests that need it will be SKIPPED.")
        }
        other => other?,
    }
    Ok(())
}

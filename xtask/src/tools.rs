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

/// conda-forge's Prometheus comes without promtool. The system's package has it, and apt checks that one's signature.
pub fn fetch_promtool() -> Result<()> {
    if tools::find("promtool").is_some() {
        return Ok(());
    }
    eprintln!("Fetching promtool");
    std::fs::create_dir_all(tools::unpinned())?;
    let script = "apt-get download promtool 2>/dev/null || apt-get download prometheus
        dpkg-deb --fsys-tarfile prom*.deb | tar -x --strip-components=3 ./usr/bin/promtool; rm -f prom*.deb";
    std::process::Command::new("sh").args(["-c", script]).current_dir(tools::unpinned()).status()?;
    tools::find("promtool").map(drop).context("cannot fetch promtool with apt; put it on PATH")
}

/// On a user's machine the tests that need a missing program are skipped. In CI that is a failure.
pub fn or_skip(fetched: Result<()>) -> Result<()> {
    match fetched {
        Err(error) if std::env::var_os("CI").is_none() => {
            eprintln!("WARNING: {error:#}. The tests that need it will be SKIPPED.")
        }
        other => other?,
    }
    Ok(())
}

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
    // A new machine may have no package lists. Lists in a directory of our own need no root.
    let script = r#"download() { apt-get -qq "$@" download promtool 2>/dev/null || apt-get -qq "$@" download prometheus; }
        if ! download 2>/dev/null; then
            mkdir -p apt/partial
            set -- -o "Dir::State::Lists=$PWD/apt" -o "Dir::Cache=$PWD/apt" -o "APT::Sandbox::User=$(id -un)"
            apt-get -qq "$@" update && download "$@"
        fi
        dpkg-deb --fsys-tarfile prom*.deb | tar -x --strip-components=3 ./usr/bin/promtool; rm -rf prom*.deb apt"#;
    std::process::Command::new("sh").args(["-c", script]).current_dir(tools::unpinned()).status()?;
    tools::find("promtool").map(drop).context("cannot fetch promtool with apt; put it on PATH")
}

pub fn fetch_moto() -> Result<()> {
    if tools::find("moto_server").is_some() {
        return Ok(());
    }
    eprintln!("Fetching moto");
    let script =
        r#"python3 -m venv --clear "$0" && "$0/bin/pip" install --quiet --no-compile --disable-pip-version-check "$@""#;
    std::process::Command::new("sh").args(["-c", script]).arg(tools::moto()).args(tools::MOTO).status()?;
    tools::find("moto_server").map(drop).context("cannot install moto; it needs python3 with venv")
}

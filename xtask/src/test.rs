//! `cargo xtask test`: fetches, builds, runs every test, and says what was skipped.

use anyhow::{Result, anyhow, ensure};
use berth_testbed::fixtures::items;
use berth_testbed::tools::{CONTROL_PLANE, FOR_TESTS};
use berth_testbed::{SKIP_LIST, Scratch};
use serde_json::Value;

use crate::{cargo, tools};

/// On a user's machine the tests that need a missing program are skipped. In CI that is a failure.
fn or_skip(fetched: Result<()>) -> Result<()> {
    match fetched {
        Err(error) if std::env::var_os("CI").is_none() => {
            eprintln!("WARNING: {error:#}. The tests that need it will be skipped.");
            Ok(())
        }
        other => other,
    }
}

fn fetch_programs() -> Result<()> {
    CONTROL_PLANE.iter().chain(&FOR_TESTS).try_for_each(|package| or_skip(tools::fetch(package)))?;
    or_skip(tools::fetch_promtool())
}

/// An end-to-end test mostly waits, so several share a core. Each needs a control plane, of about 600 MB.
fn threads() -> usize {
    std::thread::available_parallelism().map_or(3, |cores| 2 * cores.get() + 1).min(8)
}

const WITH_SERVERS: [&str; 2] = ["--test=e2e", "--test=packaging"];
const TIMED: &str = "--test=timed";
const LOWEST_PRIORITY: &str = "--config=target.'cfg(unix)'.runner='nice -n 19'";

/// Cargo's flags for every other test of the workspace.
fn without_servers() -> Result<Vec<String>> {
    let metadata: Value = serde_json::from_slice(
        &berth_testbed::cargo(&["metadata", "--no-deps", "--format-version=1"]).output()?.stdout,
    )?;
    let targets = items(&metadata["packages"])?.iter().filter_map(|package| package["targets"].as_array()).flatten();
    let tests = targets.filter(|target| target["kind"][0] == "test").filter_map(|target| target["name"].as_str());
    let others =
        tests.map(|name| format!("--test={name}")).filter(|flag| flag != TIMED && !WITH_SERVERS.contains(&&**flag));
    Ok(others.chain(["--lib", "--bins", LOWEST_PRIORITY].map(String::from)).collect())
}

fn summary(skip_list: &str) -> String {
    let mut lines: Vec<_> = skip_list.lines().map(|line| format!("\n  {line}")).collect();
    lines.sort();
    match lines.len() {
        0 => "No test was skipped.".to_owned(),
        count => format!("SKIPPED, though counted as passed above ({count}):{}", lines.concat()),
    }
}

pub fn run(filter: Option<String>) -> Result<()> {
    std::thread::scope(|scope| {
        let fetching = [scope.spawn(fetch_programs), scope.spawn(|| or_skip(tools::fetch_moto()))];
        cargo::run(&["build", "--workspace", "--bins", "--tests"])?;
        fetching.into_iter().try_for_each(|one| one.join().map_err(|_| anyhow!("fetching failed"))?)
    })?;
    let scratch = Scratch::new()?;
    let (skip_list, threads) = (scratch.path().join("skipped"), format!("--test-threads={}", threads()));
    std::fs::write(&skip_list, "")?;
    let test = |targets: &[&str]| {
        let mut test = berth_testbed::cargo(&["test", "--workspace", "--no-fail-fast"]);
        test.args(targets).args(["--", &threads]).args(&filter).env(SKIP_LIST, &skip_list);
        test
    };
    let (with_servers, others) = (test(&WITH_SERVERS).status()?, without_servers()?);
    // The timed tests mostly wait. The tests that only compute take the time that those leave, and no more.
    let (log, mut others) = (scratch.path().join("others"), test(&Vec::from_iter(others.iter().map(String::as_str))));
    let file = std::fs::File::create(&log)?;

    let mut computing = others.stdout(file.try_clone()?).stderr(file).spawn()?;
    let (timed, computed) = (test(&[TIMED]).status(), computing.wait()?);
    print!("{}", std::fs::read_to_string(log)?);
    println!("{}", summary(&std::fs::read_to_string(&skip_list)?));
    ensure!(with_servers.success() && timed?.success() && computed.success(), "some tests failed");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_lists_each_skipped_test_with_its_reason() {
        assert_eq!(summary(""), "No test was skipped.");
        let listed = "SKIPPED, though counted as passed above (2):\n  a: ip is missing\n  b: no namespaces";
        assert_eq!(summary("b: no namespaces\na: ip is missing\n"), listed);
    }
}

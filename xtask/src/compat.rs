//! Checks that programs written against the last release still build and run.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use berth_testbed::RELEASE;
use serde_json::Value;

const PATHS: &str = include_str!("../released-paths.txt");
const RUN_SEEDS: &str = "fn main() { released::search(0..100, None).unwrap(); }";
/// What the released simulation needs beside Berth's crates.
const LIBRARIES: [&str; 4] = ["fastrand", "futures", "parking_lot", "tokio"];

/// Builds what the tests build. Returns the compiler's flags that make those libraries available to another crate.
fn extern_flags() -> Result<Vec<String>> {
    let mut build = berth_testbed::cargo(&["build", "--workspace", "--bins", "--tests", "--message-format=json"]);
    let built = build.stderr(Stdio::inherit()).output()?;
    ensure!(built.status.success(), "the workspace does not build");
    let mut libraries = BTreeMap::new();
    for message in serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>() {
        let message = message?;
        let name = message["target"]["name"].as_str().unwrap_or_default();
        let rlib = message["filenames"][0].as_str().filter(|file| file.ends_with(".rlib"));
        if name.starts_with("berth") || LIBRARIES.contains(&name) {
            libraries.extend(rlib.map(|file| (name.to_owned(), format!("--extern={name}={file}"))));
        }
    }
    let search = format!("-Ldependency={}", berth_testbed::tools::target().join("debug/deps").display());
    Ok(libraries.into_values().chain([search, "--edition=2024".to_owned()]).collect())
}

fn succeed(command: &mut Command, otherwise: &str) -> Result<()> {
    command.status()?.success().then_some(()).context(otherwise.to_owned())
}

/// A link in documentation can name a field, a variant or a generic method, which no `use` can.
fn check_paths(directory: &Path, flags: &[String]) -> Result<()> {
    let mut source = "#![deny(rustdoc::broken_intra_doc_links)]\n".to_owned();
    for (item, members) in PATHS.lines().skip(1).map(|line| line.split_once(' ').unwrap_or((line, ""))) {
        let disambiguated = if item.ends_with("()") || members.is_empty() { "" } else { "type@" };
        writeln!(source, "//! [{disambiguated}{item}]")?;
        for member in members.split_whitespace() {
            let is_field = member.starts_with(char::is_lowercase) && !member.ends_with("()");
            writeln!(source, "//! [{}{item}::{member}]", if is_field { "field@" } else { "" })?;
        }
    }
    let file = directory.join("paths.rs");
    std::fs::write(&file, source)?;
    succeed(Command::new("rustdoc").arg(file).args(flags).arg("-o").arg(directory), "a released path is gone")
}

fn check_simulation(directory: &Path, flags: &[String]) -> Result<()> {
    let mut git = Command::new("git");
    let archive = git.args(["archive", RELEASE, "simulation/src"]).current_dir(berth_testbed::root()).output()?;
    if !archive.status.success() {
        println!("SKIPPED the released simulation: this clone lacks the commit {RELEASE}.");
        return Ok(());
    }
    tar::Archive::new(&archive.stdout[..]).unpack(directory)?;
    let rustc = |arguments: &[&str]| {
        let mut rustc = Command::new("rustc");
        succeed(rustc.args(arguments).args(flags).current_dir(directory), "the released simulation no longer builds")
    };
    rustc(&["simulation/src/lib.rs", "--crate-type=lib", "--crate-name=released"])?;
    std::fs::write(directory.join("seeds.rs"), RUN_SEEDS)?;
    rustc(&["seeds.rs", "--extern=released=libreleased.rlib"])?;
    succeed(&mut Command::new(directory.join("seeds")), "the released simulation no longer passes")?;
    println!("The released simulation builds, and passes 100 seeds.");
    Ok(())
}

pub fn run() -> Result<()> {
    let (flags, directory) = (extern_flags()?, berth_testbed::tools::target().join("compat"));
    std::fs::create_dir_all(&directory)?;
    check_paths(&directory, &flags)?;
    println!("Every released path resolves.");
    check_simulation(&directory, &flags)
}

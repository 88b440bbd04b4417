//! Follows a page of the manual as a reader would.

use std::path::Path;

use crate::harness::*;

/// The fenced blocks of a page in `docs`, each with its language.
fn blocks(page: &str) -> Result<Vec<(String, String)>> {
    let text = std::fs::read_to_string(root().join("docs").join(page))?;
    let block = |block: &str| {
        let (language, body) = block.split_once('\n')?;
        let indent = body.rsplit('\n').next()?;
        let lines = body.lines().map(|line| line.strip_prefix(indent).unwrap_or(line).to_owned() + "\n");
        Some((language.to_owned(), lines.collect()))
    };
    Ok(text.split("```").skip(1).step_by(2).filter_map(block).collect())
}

/// The words of some output, with a sign in place of each MAC, address, UID and time of day, which differ by the run.
fn comparable(output: &str) -> String {
    let varies = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_hexdigit())
            && word.matches([':', '.', '-']).count() > 2
            && word.chars().all(|c| c.is_ascii_hexdigit() || ":.-/TZ".contains(c))
    };
    let words = output.split(|c: char| c.is_whitespace() || matches!(c, '"' | ',')).filter(|word| !word.is_empty());
    Vec::from_iter(words.map(|word| if varies(word) { "#" } else { word })).join(" ")
}

impl Testbed {
    /// Runs a script that has `berth` and `kubectl`, and returns both of its streams as one.
    pub async fn shell(&self, script: &str) -> Result<String> {
        let programs = [self.binary.clone(), tools::path("kubectl")?];
        let places = programs.iter().filter_map(|program| program.parent()).chain(["/usr/bin", "/bin"].map(Path::new));
        let mut command = self.command(Path::new("/bin/sh"), &["-ec", &format!("exec 2>&1\n{script}")]);
        command.env("PATH", std::env::join_paths(places)?);
        output(command, "").await
    }

    /// Applies each `yaml` block, runs each `sh` block, and runs each command of a `console` block until it prints what
    /// the page shows. A line `...` stands for any others.
    pub async fn follow(&self, page: &str) -> Result<()> {
        let blocks = blocks(page)?;
        ensure!(!blocks.is_empty(), "{page} has nothing to do");
        for (language, body) in blocks {
            match language.as_str() {
                "yaml" => drop(self.kubectl(&["apply", "-f", "-"], &body).await?),
                "sh" => drop(self.shell(&body).await?),
                "console" => {
                    for step in format!("\n{body}").split("\n$ ").skip(1) {
                        self.await_output(step.split_once('\n').unwrap_or((step, ""))).await?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn await_output(&self, (command, shown): (&str, &str)) -> Result<()> {
        let parts = Vec::from_iter(format!("\n{shown}\n").split("\n...\n").map(comparable));
        let prints = async || {
            let printed = self.shell(&format!("{command} || true")).await?;
            let words = comparable(&printed);
            let is_same =
                if let [whole] = &parts[..] { words == *whole } else { parts.iter().all(|part| words.contains(part)) };
            ensure!(is_same, "it prints:\n{printed}");
            Ok(())
        };
        eventually_within(30, &format!("{command} prints what the page shows"), prints).await
    }
}

//! The ledger as a user of kubectl sees it: lines of words.

use anyhow::{Result, ensure};

use crate::Testbed;
use crate::harness::sorted;
use crate::wait::eventually;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    /// An address, or a seat's domain.
    pub value: String,
    pub state: String,
    /// Such as `VirtualMachine/default/web`.
    pub holder: String,
    pub space: String,
    pub text: String,
}

/// Checks that the lines have exactly these values, all in this state.
pub(crate) fn check_lines(lines: &[Line], state: &str, values: &[impl AsRef<str>]) -> Result<()> {
    let expected = sorted(values.iter().map(|value| (value.as_ref(), state)));
    let same = lines.iter().map(|line| (&*line.value, &*line.state)).eq(expected.iter().copied());
    let texts = || lines.iter().take(20).map(|line| format!("\n  {}", line.text)).collect::<String>();
    let first = &expected[..expected.len().min(20)];
    ensure!(same, "expected {first:?}, but the ledger has {} entries:{}", lines.len(), texts());
    Ok(())
}

impl Testbed {
    /// Every entry, in order of value.
    pub async fn lines(&self) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        for block in self.api.list("blocks", "").await? {
            let domain =
                block["spec"]["space"].as_str().and_then(|space| space.strip_prefix("seat/")?.split('/').nth(1));
            for text in block["spec"]["entries"].as_array().into_iter().flatten().filter_map(|line| line.as_str()) {
                let word = |at| text.split(' ').nth(at).unwrap_or_default().to_owned();
                lines.push(Line {
                    value: domain.map_or_else(|| word(0), String::from),
                    state: word(1),
                    holder: word(2),
                    space: block["spec"]["space"].as_str().unwrap_or_default().to_owned(),
                    text: text.into(),
                });
            }
        }
        lines.sort();
        Ok(lines)
    }

    /// Checks that the ledger has exactly these values, all in this state.
    pub async fn check_ledger(&self, state: &str, values: &[impl AsRef<str>]) -> Result<()> {
        check_lines(&self.lines().await?, state, values)
    }

    /// Waits until the ledger has exactly these values, all bound.
    pub async fn await_bound(&self, values: &[impl AsRef<str>]) -> Result<()> {
        // An object that was given no value would otherwise pass.
        ensure!(!values.is_empty(), "there is no value to wait for");
        eventually("the ledger settles", async || self.check_ledger("bound", values).await).await
    }

    /// Waits until the ledger has exactly these addresses, all bound, each as `SPACE ADDRESS NAME SLOT`.
    pub async fn await_addresses(&self, expected: &[&str]) -> Result<()> {
        let reached = async || {
            let lines = self.lines().await?;
            let show = |line: &Line| {
                let (name, slot) = (line.holder.rsplit('/').next()?, line.text.split(' ').nth(4)?);
                let pending = if line.state == "bound" { "" } else { " pending" };
                Some(format!("{} {} {name} {slot}{pending}", line.space.strip_prefix("ipv4/")?, line.value))
            };
            let now = sorted(lines.iter().filter_map(show));
            ensure!(now == sorted(expected.iter().copied()), "they are {now:#?}");
            Ok(())
        };
        eventually(&format!("the addresses are {expected:?}"), reached).await
    }

    /// Waits until the ledger has no Block at all.
    pub async fn await_empty(&self) -> Result<()> {
        eventually("the ledger has no entry", async || self.check_ledger("bound", &[""; 0]).await).await?;
        let gone = async || {
            ensure!(self.api.list("blocks", "").await?.is_empty(), "some are left");
            Ok(())
        };
        eventually("empty Blocks are deleted", gone).await
    }
}

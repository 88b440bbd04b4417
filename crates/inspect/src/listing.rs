//! Prints rows as `-o` and `--no-headers` say, once or as they change.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::flags::{Format, OutputFlags};
use crate::output;
use crate::sheet::cells::guard;

/// A heading, and the cell of each row.
pub type Column<R> = (&'static str, fn(&R) -> String);

pub struct Listing<R> {
    flags: OutputFlags,
    /// The field that has the rows in JSON and YAML.
    key: &'static str,
    columns: Vec<Column<R>>,
    /// What a table without rows says.
    if_none: String,
    /// Those of the rows so far, which a watch keeps to.
    widths: Vec<usize>,
    shown: Option<BTreeSet<R>>,
}

impl OutputFlags {
    pub fn is_table(self) -> bool {
        matches!(self.output, Format::Table | Format::Wide)
    }

    /// Prints a document in JSON or YAML. False if it is to have another form.
    pub fn print_document(self, document: &impl Serialize) -> Result<bool> {
        match self.output {
            Format::Json => output::print(&output::json(document)?)?,
            Format::Yaml => output::print(&format!("---\n{}", output::yaml(document)?))?,
            Format::Table | Format::Wide | Format::Csv => return Ok(false),
        }
        Ok(true)
    }

    /// A sentence beside a table. Where a program reads the output, it goes to standard error.
    pub fn remark(self, text: &str) -> Result<()> {
        match self.output {
            Format::Json | Format::Yaml => {}
            _ if self.is_table() && !self.no_headers => output::print(&format!("{text}\n"))?,
            _ => output::note(text),
        }
        Ok(())
    }
}

impl<R: Clone + Ord + Serialize> Listing<R> {
    /// Only `-o wide` and `-o csv` show the `wide` columns.
    pub fn new(flags: OutputFlags, key: &'static str, [usual, wide]: [&[Column<R>]; 2], if_none: &str) -> Self {
        let columns = [usual, if flags.output == Format::Table { &[] } else { wide }].concat();
        Self { flags, key, columns, if_none: if_none.to_owned(), widths: Vec::new(), shown: None }
    }

    pub fn print(&mut self, rows: &[R]) -> Result<()> {
        if self.flags.print_document(&json!({self.key: rows}))? {
            return Ok(());
        }
        let has_header = !self.flags.no_headers && self.widths.is_empty();
        let header = has_header.then(|| Vec::from_iter(self.columns.iter().map(|(name, _)| (*name).to_owned())));
        let cells = rows.iter().map(|row| self.columns.iter().map(|(_, cell)| cell(row)).collect());
        let lines = Vec::from_iter(header.into_iter().chain(cells));
        match self.flags.output {
            Format::Csv => {
                self.widths = vec![0];
                let mut writer = csv::Writer::from_writer(Vec::new());
                lines.iter().try_for_each(|line| writer.write_record(line.iter().map(|cell| guard(cell))))?;
                output::print_exactly(&String::from_utf8(writer.into_inner()?)?)
            }
            _ if rows.is_empty() && self.if_none.is_empty() => Ok(()),
            _ if rows.is_empty() => self.flags.remark(&self.if_none),
            _ => output::print(&output::aligned(lines, &mut self.widths)),
        }
    }

    /// The first time it prints all rows, and then those that are new. `gone` says what to show of one that is no more.
    pub fn print_changes(&mut self, rows: Vec<R>, gone: impl Fn(&R) -> Option<R>) -> Result<()> {
        let now = BTreeSet::from_iter(rows.iter().cloned());
        match self.shown.take() {
            None => self.print(&rows)?,
            Some(before) => {
                let new = Vec::from_iter(rows.into_iter().filter(|row| !before.contains(row)));
                let gone = Vec::from_iter(before.difference(&now).filter_map(gone));
                if !(gone.is_empty() && new.is_empty()) {
                    self.print(&[gone, new].concat())?;
                }
            }
        }
        self.shown = Some(now);
        Ok(())
    }
}

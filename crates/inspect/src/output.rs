//! What the commands print.

use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use berth_cluster::ApiError;
use berth_core::escape;

static IS_READ: AtomicBool = AtomicBool::new(true);

/// Prints lines in which nothing can steer a terminal.
pub fn print(text: &str) -> Result<()> {
    print_own(&text.split('\n').map(escape).collect::<Vec<_>>().join("\n"))
}

/// Prints a file's contents as they are, unless a terminal is to show them.
pub fn print_exactly(text: &str) -> Result<()> {
    if std::io::stdout().is_terminal() { print(text) } else { print_own(text) }
}

/// Why a write was refused, without the words that the API server puts before a webhook's.
pub(crate) fn reason(error: &ApiError) -> String {
    let ApiError::Refused { message, .. } = error else { return error.to_string() };
    message.split_once("berth.dev\" denied the request: ").map_or(&**message, |(_, why)| why).to_owned()
}

/// Prints text that is all Berth's. A reader that has seen enough, such as `head`, is no error.
pub fn print_own(text: &str) -> Result<()> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => IS_READ.store(false, Ordering::Relaxed),
        other => other?,
    }
    Ok(())
}

/// False once the reader has seen enough.
pub(crate) fn is_read() -> bool {
    IS_READ.load(Ordering::Relaxed)
}

pub fn yaml(object: &impl serde::Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(object)?)
}

pub fn json(object: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(object)? + "\n")
}

/// One line for people, on standard error.
pub fn note(text: &str) {
    eprintln!("{}", escape(text));
}

pub(crate) fn yes_or_no(holds: bool) -> String {
    if holds { "yes" } else { "no" }.to_owned()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    aligned([header.map(String::from)].into_iter().chain(rows).map(Vec::from).collect(), &mut Vec::new())
}

/// Columns that are at least `widths` wide. Cells may be anyone's text, so whatever a terminal would act on is escaped.
pub(crate) fn aligned(mut rows: Vec<Vec<String>>, widths: &mut Vec<usize>) -> String {
    for row in &mut rows {
        widths.resize(row.len(), 0);
        for (cell, width) in row.iter_mut().zip(&mut *widths) {
            let tame = cell.escape_debug().to_string().replace("\\\"", "\"").replace("\\'", "'");
            *cell = if cell.is_empty() { "-".to_owned() } else { tame };
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&*widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

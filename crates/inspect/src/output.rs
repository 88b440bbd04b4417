//! What the commands print.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::Result;
use berth_cluster::ApiError;
use berth_core::escape;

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
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn yaml(object: &impl serde::Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(object)?)
}

pub fn json(object: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(object)? + "\n")
}

/// Aligned columns. Cells may be anyone's text, so whatever a terminal would act on is escaped.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let tame = |cell: String| {
        if cell.is_empty() { "-".to_owned() } else { cell.escape_debug().to_string().replace("\\\"", "\"") }
    };
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows).map(|row| row.map(tame)).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

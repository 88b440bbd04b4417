//! What the commands print.

use std::io::{ErrorKind, Write};

use anyhow::Result;

/// A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn yaml(object: &impl serde::Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(object)?)
}

//! The files that the commands read.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

/// `-` is standard input.
pub fn read(file: &Path, limit: u64) -> Result<Vec<u8>> {
    let (mut bytes, source): (_, Box<dyn Read>) =
        (Vec::new(), if file == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(file)?) });
    source.take(limit + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= limit, "it is larger than the {} MiB allowed; split it", limit >> 20);
    Ok(bytes)
}

/// UTF-8, or what a byte order mark says.
pub fn text(bytes: &[u8]) -> Result<String> {
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_garbled && !text.contains('\0'), "it is not UTF-8 text");
    Ok(text.into_owned())
}

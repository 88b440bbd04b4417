//! Where the log goes.

use std::io::Write;

use berth_core::escape;

/// Standard error, for the log. Each write is one record, which stays one line whatever a user has put into it.
pub struct Log;

impl Write for Log {
    fn write(&mut self, record: &[u8]) -> std::io::Result<usize> {
        let line = format!("{}\n", escape(String::from_utf8_lossy(record).trim_end_matches('\n')));
        std::io::stderr().write_all(line.as_bytes()).map(|()| record.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

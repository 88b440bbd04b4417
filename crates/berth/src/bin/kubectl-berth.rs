//! Makes `kubectl berth` run the `berth` that is installed beside this file.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let berth = std::env::current_exe().unwrap_or_default().with_file_name("berth");
    let error = Command::new(&berth).arg0("kubectl berth").args(std::env::args_os().skip(1)).exec();
    eprintln!("kubectl berth: cannot run {}: {error}", berth.display());
    ExitCode::from(2)
}

//! Makes `kubectl berth` run the `berth` that is installed beside this file.

use std::process::{Command, ExitCode};

#[cfg(unix)]
fn run(berth: &mut Command) -> std::io::Result<ExitCode> {
    use std::os::unix::process::CommandExt;
    Err(berth.arg0("kubectl berth").exec())
}

#[cfg(not(unix))]
fn run(berth: &mut Command) -> std::io::Result<ExitCode> {
    Ok(berth.status()?.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(2).into())
}

fn main() -> ExitCode {
    let name = format!("berth{}", std::env::consts::EXE_SUFFIX);
    let berth = std::env::current_exe().unwrap_or_default().with_file_name(name);
    run(Command::new(&berth).args(std::env::args_os().skip(1))).unwrap_or_else(|error| {
        eprintln!("kubectl berth: cannot run {}: {error}", berth.display());
        ExitCode::from(2)
    })
}

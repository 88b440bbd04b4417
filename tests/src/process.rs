//! Child processes that cannot outlive their parent.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

use crate::wait::eventually_within;

/// Killed when dropped.
pub struct Process {
    child: Mutex<Child>,
    pub log: PathBuf,
}

pub(crate) fn tail(log: &Path) -> String {
    let text = std::fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(25)..].join("\n")
}

impl Process {
    /// It has a process group of its own, so Ctrl-C reaches only the parent, which then stops it in order.
    pub fn start(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        // SAFETY: the closure makes one system call, which is safe between fork and exec.
        #[expect(unsafe_code, reason = "only the child can ask to die with a parent that is killed outright")]
        unsafe {
            command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?));
        }
        let child = command.spawn().with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Self { child: Mutex::new(child), log })
    }

    /// A child dies with the thread that started it. This one gets a thread of its own, so it can outlast a test.
    pub(crate) fn start_lasting(mut command: Command, log: PathBuf) -> Result<Self> {
        let (sender, started) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let _ = sender.send(Self::start(&mut command, log));
            loop {
                std::thread::park();
            }
        });
        started.recv()?
    }

    /// All that it has written so far.
    pub fn logged(&self) -> Result<String> {
        Ok(std::fs::read_to_string(&self.log)?)
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn exited(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// Does nothing once the process has been reaped, when its id may be another's.
    pub fn signal(&self, signal: Signal) {
        if self.exited().is_none() {
            let _ = nix::sys::signal::kill(Pid::from_raw(self.id() as i32), signal);
        }
    }

    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub async fn terminate(&self) -> Result<()> {
        self.signal(Signal::SIGTERM);
        let status =
            eventually_within(40, "the process exits", async || self.exited().context("it is running")).await?;
        ensure!(status.success(), "{status}:\n{}", tail(&self.log));
        Ok(())
    }

    pub fn check_running(&self) -> Result<()> {
        self.exited()
            .map_or(Ok(()), |status| anyhow::bail!("{} ended with {status}:\n{}", self.log.display(), tail(&self.log)))
    }

    /// The CPU time that it has used, to a hundredth of a second.
    pub fn cpu(&self) -> Result<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let ticks =
            stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        Ok(Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    /// A figure in KiB from the kernel's account of the process, such as `VmRSS` or `VmHWM`.
    pub fn memory(&self, field: &str) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
        Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs a command to its end. Returns its standard output, or an error with all that it said.
pub async fn output(command: Command, input: &str) -> Result<String> {
    let shown = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
    let mut command = tokio::process::Command::from(command);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot start {shown}"))?;
    let mut stdin = child.stdin.take().context("no standard input")?;
    let (_, output) = tokio::join!(async move { stdin.write_all(input.as_bytes()).await }, child.wait_with_output());
    let output = output?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{shown} ended with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout.into_owned())
}

/// Cargo in the checkout, as if it were not being run by a program that cargo runs.
pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // These describe the calling package. Build scripts watch some of them, and would run again.
    let is_from_cargo = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_from_cargo(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.args(arguments).current_dir(crate::root());
    command
}

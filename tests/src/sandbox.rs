//! A user, mount and network namespace of a test's own, in which it is root and can reach nothing outside.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::skip;
use crate::{Process, eventually, output, tools};

/// Everything in it goes when it is dropped.
pub struct Sandbox(Process);

impl Sandbox {
    /// `None`, after saying that the test is skipped, where namespaces cannot be had.
    pub async fn start(logs: &Path) -> Result<Option<Self>> {
        let unshare = |script: &str| {
            let mut command = Command::new(tools::path("unshare")?);
            command.args([
                "--user",
                "--map-root-user",
                "--net",
                "--mount",
                "sh",
                "-c",
                &format!("mount -t tmpfs none /run && {script}"),
            ]);
            anyhow::Ok(command)
        };
        let possible =
            async { output(unshare(&format!("{} netns add probe", tools::path("ip")?.display()))?, "").await };
        if let Err(error) = possible.await.and(tools::path("nsenter")) {
            return skip(&format!("cannot make network namespaces: {error:#}")).map(|()| None);
        }
        let log = logs.join(format!("sandbox-{}.log", fastrand::u32(..)));
        let keeper = Process::start(&mut unshare("echo ready && exec sleep 3600")?, log)?;
        let ready = async || {
            ensure!(std::fs::read_to_string(&keeper.log)?.contains("ready"));
            Ok(())
        };
        eventually("the sandbox is there", ready).await?;
        Ok(Some(Self(keeper)))
    }

    /// The same command, inside.
    pub fn enter(&self, inner: &Command) -> Result<Command> {
        let mut command = Command::new(tools::path("nsenter")?);
        command.args(["--user", "--net", "--mount", "--preserve-credentials", "--target", &self.0.id().to_string()]);
        command
            .arg(inner.get_program())
            .args(inner.get_args())
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Ok(command)
    }

    /// Runs a shell script inside, stopping at its first error.
    pub async fn run(&self, script: &str) -> Result<String> {
        output(self.enter(Command::new("sh").args(["-ec", script]))?, "").await
    }
}

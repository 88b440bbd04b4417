//! A user, mount and network namespace of a test's own, in which it is root and can reach nothing outside.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{Process, eventually, output, tools};

/// Everything in it goes when it is dropped.
pub struct Sandbox(Process);

fn unshare(script: &str) -> Result<Command> {
    let mut command = Command::new(tools::path("unshare")?);
    command.args(["--user", "--map-root-user", "--net", "--mount", "sh", "-c"]);
    command.arg(format!("mount -t tmpfs none /run && {script}"));
    Ok(command)
}

impl Sandbox {
    /// Fails with the reason where this machine or this user cannot have one.
    pub(crate) fn check_possible() -> Result<()> {
        tools::path("nsenter")?;
        let probe = unshare(&format!("{} netns add probe", tools::path("ip")?.display()))?.output()?;
        ensure!(probe.status.success(), "{}", String::from_utf8_lossy(&probe.stderr));
        Ok(())
    }

    pub async fn start(logs: &Path) -> Result<Self> {
        Self::check_possible()?;
        let log = logs.join(format!("sandbox-{}.log", fastrand::u32(..)));
        let keeper = Process::start(&mut unshare("echo ready && exec sleep 3600")?, log)?;
        let ready = async || {
            ensure!(keeper.logged()?.contains("ready"));
            Ok(())
        };
        eventually("the sandbox is there", ready).await?;
        Ok(Self(keeper))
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

    /// Makes each loopback address reachable on the other side. It is served inside if its flag is set, and else
    /// outside. The relays last until they are dropped.
    pub async fn relay(&self, directory: &Path, addresses: &[(&str, bool)]) -> Result<Vec<Process>> {
        self.run("ip link set lo up").await?;
        let mut relays = Vec::new();
        for &(address, is_inside) in addresses {
            let socket = directory.join(format!("{}.sock", fastrand::u32(..)));
            for (ends, inside) in
                [([&socket, Path::new(address)], is_inside), ([Path::new(address), &socket], !is_inside)]
            {
                let mut relay = Command::new(tools::built("relay")?);
                relay.args(ends);
                let mut relay = if inside { self.enter(&relay)? } else { relay };
                relays.push(Process::start(&mut relay, directory.join("relay.log"))?);
            }
            if !is_inside {
                let reachable = format!("bash -c 'exec 3<>/dev/tcp/{}'", address.replace(':', "/"));
                eventually("the sandbox's relay listens", async || self.run(&reachable).await).await?;
            }
        }
        Ok(relays)
    }

    /// Connects from one named network namespace to an address in another. If that fails, the error says "no connection".
    pub async fn reach(&self, from: &str, to: &str, address: &str) -> Result<()> {
        output(self.enter(Command::new(tools::built("reach")?).args([from, to, address]))?, "").await.map(drop)
    }

    /// Runs a shell script inside, stopping at its first error.
    pub async fn run(&self, script: &str) -> Result<String> {
        output(self.enter(Command::new("sh").args(["-ec", script]))?, "").await
    }
}

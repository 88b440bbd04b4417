//! A temporary directory that goes even if its owner is never dropped, as in a static or after `kill -9`.

use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

pub struct Scratch {
    path: PathBuf,
    /// Removes the directory when its standard input closes, which the end of this process also does.
    remover: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let name = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(10));
        let path = std::env::temp_dir().join(format!("berth-{name}"));
        std::fs::DirBuilder::new().mode(0o700).create(&path).with_context(|| path.display().to_string())?;
        let mut remover = Command::new("/bin/sh");
        // A server that is being killed may still write a file, and a test may leave a directory read-only.
        remover.args(["-c", r#"read -r _; rm -rf "$0" || { sleep 1; chmod -R u+w "$0"; rm -rf "$0"; }"#]).arg(&path);
        remover.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self { path, remover: remover.spawn()? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        let _ = self.remover.wait();
    }
}

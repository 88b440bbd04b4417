//! `fetch ARCHIVE SHA256 DIRECTORY PROGRAM...` puts some programs of one conda-forge package into a directory.

use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use rattler_conda_types::{Channel, ChannelConfig};
use sha2::{Digest, Sha256};

fn download(archive: &str) -> Result<Vec<u8>> {
    let config = ChannelConfig::default_with_root_dir(std::env::current_dir()?);
    let url = Channel::from_str("conda-forge", &config)?.base_url.url().join(&format!("linux-64/{archive}"))?;
    let options = ["--fail", "--location", "--no-progress-meter", "--connect-timeout", "20", "--speed-time", "60"];
    let curl = Command::new("curl").args(options).arg(url.as_str()).stderr(Stdio::inherit()).output();
    let curl = curl.context("cannot run curl; install it")?;
    ensure!(curl.status.success(), "cannot download {archive}");
    Ok(curl.stdout)
}

fn unpack(tar: impl Read, directory: &Path, programs: &[String]) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if let Some(program) = programs
            .iter()
            .find(|program| ["bin", "lib/cni"].iter().any(|folder| path == Path::new(folder).join(program)))
        {
            // A program appears whole or not at all, even if this is interrupted.
            let partial = directory.join(format!(".{program}.{}", std::process::id()));
            std::io::copy(&mut entry, &mut File::create(&partial)?)?;
            fs::set_permissions(&partial, fs::Permissions::from_mode(0o755))?;
            fs::rename(partial, directory.join(program))?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [archive, expected, directory, programs @ ..] = &arguments[..] else {
        bail!("usage: fetch ARCHIVE SHA256 DIRECTORY PROGRAM...");
    };
    let bytes = (0..2).find_map(|_| download(archive).ok()).map_or_else(|| download(archive), Ok)?;
    let actual: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
    ensure!(actual == *expected, "{archive} has the checksum {actual}, not the pinned {expected}");
    let directory = Path::new(directory);
    fs::create_dir_all(directory)?;
    match archive.strip_suffix(".conda") {
        Some(stem) => {
            let mut zip = zip::ZipArchive::new(Cursor::new(bytes))?;
            unpack(zstd::Decoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?, directory, programs)?;
        }
        None => unpack(bzip2::read::MultiBzDecoder::new(&bytes[..]), directory, programs)?,
    }
    match programs.iter().find(|program| !directory.join(program).exists()) {
        Some(missing) => bail!("{archive} has no {missing}"),
        None => Ok(()),
    }
}

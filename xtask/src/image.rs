//! The container image: one static binary in one layer, written as an archive that is both OCI's and Docker's.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use berth_testbed::tools;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cargo;

const MAX_BYTES: usize = 30_000_000;

#[derive(clap::Args)]
pub struct Flags {
    /// The image's name
    #[arg(long, default_value = concat!("berth:", env!("CARGO_PKG_VERSION")))]
    tag: String,
    /// Where to write the archive. Default: berth-image.tar in the build directory
    #[arg(long)]
    output: Option<PathBuf>,
    /// Do not optimize, and allow any size
    #[arg(long)]
    debug: bool,
}

/// Every file is root's and dated 1970, so one binary always gives one image.
fn add(archive: &mut tar::Builder<impl Write>, path: &str, mode: u32, bytes: &[u8]) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(bytes.len() as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    Ok(archive.append_data(&mut header, path, bytes)?)
}

/// Returns the blob's descriptor and its path.
fn add_blob(archive: &mut tar::Builder<File>, kind: &str, bytes: &[u8]) -> Result<(Value, String)> {
    let digest = format!("{:x}", Sha256::digest(bytes));
    let path = format!("blobs/sha256/{digest}");
    add(archive, &path, 0o644, bytes)?;
    let media = format!("application/vnd.oci.image.{kind}");
    Ok((json!({"mediaType": media, "digest": format!("sha256:{digest}"), "size": bytes.len()}), path))
}

fn static_binary(debug: bool) -> Result<Vec<u8>> {
    let (profile, folder) = if debug { ("dev", "debug") } else { ("release", "release") };
    let [output, shared] = tools::packaging_flags();
    let build = ["rustc", "--locked", "-p", "berth", "--bin", "berth", "--profile", profile, &output, &shared];
    let features = if debug { &[tools::WORKSPACE_FEATURES][..] } else { &[] };
    cargo::run(&[&build[..], features, &["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]].concat())?;
    Ok(std::fs::read(tools::packaging().join(folder).join("berth"))?)
}

pub fn run(Flags { tag, output, debug }: Flags) -> Result<()> {
    let architecture = match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        _ => bail!("this builds an image only on Linux, for x86-64 or ARM64; elsewhere, use the Dockerfile"),
    };
    let mut layer = tar::Builder::new(Vec::new());
    add(&mut layer, "berth", 0o755, &static_binary(debug)?)?;
    let layer = layer.into_inner()?;
    ensure!(debug || layer.len() < MAX_BYTES, "the image has {} bytes, and the limit is {MAX_BYTES}", layer.len());

    let output = output.unwrap_or_else(|| tools::target().join("berth-image.tar"));
    let archive = &mut tar::Builder::new(File::create(&output)?);
    let (layer_blob, layer_path) = add_blob(archive, "layer.v1.tar", &layer)?;
    let config = json!({
        "architecture": architecture, "os": "linux",
        "config": {"User": "65532:65532", "Entrypoint": ["/berth"]},
        "rootfs": {"type": "layers", "diff_ids": [layer_blob["digest"]]},
    });
    let (config_blob, config_path) = add_blob(archive, "config.v1+json", config.to_string().as_bytes())?;
    let media = "application/vnd.oci.image.manifest.v1+json";
    let manifest = json!({"schemaVersion": 2, "mediaType": media, "config": config_blob, "layers": [layer_blob]});
    let (mut manifest_blob, _) = add_blob(archive, "manifest.v1+json", manifest.to_string().as_bytes())?;
    manifest_blob["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
    for (path, content) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [manifest_blob]})),
        // What `docker load` reads.
        ("manifest.json", json!([{"Config": config_path, "RepoTags": [tag], "Layers": [layer_path]}])),
    ] {
        add(archive, path, 0o644, content.to_string().as_bytes())?;
    }
    archive.finish()?;
    println!("Wrote {tag} to {}: {:.1} MB, uncompressed.", output.display(), layer.len() as f64 / 1e6);
    Ok(())
}

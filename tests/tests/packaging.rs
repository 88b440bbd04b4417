//! Berth as users get it: installed by cargo, from a packaged chart, and in its image.
//!
//! These tests compile, so they have a binary of their own, which never runs beside tests that watch the clock.
#![cfg(test)]

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use berth_testbed::harness::*;

#[test]
fn an_installed_binary_and_a_packaged_chart_do_the_main_job() -> Result<()> {
    on_own_cluster(Setup::default(), async |bed| {
        let mut install = cargo(&["install", "--locked", "--debug", "--path", "crates/berth"]);
        install.arg("--root").arg(bed.directory()).args(tools::packaging_flags()).arg(tools::WORKSPACE_FEATURES);
        output(install, "").await?;
        bed.helm(&["package", &bed.chart.to_string_lossy()], "").await?;
        bed.binary = bed.directory().join("bin/berth");
        bed.chart = bed.directory().join(concat!("berth-", env!("CARGO_PKG_VERSION"), ".tgz"));

        bed.install(&quick(json!({}))).await?;
        bed.add_pool(&macs(2)).await?;
        let web = bed.api.create(&vm("web", &["default"])).await?;
        bed.api.try_create(&doomed(vm("typo", &["default"]))).await?.refused(422, "metadata.labels")?;
        assert_eq!(bed.lines().await?.len(), 2);
        bed.await_bound(&values_of([&web])).await?;
        bed.api.delete(&web).await?;
        bed.await_empty().await
    })
}

#[test]
fn on_macos_and_windows_berth_depends_on_nothing_that_is_linuxs_own() -> Result<()> {
    for (target, has_netlink) in
        [("x86_64-unknown-linux-gnu", true), ("aarch64-apple-darwin", false), ("x86_64-pc-windows-msvc", false)]
    {
        let tree =
            cargo(&["tree", "--locked", "-p", "berth", "--edges=normal,build", "--prefix=none", "--target", target])
                .output()?;
        assert!(tree.status.success(), "{tree:?}");
        let tree = String::from_utf8(tree.stdout)?;
        let is_linuxs = |line: &str| line.contains("netlink") || line.starts_with("nix ");
        assert_eq!(tree.lines().any(is_linuxs), has_netlink, "{target}");
    }
    Ok(())
}

fn run(program: &Path, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output()?;
    ensure!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The image's archive, built once for all tests.
fn archive() -> &'static str {
    static ARCHIVE: OnceLock<String> = OnceLock::new();
    ARCHIVE.get_or_init(|| {
        let path = tools::packaging().join("image.tar").display().to_string();
        run(&tools::built("xtask").unwrap(), &["image", "--debug", "--output", &path]).unwrap();
        path
    })
}

/// Has skopeo copy the image out of the archive, which checks every digest. Returns its configuration and its layer.
fn unpack(format: &str, directory: &Path) -> Result<(Value, PathBuf)> {
    let (from, to) = (format!("{format}:{}", archive()), format!("dir:{}", directory.display()));
    run(&tools::path("skopeo")?, &["--insecure-policy", "copy", &from, &to])?;
    let read = |path: &Path| anyhow::Ok(serde_json::from_slice::<Value>(&std::fs::read(path)?)?);
    let blob = |named: &Value| anyhow::Ok(directory.join(text(&named["digest"])?.trim_start_matches("sha256:")));
    let manifest = read(&directory.join("manifest.json"))?;
    let [layer] = items(&manifest["layers"])? else { anyhow::bail!("there is not one layer: {manifest}") };
    Ok((read(&blob(&manifest["config"])?)?["config"].take(), blob(layer)?))
}

#[test]
fn in_both_formats_the_image_has_one_file_and_a_user_other_than_root() -> Result<()> {
    needing(&["skopeo", "tar"], || {
        for format in ["oci-archive", "docker-archive"] {
            let scratch = Scratch::new()?;
            let (config, layer) = unpack(format, &scratch.path().join("image"))?;
            assert_eq!(config, json!({"User": "65532:65532", "Entrypoint": ["/berth"]}));
            let listed = run(&tools::path("tar")?, &["--numeric-owner", "-tvf", &layer.to_string_lossy()])?;
            let words = Vec::from_iter(listed.split_whitespace());
            assert!(matches!(words[..], ["-rwxr-xr-x", "0/0", _, _, _, "berth"]), "{listed}");
        }
        Ok(())
    })
}

#[test]
fn the_image_serves_with_nothing_of_the_host_and_no_privilege() -> Result<()> {
    let test = async |bed: &mut Testbed| {
        let (_, layer) = unpack("oci-archive", &bed.directory().join("image"))?;
        let files = bed.directory().join("files");
        std::fs::create_dir(&files)?;
        run(&tools::path("tar")?, &["-xf", &layer.to_string_lossy(), "-C", &files.to_string_lossy()])?;
        bed.apply_crds().await?;
        // Nothing of the host is in reach but a kubeconfig: no libc, no /proc, no /dev, no /tmp. Nothing can be created.
        std::fs::write(files.join("kubeconfig"), bed.kubectl(&["config", "view", "--flatten"], "").await?)?;
        std::fs::set_permissions(&files, PermissionsExt::from_mode(0o555))?;

        let admin = std::net::SocketAddr::from((bed.net.next(), 9464));
        let mut command = Command::new(tools::path("unshare")?);
        // OpenShift assigns such a user in place of the image's.
        command.args(["--map-user=1000680000", "--map-group=0", "--root"]).arg(&files).args(["/berth", "webhook"]);
        command.args([format!("--admin-listen={admin}"), format!("--listen={}:9443", admin.ip())]);
        command.env_clear().env("KUBECONFIG", "/kubeconfig");
        let _webhook = Process::start(&mut command, bed.directory().join("berth-image.log"))?;
        let ready = async || {
            ensure!(http_get(admin, "/readyz").await?.0 == 200);
            Ok(())
        };
        eventually("the webhook is ready", ready).await
    };
    let setup = Setup { crds: &[], ..Setup::default() };
    needing(&["skopeo", "tar"], || needing_namespaces(|| on_own_cluster(setup, test)))
}

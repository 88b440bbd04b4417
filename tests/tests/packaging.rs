//! Berth as users get it: installed by cargo, from a packaged chart, and in its image.
//!
//! These tests compile, so they have a binary of their own, which never runs beside tests that watch the clock.
#![cfg(test)]

use std::process::Command;

use berth_testbed::harness::*;

#[test]
fn an_installed_binary_and_a_packaged_chart_do_the_main_job() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        let mut install = cargo(&["install", "--locked", "--debug", "--path", "crates/berth"]);
        install.arg("--root").arg(bed.directory()).args(tools::packaging_flags());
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
fn the_image_has_one_file_and_serves_without_root() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        return skip("running an image without a container engine needs root");
    }
    let test = async |bed: &mut Testbed| {
        let (archive, store) = (bed.directory().join("image.tar"), bed.directory().join("store"));
        let mut build = Command::new(tools::target().join("debug/xtask"));
        build.args(["image", "--debug", "--output"]).arg(&archive);
        output(build, "").await?;
        let buildah = async |arguments: &[&str]| {
            let mut command = Command::new(tools::path("buildah")?);
            command
                .args(["--storage-driver", "vfs", "--root"])
                .arg(&store)
                .arg("--runroot")
                .arg(store.join("run"))
                .args(arguments);
            output(command, "").await.map(|text| text.trim().to_owned())
        };
        buildah(&["from", &format!("oci-archive:{}", archive.display())]).await?;
        let container = buildah(&["from", &format!("docker-archive:{}", archive.display())]).await?;
        let user = buildah(&["inspect", "--format", "{{.OCIv1.Config.User}}", &container]).await?;
        let files = std::path::PathBuf::from(buildah(&["mount", &container]).await?);
        assert_eq!(std::fs::read_dir(&files)?.map(|file| file.unwrap().file_name()).collect::<Vec<_>>(), ["berth"]);
        assert_eq!(user, "65532:65532");

        // Nothing of the host is in reach but a kubeconfig: no libc, no /proc, no /dev, no /tmp.
        bed.kubectl(&["create", "-f", "-"], &bed.berth(&["crds"]).await?).await?;
        std::fs::write(files.join("kubeconfig"), bed.kubectl(&["config", "view", "--flatten"], "").await?)?;
        let admin = std::net::SocketAddr::from((bed.net.next(), 9464));
        let mut command = Command::new(tools::path("chroot")?);
        command
            .arg(format!("--userspec={user}"))
            .arg(&files)
            .args(["/berth", "webhook"])
            .env_clear()
            .env("KUBECONFIG", "/kubeconfig");
        command.args([format!("--admin-listen={admin}"), format!("--listen={}:9443", admin.ip())]);
        let _webhook = Process::start(&mut command, bed.directory().join("berth-image.log"))?;
        let ready = async || {
            ensure!(http_get(admin, "/readyz").await?.0 == 200);
            Ok(())
        };
        eventually("the webhook is ready", ready).await
    };
    needing(&["buildah", "chroot"], || on_cluster(Setup { crds: &[], ..Setup::default() }, test))
}

//! The programs that the testbed runs, and the packages that they are pinned to.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::root;

/// A conda-forge package for Linux on x86-64.
pub struct Package {
    pub archive: &'static str,
    pub sha256: &'static str,
    pub programs: &'static [&'static str],
}

/// What every testbed needs.
pub const CONTROL_PLANE: [Package; 4] = [
    Package {
        archive: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        programs: &["etcd"],
    },
    Package {
        archive: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        programs: &["kube-apiserver", "kube-controller-manager"],
    },
    Package {
        archive: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        programs: &["kubectl"],
    },
    Package {
        archive: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        programs: &["helm"],
    },
];

/// What some tests need as well.
pub const FOR_TESTS: [Package; 3] = [
    Package {
        archive: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
        sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
        programs: &["prometheus"],
    },
    Package {
        archive: "cni-plugins-1.3.0-ha8f183a_0.conda",
        sha256: "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
        programs: &["bridge", "static"],
    },
    Package {
        archive: "skopeo-1.22.0-hfc2019e_0.conda",
        sha256: "079299f62c0c50e41aba7a8101e300423a5c8be10f80bbed03f447e6d681d69a",
        programs: &["skopeo"],
    },
];

/// Cargo's build directory, as the running test or xtask finds itself in it.
pub fn target() -> PathBuf {
    let from_exe = std::env::current_exe()
        .ok()
        .and_then(|exe| exe.ancestors().find(|path| path.join("CACHEDIR.TAG").exists()).map(PathBuf::from));
    from_exe.unwrap_or_else(|| root().join("target"))
}

/// Where the image's and `cargo install`'s `berth` go, as they must not replace the one under test.
pub fn packaging() -> PathBuf {
    target().join("packaging")
}

/// Cargo's flags to put a program in [`packaging`], and to build it from the dependencies that are compiled already.
pub fn packaging_flags() -> [String; 2] {
    [format!("--target-dir={}", packaging().display()), format!("--config=build.build-dir={:?}", target())]
}

/// The simulation turns this feature on for the whole workspace. A debug build of `berth` alone that lacked it would
/// compile tokio again, and all that depends on tokio.
pub const WORKSPACE_FEATURES: &str = "--features=tokio/test-util";

/// Where programs that have no pinned package are put.
pub fn unpinned() -> PathBuf {
    target().join("tools/unpinned")
}

/// What pip installs for the tests of cloud routes.
pub const MOTO: [&str; 3] = ["moto[ec2]==5.2.7", "flask==3.1.*", "flask-cors==6.*"];

/// Its virtual environment.
pub fn moto() -> PathBuf {
    target().join("tools").join(MOTO[0].replace("[ec2]==", "-"))
}

impl Package {
    /// Its name changes with the pin, so an old download is never taken for a new one.
    pub fn directory(&self) -> PathBuf {
        target().join("tools").join(self.archive.trim_end_matches(".conda").trim_end_matches(".tar.bz2"))
    }

    pub fn is_present(&self) -> bool {
        self.programs.iter().all(|program| find(program).is_some())
    }
}

/// Looks in `BERTH_TOOLS`, then among the downloads. Only a program without a pin may come from `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let pinned = CONTROL_PLANE.iter().chain(&FOR_TESTS).find(|package| package.programs.contains(&program));
    let mut places: Vec<PathBuf> = std::env::var_os("BERTH_TOOLS").map(PathBuf::from).into_iter().collect();
    match pinned {
        Some(package) => places.push(package.directory()),
        None if program == "moto_server" => places.push(moto().join("bin")),
        None => {
            places.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
            places.extend([unpinned(), "/usr/sbin".into(), "/sbin".into()]);
        }
    }
    places.into_iter().map(|place| place.join(program)).find(|path| path.is_file())
}

pub fn path(program: &str) -> Result<PathBuf> {
    let advice = match program {
        "ip" => "install iproute2",
        "chromium" | "chromedriver" => "install Chromium and its driver",
        "unshare" | "nsenter" | "script" => "install util-linux",
        "openssl" | "cloud-init" | "busybox" | "tar" | "cp" => "install it",
        _ => "`cargo xtask test` fetches it if it can",
    };
    find(program).with_context(|| format!("{program} is missing; {advice}"))
}

/// One of the workspace's own programs, in the profile that the caller was built in.
pub fn built(program: &str) -> Result<PathBuf> {
    let path = target().join(if cfg!(debug_assertions) { "debug" } else { "release" }).join(program);
    Some(path).filter(|path| path.exists()).with_context(|| format!("{program} is not built; run `cargo xtask test`"))
}

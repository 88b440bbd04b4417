//! What the user's directory must have.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::api;
use crate::harness::*;

/// What one part of the suite runs.
pub struct Needs {
    programs: &'static [(&'static str, &'static str)],
    manifests: &'static [Manifest],
}

pub const KUBEVIRT: Needs = Needs { programs: &PROGRAMS, manifests: &MANIFESTS };

pub const CLUSTER_API: Needs = Needs {
    programs: &[("cluster-api", "Cluster API's manager"), ("clusterctl", "Cluster API's program of that name")],
    manifests: &[Manifest {
        file: "cluster-api.yaml",
        about: "Cluster API's core components, with their CRDs, RBAC and webhook configurations",
        crds: &["clusters", "machines", "machinedeployments", "machinehealthchecks", "ipaddressclaims"],
        objects: &[("ServiceAccount", "capi-manager")],
    }],
};

pub const NEONVM: Needs = Needs {
    programs: &[("neonvm-controller", "NeonVM's program of that name")],
    manifests: &[Manifest {
        file: "neonvm.yaml",
        about: "NeonVM's install manifest, with its CRDs, RBAC and NetworkAttachmentDefinitions",
        crds: &["neonvms", "neonmigrations"],
        objects: &[("ServiceAccount", "neonvm-controller"), ("NetworkAttachmentDefinition", "neonvm-overlay-ipam")],
    }],
};

const PROGRAMS: [(&str, &str); 4] = [
    ("virt-api", "KubeVirt's program of that name"),
    ("virt-controller", "KubeVirt's program of that name, of the same version"),
    ("multus", "Multus' CNI plugin, the thin one that needs no daemon"),
    ("whereabouts", "Whereabouts' CNI plugin"),
];

struct Manifest {
    file: &'static str,
    about: &'static str,
    /// The kinds whose CRDs it must have.
    crds: &'static [&'static str],
    /// The kind and name of other objects that it must have.
    objects: &'static [(&'static str, &'static str)],
}

const MANIFESTS: [Manifest; 3] = [
    Manifest {
        file: "kubevirt.yaml",
        about: "the KubeVirt CRD, and the CRDs, RBAC and webhook configurations that virt-operator installs in the \
                namespace kubevirt",
        crds: &[
            "kubevirts",
            "virtualmachines",
            "virtualmachineinstances",
            "migrations",
            "clones",
            "snapshots",
            "restores",
            "virtualmachinepools",
            "instancetypes",
            "preferences",
        ],
        objects: &[
            ("ServiceAccount", "kubevirt-apiserver"),
            ("ServiceAccount", "kubevirt-controller"),
            ("ServiceAccount", "kubevirt-handler"),
            ("MutatingWebhookConfiguration", "virt-api-mutator"),
            ("ValidatingWebhookConfiguration", "virt-api-validator"),
        ],
    },
    Manifest {
        file: "multus.yaml",
        about: "Multus' install manifest, with the NetworkAttachmentDefinition CRD and the RBAC of kube-system/multus",
        crds: &["networks"],
        objects: &[("ServiceAccount", "multus")],
    },
    Manifest {
        file: "whereabouts.yaml",
        about: "Whereabouts' CRDs, and the RBAC of kube-system/whereabouts",
        crds: &["whereabouts"],
        objects: &[("ServiceAccount", "whereabouts")],
    },
];

impl Manifest {
    fn read(&self, directory: &Path) -> Result<Vec<Value>> {
        let yaml = std::fs::read_to_string(existing(directory, self.file)?)?;
        let parse = |document| serde_saphyr::from_str(document).context("is not YAML");
        // One at a time, because the parser limits the size of its input.
        let objects = yaml.split("\n---").map(parse).collect::<Result<Vec<Value>>>()?;
        let mut wanted: Vec<_> = self.objects.iter().map(|(kind, name)| (*kind, name.to_string())).collect();
        for name in self.crds {
            let api::Kind { plural, group, .. } = api::kind(name)?;
            wanted.push(("CustomResourceDefinition", format!("{plural}.{group}")));
        }
        wanted.retain(|(kind, name)| !objects.iter().any(|object| object["kind"] == *kind && name_of(object) == name));
        let lacking: Vec<_> = wanted.iter().map(|(kind, name)| format!("{kind} {name}")).collect();
        ensure!(lacking.is_empty(), "lacks {}", lacking.join(", "));
        Ok(objects)
    }
}

fn existing(directory: &Path, file: &str) -> Result<PathBuf> {
    Some(directory.join(file)).filter(|path| path.is_file()).context("is missing")
}

fn check_program(directory: &Path, file: &str) -> Result<()> {
    ensure!(existing(directory, file)?.metadata()?.permissions().mode() & 0o111 != 0, "is not executable");
    Ok(())
}

pub struct Directory {
    pub path: PathBuf,
    /// Of all manifests.
    pub objects: Vec<Value>,
}

impl Directory {
    /// Fails with everything that is wrong, and not only the first thing.
    pub fn read(path: &Path, needs: &Needs) -> Result<Self> {
        let (path, mut objects, mut problems) = (std::path::absolute(path)?, Vec::new(), String::new());
        let mut note = |file: &str, about: &str, result: Result<()>| {
            problems.extend(result.err().map(|error| format!("\n  {file} should be {about}.\n    It {error:#}")));
        };
        for (file, about) in needs.programs {
            note(file, about, check_program(&path, file));
        }
        for manifest in needs.manifests {
            note(manifest.file, manifest.about, manifest.read(&path).map(|parsed| objects.extend(parsed)));
        }
        for (program, package) in [("ip", "iproute2"), ("nsenter", "util-linux"), ("busybox", "busybox")] {
            note(program, &format!("on PATH, from {package}"), tools::find(program).map(drop).context("is missing"));
        }
        ensure!(problems.is_empty(), "the suite cannot run from {}:{problems}", path.display());
        Ok(Self { path, objects })
    }
}

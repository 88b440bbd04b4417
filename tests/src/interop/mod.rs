//! Berth with the real virt-api, virt-controller, Multus and CNI plugins, which the user supplies. `cluster_api` and
//! `neonvm` are the same for those projects.
//!
//! Only the scheduler, the kubelet and virt-handler are played. A pod is a network namespace with real interfaces and no
//! container, so a launcher's interfaces keep the values that it would hand on to its guest.

mod cluster_api;
mod dhcp;
mod directory;
mod handler;
mod install;
mod kubelet;
mod neonvm;
mod scenarios;
mod scene;
mod wire;

use std::collections::BTreeSet;
use std::path::Path;

use parking_lot::Mutex;

use self::directory::{Directory, Needs};
use self::handler::Handler;
use self::install::KubeVirt;
use self::kubelet::Kubelet;
use self::scenarios::{SCENARIOS, Scenario};
use self::scene::Scene;
use self::wire::Wire;
use crate::harness::*;

/// The first is in `zone-a`, and the second in `zone-b`.
const NODES: [&str; 2] = ["node-1", "node-2"];
const SYNC_EVERY: Duration = Duration::from_millis(200);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn uid_of(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// The UID of the VMI that a pod is a launcher of.
fn vmi_of(pod: &Value) -> Option<&str> {
    let owner =
        items_or_empty(&pod["metadata"]["ownerReferences"]).find(|owner| owner["kind"] == "VirtualMachineInstance");
    owner.map(|owner| text(&owner["uid"]))
}

/// Plays the nodes for ever. As on real ones, a step that fails is tried again, and its error only explains a failure.
async fn play_nodes(bed: &Testbed, kubelet: Kubelet<'_>, mut handler: Handler<'_>, errors: &Mutex<BTreeSet<String>>) {
    let note = |result: Result<()>| errors.lock().extend(result.err().map(|error| format!("{error:#}")));
    loop {
        let pass = async {
            let (pods, vmis) = tokio::try_join!(bed.api.list("pods", ""), bed.api.list("virtualmachineinstances", ""))?;
            note(kubelet.remove_orphans(&pods).await);
            // Berth's own pods already run, as processes.
            for pod in pods.iter().filter(|pod| pod["metadata"]["namespace"] != NAMESPACE) {
                note(kubelet.sync(pod, &pods, &vmis).await.with_context(|| format!("kubelet: {}", name_of(pod))));
            }
            for vmi in &vmis {
                note(handler.sync(vmi, &pods).await.with_context(|| format!("virt-handler: {}", name_of(vmi))));
            }
            Ok(())
        };
        note(pass.await);
        tokio::time::sleep(SYNC_EVERY).await;
    }
}

/// Prints how each scenario ends, and counts them.
#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

impl Tally {
    /// Runs a part on a cluster of its own, and keeps the logs if anything fails.
    async fn run(
        &mut self,
        name: &str,
        setup: Setup,
        part: impl AsyncFnOnce(&Testbed, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let (bed, before) = (Testbed::start(setup).await?, self.failed);
        let outcome = part(&bed, self).await;
        (outcome.is_err() || self.failed > before).then(|| keep_logs(&bed, name)).transpose()?;
        outcome
    }

    /// `errors` are those of the played components.
    fn add(&mut self, name: &str, started: Instant, outcome: Result<()>, errors: &Mutex<BTreeSet<String>>) {
        println!("{:<6} {name} ({} s)", if outcome.is_ok() { "ok" } else { "FAILED" }, started.elapsed().as_secs());
        let errors = std::mem::take(&mut *errors.lock());
        *(if outcome.is_ok() { &mut self.passed } else { &mut self.failed }) += 1;
        if let Err(error) = outcome {
            let causes = [format!("{error:#}")].into_iter().chain(errors).collect::<Vec<_>>().join("\n");
            causes.lines().for_each(|line| println!("         {line:.600}"));
        }
    }
}

fn keep_logs(bed: &Testbed, part: &str) -> Result<()> {
    let kept = tools::target().join("interop").join(part);
    let _ = std::fs::remove_dir_all(&kept);
    std::fs::create_dir_all(&kept)?;
    for file in std::fs::read_dir(bed.directory())?.flatten() {
        if file.path().extension().is_some_and(|extension| extension == "log") {
            std::fs::copy(file.path(), kept.join(file.file_name()))?;
        }
    }
    println!("The logs are in {}.", kept.display());
    Ok(())
}

/// The scenarios that run on one cluster, with the files that they need.
struct Part<S: 'static> {
    directory: Directory,
    scenarios: Vec<&'static (&'static str, S)>,
}

impl<S> Part<S> {
    fn new(all: &'static [(&str, S)], needs: &Needs, directory: &Path, filter: &str) -> Result<Option<Self>> {
        let scenarios = Vec::from_iter(all.iter().filter(|(name, _)| name.contains(filter)));
        (!scenarios.is_empty())
            .then(|| Ok(Self { directory: Directory::read(directory, needs)?, scenarios }))
            .transpose()
    }
}

fn names<S>(scenarios: &[(&str, S)]) -> String {
    Vec::from_iter(scenarios.iter().map(|(name, _)| *name)).join(", ")
}

pub struct Suite {
    kubevirt: Option<Part<Scenario>>,
    cluster_api: Option<Part<cluster_api::Scenario>>,
    neonvm: Option<Part<neonvm::Scenario>>,
}

impl Suite {
    /// Checks the user's input, and starts nothing.
    pub fn new(directory: &Path, filter: &str) -> Result<Self> {
        let kubevirt = Part::new(SCENARIOS, &directory::KUBEVIRT, directory, filter)?;
        let cluster_api = Part::new(cluster_api::SCENARIOS, &directory::CLUSTER_API, directory, filter)?;
        let neonvm = Part::new(neonvm::SCENARIOS, &directory::NEONVM, directory, filter)?;
        let names = [names(SCENARIOS), names(cluster_api::SCENARIOS), names(neonvm::SCENARIOS)].join(", ");
        ensure!(
            kubevirt.is_some() || cluster_api.is_some() || neonvm.is_some(),
            "no scenario has {filter:?} in its name; there are {names}"
        );
        Ok(Self { kubevirt, cluster_api, neonvm })
    }

    pub async fn run(self) -> Result<()> {
        let (started, mut tally) = (Instant::now(), Tally::default());
        if let Some(part) = &self.kubevirt {
            tally.run("kubevirt", install::setup(), async |bed, tally| part.run_on(bed, tally).await).await?;
        }
        if let Some(part) = &self.cluster_api {
            tally.run("cluster-api", cluster_api::setup(), async |bed, tally| part.run_on(bed, tally).await).await?;
        }
        if let Some(part) = &self.neonvm {
            tally.run("neonvm", neonvm::setup(), async |bed, tally| part.run_on(bed, tally).await).await?;
        }
        println!("\n{} passed and {} failed, in {} s.", tally.passed, tally.failed, started.elapsed().as_secs());
        ensure!(tally.failed == 0, "not every scenario passed");
        Ok(())
    }
}

impl Part<Scenario> {
    async fn run_on(&self, bed: &Testbed, tally: &mut Tally) -> Result<()> {
        install::manifests(bed, &self.directory).await?;
        let wire = Wire::start(bed, &self.directory).await?;
        // Started after the CRDs are there, the garbage collector knows their kinds at once.
        bed.start_controllers()?;
        let kubevirt = KubeVirt::start(bed, &self.directory).await?;
        bed.install(&quick(json!({"rights": {"replace": true}}))).await?;
        bed.add_pool(&macs(256)).await?;
        let kubernetes = bed.api.call("GET", "/version", None).await?.object()?;
        println!("Kubernetes {}\nKubeVirt {}", text(&kubernetes["gitVersion"]), kubevirt.version);
        println!("{}\n", wire.versions().await?);

        let (kubelet, errors) = (Kubelet::start(bed, &wire).await?, Mutex::default());
        let handler = Handler::start(bed, &wire).await?;
        let scenarios = async {
            for (name, scenario) in &self.scenarios {
                tally.add(name, Instant::now(), Scene::new(bed, &wire, name).play(*scenario).await, &errors);
                kubevirt.check_running()?;
            }
            Ok(())
        };
        tokio::select! {
            outcome = scenarios => outcome,
            () = play_nodes(bed, kubelet, handler, &errors) => unreachable!("the nodes never stop"),
        }
    }
}

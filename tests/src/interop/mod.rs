//! Berth with the real virt-api, virt-controller, Multus and CNI plugins, which the user supplies.
//!
//! Only the scheduler, the kubelet and virt-handler are played. A pod is a network namespace with real interfaces and no
//! container, so a launcher's interfaces keep the values that it would hand on to its guest.

mod dhcp;
mod directory;
mod handler;
mod install;
mod kubelet;
mod scenarios;
mod scene;
mod wire;

use std::collections::BTreeSet;
use std::path::Path;

use parking_lot::Mutex;

use self::directory::Directory;
use self::handler::Handler;
use self::install::KubeVirt;
use self::kubelet::Kubelet;
use self::scenarios::{SCENARIOS, Scenario};
use self::scene::Scene;
use self::wire::Wire;
use crate::harness::*;

const NODES: [&str; 2] = ["node-1", "node-2"];
const SYNC_EVERY: Duration = Duration::from_millis(200);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn uid_of(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// The UID of the VMI that a pod is a launcher of.
fn vmi_of(pod: &Value) -> Option<&str> {
    let owner = items(&pod["metadata"]["ownerReferences"]).find(|owner| owner["kind"] == "VirtualMachineInstance");
    owner.map(|owner| text(&owner["uid"]))
}

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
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

pub struct Suite {
    directory: Directory,
    scenarios: Vec<&'static (&'static str, Scenario)>,
}

impl Suite {
    /// Checks the user's input, and starts nothing.
    pub fn new(directory: &Path, filter: &str) -> Result<Self> {
        let scenarios: Vec<_> = SCENARIOS.iter().filter(|(name, _)| name.contains(filter)).collect();
        let names: Vec<_> = SCENARIOS.iter().map(|(name, _)| *name).collect();
        ensure!(!scenarios.is_empty(), "no scenario has {filter:?} in its name; there are {}", names.join(", "));
        Ok(Self { directory: Directory::read(directory)?, scenarios })
    }

    pub async fn run(self) -> Result<()> {
        let bed = Testbed::start(install::setup()).await?;
        let outcome = self.run_on(&bed).await;
        if outcome.is_err() {
            let kept = tools::target().join("interop");
            let _ = std::fs::remove_dir_all(&kept);
            std::fs::create_dir_all(&kept)?;
            for file in std::fs::read_dir(bed.directory())?.flatten() {
                if file.path().extension().is_some_and(|extension| extension == "log") {
                    std::fs::copy(file.path(), kept.join(file.file_name()))?;
                }
            }
            println!("The logs are in {}.", kept.display());
        }
        outcome
    }

    async fn run_on(&self, bed: &Testbed) -> Result<()> {
        let started = Instant::now();
        install::manifests(bed, &self.directory).await?;
        let wire = Wire::start(bed, &self.directory).await?;
        // Started after the CRDs are there, the garbage collector knows their kinds at once.
        bed.start_controllers()?;
        let kubevirt = KubeVirt::start(bed, &self.directory).await?;
        bed.install(&quick(json!({}))).await?;
        bed.add_pool(&macs(256)).await?;
        let kubernetes = bed.api.call("GET", "/version", None).await?.object()?;
        println!("Kubernetes {}\nKubeVirt {}", text(&kubernetes["gitVersion"]), kubevirt.version);
        println!("{}\n", wire.versions().await?);

        let (kubelet, errors) = (Kubelet::start(bed, &wire).await?, Mutex::default());
        let handler = Handler::start(bed, &wire).await?;
        let scenarios = async {
            let mut failed = 0;
            for (name, scenario) in &self.scenarios {
                let (scene, started) = (Scene::new(bed, &wire, name), Instant::now());
                let outcome = scene.play(*scenario).await;
                let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
                println!("{verdict:<6} {name} ({} s)", started.elapsed().as_secs());
                let errors = std::mem::take(&mut *errors.lock());
                if let Err(error) = outcome {
                    failed += 1;
                    let causes = [format!("{error:#}")].into_iter().chain(errors).collect::<Vec<_>>().join("\n");
                    causes.lines().for_each(|line| println!("         {line:.600}"));
                }
                kubevirt.check_running()?;
            }
            anyhow::Ok(failed)
        };
        let failed = tokio::select! {
            failed = scenarios => failed?,
            () = play_nodes(bed, kubelet, handler, &errors) => unreachable!("the nodes never stop"),
        };
        println!(
            "\n{} passed and {failed} failed, in {} s.",
            self.scenarios.len() - failed,
            started.elapsed().as_secs()
        );
        ensure!(failed == 0, "not every scenario passed");
        Ok(())
    }
}

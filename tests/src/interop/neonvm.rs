//! Berth with NeonVM's real controller. Only the kubelet is played, and no guest boots.

use std::process::Command;

use futures::future::LocalBoxFuture;
use parking_lot::Mutex;

use super::directory::Directory;
use super::scene::same;
use super::{Part, Tally, install, text};
use crate::harness::*;

const SYSTEM: &str = "neonvm-system";
const POOL: &str = "berth.dev/ip-pool";

pub type Scenario = for<'a> fn(&'a Testbed) -> LocalBoxFuture<'a, Result<()>>;

pub const SCENARIOS: &[(&str, Scenario)] = &[
    ("neonvm-life", |bed| Box::pin(life(bed))),
    ("neonvm-full-pool", |bed| Box::pin(full_pool(bed))),
    ("neonvm-own-address", |bed| Box::pin(own_address(bed))),
];

pub fn setup() -> Setup {
    Setup { crds: &["networks", "certificaterequests"], ..Setup::default() }
}

/// The controller listens on every address, so it runs in a sandbox, with relays to the API server.
async fn start_controller(bed: &Testbed, directory: &Directory) -> Result<(Process, impl Sized)> {
    let kinds = ["Namespace", "CustomResourceDefinition", "ServiceAccount", "ClusterRole", "ClusterRoleBinding"];
    let is_wanted = |object: &&Value| kinds.contains(&text(&object["kind"]));
    let unconverted = |mut object: Value| {
        object.pointer_mut("/spec/conversion").into_iter().for_each(|conversion| *conversion = Value::Null);
        object
    };
    install::create(bed, directory.objects.iter().filter(is_wanted).cloned().map(unconverted)).await?;
    for network in directory.objects.iter().filter(|object| object["kind"] == "NetworkAttachmentDefinition") {
        bed.api.apply("interop", network).await?;
    }
    bed.await_crds().await?;
    bed.start_controllers()?;

    let (certs, (cert, key)) =
        (bed.directory().join("k8s-webhook-server/serving-certs"), TestCa::new()?.issue("unused")?);
    std::fs::create_dir_all(&certs)?;
    std::fs::write(certs.join("tls.crt"), cert).and(std::fs::write(certs.join("tls.key"), key))?;
    let sandbox = Sandbox::start(bed.directory()).await?;
    let relays = sandbox.relay(bed.directory(), &[(bed.url().trim_start_matches("https://"), false)]).await?;
    let mut command = Command::new(directory.path.join("neonvm-controller"));
    command.arg("--default-cpu-scaling-mode=QmpScaling").env("TMPDIR", bed.directory());
    command.env("KUBECONFIG", install::kubeconfig(bed, SYSTEM, "neonvm-controller", None).await?).envs([
        ("NAD_IPAM_NAMESPACE", SYSTEM),
        ("NAD_IPAM_NAME", "neonvm-overlay-ipam"),
        ("NAD_RUNNER_NAMESPACE", SYSTEM),
        ("NAD_RUNNER_NAME", "neonvm-overlay-for-vms"),
        ("VM_RUNNER_IMAGE", "runner"),
    ]);
    Ok((Process::start(&mut sandbox.enter(&command)?, bed.directory().join("neonvm.log"))?, (relays, sandbox)))
}

impl Part<Scenario> {
    pub(super) async fn run_on(&self, bed: &Testbed, tally: &mut Tally) -> Result<()> {
        let (controller, _sandbox) = start_controller(bed, &self.directory).await?;
        bed.install(&quick(json!({}))).await?;
        let overlay = json!({"ranges": ["10.100.0.9"], "prefix": 16, "delivery": "NeonVm"});
        // The second would serve any other pod on the runners' network.
        let for_pods = json!({"networks": [format!("{SYSTEM}/neonvm-overlay-for-vms")]});
        bed.add_pools([pool("IpPool", "overlay", overlay), ip_pool("pods", "10.100.1.0/24", for_pods)]).await?;
        println!("NeonVM\n");
        for (name, scenario) in &self.scenarios {
            let play = async {
                let outcome = scenario(bed).await;
                bed.kubectl(&["delete", "virtualmachines.vm.neon.tech", "--all", "--timeout=60s"], "").await?;
                outcome.and(bed.await_empty().await).and(audit(bed).await)
            };
            tally.add(name, Instant::now(), play.await, &Mutex::default());
            controller.check_running()?;
        }
        Ok(())
    }
}

async fn create(bed: &Testbed, name: &str, pool: &str) -> Result<Value> {
    let guest = json!({"rootDisk": {"image": "none"}, "memorySlotSize": "1Gi"});
    bed.api.create(&merge(annotated(neon_vm(name), POOL, pool), json!({"spec": {"guest": guest}}))).await
}

/// The pod that this field of the object's status names, once there is one that is not `other`.
async fn await_pod(bed: &Testbed, object: &Value, field: &str, other: &str) -> Result<Value> {
    let found = async || {
        let now = bed.api.reread(object).await?.object()?;
        let name = now["status"][field].as_str().filter(|name| *name != other);
        bed.api.get("pods", "default", name.with_context(|| format!("its status is {}", now["status"]))?).await
    };
    eventually("the controller has made a pod", found).await
}

/// The address and the mask that a runner boots its guest with. The pod must have no address of its own.
async fn booted_with(bed: &Testbed, pod: &Value) -> Result<String> {
    same(
        "the pod's networks",
        text(&pod["metadata"]["annotations"][MULTUS]),
        "neonvm-system/neonvm-overlay-for-vms@net1",
    )?;
    let mut words =
        items_or_empty(&pod["spec"]["containers"][0]["command"]).map(text).skip_while(|word| *word != "-vmstatus");
    let encoded = words.nth(1).context("the runner is given no status")?;
    let status: Value = serde_json::from_str(&bed.shell(&format!("echo '{encoded}' | base64 -d | gzip -d")).await?)?;
    Ok(format!("{} {}", text(&status["extraNetIP"]), text(&status["extraNetMask"])))
}

const BERTHS: &str = "10.100.0.9 255.255.0.0";

/// Plays the kubelet. The pod's address is one that nothing in the sandbox answers on.
async fn run_pod(bed: &Testbed, vm: &Value, pod: &Value) -> Result<()> {
    let runner = json!({"name": "neonvm-runner", "ready": true, "restartCount": 0, "image": "runner", "imageID": ""});
    bed.api.set_status(pod, json!({"phase": "Running", "podIP": "127.0.0.2", "containerStatuses": [runner]})).await?;
    await_object(bed, vm, "the VM runs", |now| now["status"]["phase"] == "Running").await.map(drop)
}

/// The address lasts through a restart, and reaches a migration's target.
async fn life(bed: &Testbed) -> Result<()> {
    let db = create(bed, "db", "overlay").await?;
    let first = await_pod(bed, &db, "podName", "").await?;
    same("the first runner's address", booted_with(bed, &first).await?, BERTHS)?;
    bed.await_addresses(&["default 10.100.0.9 db extraNet"]).await?;
    bed.api.set_status(&first, json!({"phase": "Failed"})).await?;
    let second = await_pod(bed, &db, "podName", name_of(&first)).await?;
    same("the second runner's address", booted_with(bed, &second).await?, BERTHS)?;
    run_pod(bed, &db, &second).await?;
    let migration = bed.api.create(&object("neonmigrations", "db", json!({"vmName": "db"}))?).await?;
    let target = await_pod(bed, &migration, "targetPodName", "").await?;
    same("the target's address", booted_with(bed, &target).await?, BERTHS)?;
    stays_bound(bed, &["10.100.0.9"]).await?;
    let asked = bed.pods("webhook")[0].metric(r#"berth_admission_duration_seconds_count{kind="NeonVM"}"#).await?;
    println!("       Reviews of the VM: {asked}");
    ensure!(asked <= 3.0, "only the create and the first write of the status, which may conflict once, are Berth's");
    Ok(())
}

/// A VM waits without a pod, and gets the address that another frees.
async fn full_pool(bed: &Testbed) -> Result<()> {
    let first = create(bed, "first", "overlay").await?;
    await_pod(bed, &first, "podName", "").await?;
    let second = create(bed, "second", "overlay").await?;
    await_saying(bed, "Refused", "second", "is full").await?;
    same("the status of the VM that waits", bed.api.reread(&second).await?.object()?["status"].take(), Value::Null)?;
    bed.api.delete(&first).await?;
    same("its address", booted_with(bed, &await_pod(bed, &second, "podName", "").await?).await?, BERTHS)
}

/// A VM that names no pool keeps NeonVM's address.
async fn own_address(bed: &Testbed) -> Result<()> {
    let pod = await_pod(bed, &create(bed, "own", "").await?, "podName", "").await?;
    let address = booted_with(bed, &pod).await?;
    ensure!(address.starts_with("10.100.128."), "it has {address}");
    Ok(())
}

//! Lets VMs go that KubeMacPool's finalizer would keep for ever.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::Meta;
use berth_api::kinds::Adapter;
use berth_api::kinds::kubemacpool::FINALIZER;
use berth_api::kinds::kubevirt::VM;
use berth_cluster::{Backoff, Cache, Cluster, Controller, Requeue, Triggers};

use crate::controllers::entries::{WatchEvent, with_meta};
use crate::controllers::{Name, Reporter};

/// The VMs that are being deleted and still have the finalizer.
#[derive(Default)]
pub(crate) struct Stranded(Cache<Meta>);

impl Stranded {
    pub fn observe(&self, adapter: &Adapter, event: WatchEvent<'_>) {
        if adapter.resource == VM.resource {
            let is_stranded = |vm: &Meta| vm.deletion_timestamp.is_some() && vm.has_finalizer(FINALIZER);
            self.0.observe(with_meta(event), |vm, _| is_stranded(vm).then(|| vm.clone().slim(&[])));
        }
    }
}

pub(crate) struct Finalizers<'a> {
    pub cluster: &'a Cluster,
    pub stranded: &'a Stranded,
    pub report: Reporter<'a>,
}

impl Finalizers<'_> {
    pub async fn run(&self) -> Infallible {
        let (controller, Stranded(vms)) = (Controller::new(1, Backoff::default()), self.stranded);
        let triggers = Triggers::paced(Duration::from_millis(200)).on(vms.changes());
        let remove = async |name: &Name, vm: Meta| {
            let removed = self.cluster.set_finalizer(VM.resource, &vm, FINALIZER, false).await;
            self.report.requeue("remove KubeMacPool's finalizer", name, removed, Requeue::OnChange)
        };
        tokio::select! {
            never = triggers.each(|| controller.sync(vms.now().items.clone())) => never,
            never = controller.run(remove) => never,
        }
    }
}

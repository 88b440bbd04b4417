//! Lets VMs go that KubeMacPool's finalizer would keep for ever.

use std::convert::Infallible;
use std::time::Duration;

use berth_api::Meta;
use berth_api::kinds::kubemacpool::FINALIZER;
use berth_api::kinds::kubevirt::VM;
use berth_cluster::Triggers;

use crate::Term;

pub(crate) fn stranded(vm: &Meta, _: &str) -> Option<Meta> {
    (vm.deletion_timestamp.is_some() && vm.has_finalizer(FINALIZER)).then(|| vm.clone().slim(&[]))
}

pub(crate) async fn run(term: &Term<'_>) -> Infallible {
    let mut triggers = Triggers::paced(Duration::from_millis(200)).on(term.stranded.changes());
    loop {
        let mut failed = false;
        for vm in term.stranded.all() {
            let removed = term.cluster.set_finalizer(VM.resource, &vm, FINALIZER, false).await;
            failed |= term.should_retry("remove KubeMacPool's finalizer", &vm, removed);
        }
        triggers.wait(failed, term.options.resync).await;
    }
}

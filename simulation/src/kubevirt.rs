//! KubeVirt's controller, which starts, rewires, migrates and stops guests, and a tenant who imitates its pods.
//!
//! The webhook's part in this needs no ledger, so its decision is called directly.

use std::sync::Arc;
use std::time::Duration;

use berth_core::{Holder, Interface, Kind, MacField, Placement, Relation, Role, Workload};
use tokio::time::{Instant, sleep};

use crate::clients::{LIFETIME, holder, in_flight};
use crate::server::{Object, Server, State};
use crate::{Fault, fault, pools};

/// Takes one VM a step further. KubeVirt works on a VM one step at a time.
pub async fn step(server: Arc<Server>) {
    let is_guest = |object: &&Arc<Object>| object.observed.key().kind == Kind::VM;
    let all: Vec<_> =
        server.state.lock().objects.values().filter(is_guest).map(|object| object.workload.holder.clone()).collect();
    let Some(name) = (!all.is_empty()).then(|| server.any(&all).clone()) else { return };
    if !server.state.lock().stepping.insert(name.key()) {
        return;
    }
    let (vm, vmi) = {
        let state = server.state.lock();
        (state.get(&Kind::VM, &name), state.get(&Kind::VMI, &name))
    };
    let owns = |vm: &Arc<Object>| vmi.as_ref().is_none_or(|vmi| vmi.workload.holder == vm.workload.holder);
    match (vm.filter(owns), vmi) {
        (Some(vm), None) => start(&server, &vm).await,
        (Some(vm), Some(vmi)) if server.draw(0..5) > 0 => rewire(&server, &vm, &vmi).await,
        _ => stop(&server, &name).await,
    }
    server.state.lock().stepping.remove(&name.key());
}

fn set_role(state: &mut State, name: &Holder, role: Role) {
    if let Some(vm) = state.get(&Kind::VM, name).filter(|vm| vm.workload.holder == *name && vm.observed.role != role) {
        state.store(Kind::VM, role, vm.workload.clone(), |observed| {
            observed.generate_name = vm.observed.generate_name.clone()
        });
    }
}

/// Whether the VM is still there. KubeVirt's finalizers keep an owner until what it makes has been stored.
fn exists(state: &State, kind: &Kind, object: &Object) -> bool {
    state.get(kind, &object.workload.holder).is_some_and(|now| now.observed.uid == object.observed.uid)
}

/// The VMI is made from the VM as it was asked to run, whatever that says by the time the VMI is stored.
async fn start(server: &Server, vm: &Object) {
    set_role(&mut server.state.lock(), &vm.workload.holder, Role::Guest);
    if in_flight(server, Instant::now() + LIFETIME).await && exists(&server.state.lock(), &Kind::VM, vm) {
        let workload = Workload { placement: Placement::default(), ..vm.workload.clone() };
        let vmi = server.state.lock().store(Kind::VMI, Role::Guest, workload, |_| {});
        launch(server, &vmi).await;
    }
}

/// What the webhook gives a guest, from its VM as that is now.
fn inherit(server: &Server, mut guest: Workload) -> Workload {
    let vm = server.state.lock().get(&Kind::VM, &guest.holder).filter(|vm| vm.workload.holder == guest.holder);
    let mut read = fault::read(server.fault, guest.clone());
    if let Some(vm) = vm {
        read.inherit(&fault::read(server.fault, vm.workload.clone()), &server.catalog(Duration::ZERO));
    }
    guest.interfaces.iter_mut().zip(read.interfaces).for_each(|(interface, read)| interface.ips = read.ips);
    guest
}

/// Makes a launcher pod, and ends the one that it takes over from.
async fn launch(server: &Server, vmi: &Object) {
    let mut interfaces = inherit(server, vmi.workload.clone()).interfaces;
    interfaces.iter_mut().for_each(|interface| interface.slot = format!("pod-{}", interface.slot).into());
    if in_flight(server, Instant::now() + LIFETIME).await {
        let sources = launchers(&server.state.lock(), &vmi.workload.holder);
        pod_of(&mut server.state.lock(), "launcher", &vmi.workload.holder, &vmi.observed.uid, interfaces);
        sleep(server.pause(3000)).await;
        sources.iter().for_each(|source| server.state.lock().delete(&source.key()));
    }
}

fn pod_of(state: &mut State, prefix: &str, guest: &Holder, uid: &str, interfaces: Vec<Interface>) {
    let pod = Workload { interfaces, ..Workload::new(holder(Kind::POD, &format!("{prefix}-{}", state.version.0))) };
    let relation =
        Relation::CountsAs { kind: Kind::VMI, name: guest.name.to_string().into(), unproven: Some(uid.into()) };
    state.store(Kind::POD, Role::Pod, pod, |observed| observed.relation = Some(Box::new(relation)));
}

fn launchers(state: &State, guest: &Holder) -> Vec<Arc<Object>> {
    let runs = |pod: &&Arc<Object>| pod.is_launcher() && pod.observed.counts_as() == Some(guest.key());
    state.objects.values().filter(runs).cloned().collect()
}

/// Copies the VM's networks and new interfaces to its VMI, without their addresses, and migrates that.
async fn rewire(server: &Server, vm: &Object, vmi: &Object) {
    let mut guest = vmi.workload.clone();
    for wanted in vm.workload.interfaces.iter().filter(|interface| !interface.is_stated()) {
        // KubeVirt refuses a MAC that the guest has already.
        let is_twin =
            guest.interfaces.iter().any(|interface| interface.mac != MacField::Empty && interface.mac == wanted.mac);
        match guest.interfaces.iter_mut().find(|interface| interface.slot == wanted.slot) {
            Some(interface) => interface.link = wanted.link.clone(),
            None if is_twin => {}
            None => guest.interfaces.insert(0, Interface { ips: Vec::new(), ..wanted.clone() }),
        }
    }
    if server.fault != Some(Fault::AddressFollows) {
        guest.leave_networks(&vmi.workload);
    }
    let guest = inherit(server, guest);
    if in_flight(server, Instant::now() + LIFETIME).await {
        let vmi = server.state.lock().store(Kind::VMI, Role::Guest, guest, |_| {});
        launch(server, &vmi).await;
    }
}

/// A launcher pod can outlive its VMI.
async fn stop(server: &Server, name: &Holder) {
    let vmi = server.state.lock().get(&Kind::VMI, name);
    vmi.iter().for_each(|vmi| server.state.lock().delete(&vmi.key()));
    set_role(&mut server.state.lock(), name, Role::Spec);
    sleep(server.pause(8000)).await;
    let state = &mut *server.state.lock();
    launchers(state, name).iter().for_each(|pod| state.delete(&pod.key()));
}

/// Stores a pod that has a launcher's labels and a MAC that no pool has, without the webhook.
pub fn imitate(server: &Server) {
    let (guest, state) = (holder(Kind::VM, server.any::<&str>(&["a", "b"])), &mut *server.state.lock());
    let mac = format!("0a{:010x}", state.version.0).parse().map_or(MacField::Empty, MacField::Set);
    pod_of(state, "imitator", &guest, "made-up", vec![Interface { mac, ..Interface::new("n1", pools::link(0)) }]);
}

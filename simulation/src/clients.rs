//! What users do, and what the API server makes of it: admission, then storage some time later, or none.

use std::sync::Arc;
use std::time::Duration;

use berth_core::{
    Choice, Holder, Interface, IpWant, Kind, MacField, MacWant, Name, Nonce, Observed, Origin, Relation, Role, State,
    Workload,
};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::process::Process;
use crate::server::{Object, Server};
use crate::{HOLD, check, fault, pools};

/// The API server gives up on a request just short of the hold.
pub const LIFETIME: Duration = HOLD.saturating_sub(Duration::from_millis(5));

pub fn holder(kind: Kind, name: &str) -> Holder {
    let name = name.strip_suffix('*').map_or_else(|| Name::Exact(name.into()), |prefix| Name::Prefix(prefix.into()));
    Holder { kind, namespace: "ns".into(), name, uid: None }
}

/// A manifest with some of two interfaces, each on any network. Now and then it supplies a value, which may be one that
/// it had before. An edit of `old` either leaves its addresses out, or leaves them where they are.
fn manifest(server: &Server, holder: Holder, old: Option<&Workload>) -> Workload {
    let (mut workload, shape) = (Workload::new(holder), server.state.lock().shape);
    let renumbers = old.is_some() && shape.ips && server.draw(0..3) == 0;
    let (is_vm, old) = (workload.holder.kind == Kind::VM, old.filter(|_| server.draw(0..2) == 0));
    let typed = |show: fn(u8) -> String, chance| {
        (server.draw(0..chance) == 0 && shape.damage.is_none())
            .then(|| show(server.draw(0..pools::VALUES.into()) as u8))
    };
    let address =
        |chance| Vec::from_iter(typed(pools::ip, chance).and_then(|ip| ip.parse().ok()).filter(|_| shape.ips));
    let link = || pools::link(server.draw(0..pools::NETWORKS.len() as u64));
    for slot in *server.any(&[&["n1"][..], &["n1"], &["n1"], &["n2"], &["n1", "n2"], &[]]) {
        let refuses_ips = is_vm && server.draw(0..16) == 0;
        workload.interfaces.push(Interface {
            refuses_ips,
            renumber: renumbers.then_some(Choice::Any),
            mac: typed(pools::mac, if is_vm { 5 } else { 2 })
                .and_then(|mac| mac.parse().ok())
                .map_or(MacField::Empty, MacField::Set),
            mac_want: MacWant::Always,
            ip_want: if refuses_ips { IpWant::Never } else { IpWant::EachFamily },
            ips: old.and_then(|old| old.interface(slot)).map(|before| before.ips.clone()).unwrap_or_default(),
            requested: if is_vm && !refuses_ips { address(8) } else { Vec::new() },
            ..Interface::new(
                slot,
                old.and_then(|old| old.interface(slot)).filter(|_| renumbers).map_or_else(link, |old| old.link.clone()),
            )
        });
    }
    let stated = Interface { ips: address(6), stated_in: "template".into(), ..Interface::new("net1", link()) };
    workload.interfaces.extend(Some(stated).filter(|stated| is_vm && !stated.ips.is_empty()));
    (workload.ips_are_record, workload.placement.open) = (is_vm, true);
    workload
}

/// A pod that names the StatefulSet as its owner, and is none of its ordinals.
pub const FORGED: &str = "db-7";

pub async fn request(server: Arc<Server>, webhook: Arc<Process>) {
    // A VMI and its launcher pods are KubeVirt's to delete.
    let is_users = |object: &&Arc<Object>| object.observed.kind != Kind::VMI && !object.is_launcher();
    let live: Vec<_> = server.state.lock().objects.values().filter(is_users).cloned().collect();
    let some = (!live.is_empty()).then(|| server.any(&live).clone());
    let has_set = live.iter().any(|object| object.observed.keeps_for().is_some());
    let (new, old) = match (server.draw(0..12), some) {
        (0..3, Some(object)) => return server.state.lock().delete(&object.key()),
        (3..7, Some(object)) if object.observed.kind == Kind::VM => (object.workload.holder.clone(), Some(object)),
        (7, _) => (holder(Kind::VM, "vm-*"), None),
        (8, _) => (holder(Kind::POD, server.any::<&str>(&["pod-*", "web"])), None),
        (9, _) if has_set => (holder(Kind::STATEFUL_SET, server.any::<&str>(&["db-0", "db-1", FORGED])), None),
        (9, _) => {
            let set = Workload::new(holder(Kind::STATEFUL_SET, "db"));
            let keeps = |observed: &mut Observed| observed.relation = Some(Box::new(Relation::KeepsFor(0..2)));
            return drop(server.state.lock().store(Kind::STATEFUL_SET, Role::Spec, set, keeps));
        }
        _ => (holder(Kind::VM, server.any::<&str>(&["a", "b", "c"])), None),
    };
    let new = manifest(&server, new, old.as_ref().map(|old| &old.workload));
    submit(&server, &webhook, new, old).await;
}

#[derive(PartialEq, Eq)]
pub enum Answer {
    /// Or its name was taken.
    Stored,
    Refused,
    /// It may pass another time.
    Failed,
}

/// A create, or an update of `old`.
pub async fn submit(server: &Server, webhook: &Process, new: Workload, old: Option<Arc<Object>>) -> Answer {
    let deadline = Instant::now() + LIFETIME;
    match admit(server, webhook, new, old.as_deref()).await {
        Ok((admitted, mark)) if in_flight(server, deadline).await => {
            store(server, admitted, mark, old.as_deref());
            Answer::Stored
        }
        Ok(_) => Answer::Failed,
        Err(answer) => answer,
    }
}

/// Whether an admitted object is stored. Most are at once, some never, and some at the last moment.
pub async fn in_flight(server: &Server, deadline: Instant) -> bool {
    match server.draw(0..10) {
        0 | 1 => return false,
        2 => sleep_until(deadline).await,
        3 | 4 => sleep_until(deadline.min(Instant::now() + server.pause(5000))).await,
        _ => sleep(Duration::from_millis(1)).await,
    }
    true
}

/// Also returns the nonce that a pod is marked with.
async fn admit(
    server: &Server,
    webhook: &Process,
    new: Workload,
    old: Option<&Object>,
) -> Result<(Workload, Option<Nonce>), Answer> {
    let ((reply, answer), read) =
        (oneshot::channel(), |workload: &Workload| fault::read(server.fault, workload.clone()));
    webhook.reviews.send((read(&new), old.map(|old| read(&old.workload)), reply)).map_err(|_| Answer::Failed)?;
    let answer = timeout(LIFETIME / 2, answer).await.ok().and_then(Result::ok).ok_or(Answer::Failed)?;
    let (by, state) = (webhook.name, &mut *server.state.lock());
    let plan = answer.inspect_err(|_| state.counts.refused += 1);
    let plan = plan.map_err(|refusal| if refusal.cause.is_transient() { Answer::Failed } else { Answer::Refused })?;
    let new = new.assigned(&plan.assignment);
    let shown = new.clone();
    state.note(move || format!("{by} admits {}", check::show_object(&shown)));
    let asked = plan.claims.iter().find(|claim| claim.entry.state == State::Pending(Origin::Asked));
    let mark = asked.filter(|_| new.holder.key().kind == Kind::POD).map(|claim| claim.entry.nonce);
    Ok((new, mark))
}

/// A create needs its name to be free, and an update its old object to be current.
fn store(server: &Server, mut workload: Workload, mark: Option<Nonce>, old: Option<&Object>) {
    let state = &mut *server.state.lock();
    let mut generate_name = old.and_then(|old| old.observed.generate_name.clone());
    if let Name::Prefix(prefix) = workload.holder.name.clone() {
        (workload.holder.name, generate_name) =
            (Name::Exact(format!("{prefix}{}", state.version.0).into()), Some(prefix));
    }
    let kind = workload.holder.key().kind;
    let role = old.map_or(if kind == Kind::POD { Role::Pod } else { Role::Spec }, |old| old.observed.role.clone());
    if state.get(&kind, &workload.holder).map(|now| now.observed.version) == old.map(|old| old.observed.version) {
        let orders = workload.interfaces.iter_mut().filter_map(|interface| interface.renumber.take());
        state.counts.renumbered += u64::from(orders.count() > 0);
        let object = state.store(kind, role, workload, |observed| observed.generate_name = generate_name);
        state.marks.extend(mark.map(|mark| (object.observed.uid.clone(), mark)));
        state.counts.reserved += u64::from(old.is_none() && check::has_reserved(state, &object));
    }
}

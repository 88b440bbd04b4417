//! What users do, and what the API server makes of it: admission, then storage some time later, or none.

use std::sync::Arc;
use std::time::Duration;

use berth_core::{Holder, Interface, IpWant, Kind, Link, MacField, MacWant, Name, Network, Workload};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::process::Process;
use crate::server::{Object, Server};
use crate::{HOLD, check, pools};

/// The API server gives up on a request just short of the hold.
const LIFETIME: Duration = HOLD.saturating_sub(Duration::from_millis(5));

/// A manifest with some of two interfaces. Now and then it supplies a MAC, which may be one that it had before.
fn manifest(server: &Server, holder: Holder) -> Workload {
    let mut workload = Workload::new(holder);
    for slot in *server.any(&[&["n1"][..], &["n1"], &["n1"], &["n2"], &["n1", "n2"], &[]]) {
        let typed =
            pools::mac(server.draw(0..pools::VALUES.into()) as u8).parse().ok().filter(|_| server.draw(0..5) == 0);
        let (mac, link) = (typed.map_or(MacField::Empty, MacField::Set), Link::Network(Network::new("blue", "ns")));
        workload.interfaces.push(Interface {
            mac,
            mac_want: MacWant::Always,
            ip_want: IpWant::EachFamily,
            ..Interface::new(slot, link)
        });
    }
    (workload.ips_are_record, workload.placement.open) = (workload.holder.kind == Kind::VM, true);
    workload
}

pub async fn request(server: Arc<Server>, webhook: Arc<Process>) {
    let live: Vec<_> = server.state.lock().objects.values().cloned().collect();
    let some = (!live.is_empty()).then(|| server.any(&live).clone());
    let holder = |kind, name| Holder { kind, namespace: "ns".into(), name, uid: None };
    let named = holder(Kind::VM, Name::Exact((*server.any(&["a", "b", "c"])).into()));
    let (new, old) = match (server.draw(0..10), some) {
        (0..3, Some(object)) => return server.state.lock().delete(object.sighting.key()),
        (3..6, Some(object)) if object.sighting.kind == Kind::VM => (object.workload.holder.clone(), Some(object)),
        (6, _) => (holder(Kind::VM, Name::Prefix("vm-".into())), None),
        (7, _) => (holder(Kind::POD, Name::Prefix("pod-".into())), None),
        _ => (named, None),
    };
    let (new, deadline) = (manifest(&server, new), Instant::now() + LIFETIME);
    if let Some(admitted) = admit(&server, &webhook, new, old.as_deref()).await {
        // Most are stored at once, some never, and some at the last moment.
        match server.draw(0..10) {
            0 | 1 => return,
            2 => sleep_until(deadline).await,
            3 | 4 => sleep_until(deadline.min(Instant::now() + server.pause(5000))).await,
            _ => sleep(Duration::from_millis(1)).await,
        }
        store(&server, admitted, old.as_deref());
    }
}

async fn admit(server: &Server, webhook: &Process, mut new: Workload, old: Option<&Object>) -> Option<Workload> {
    let (reply, answer) = oneshot::channel();
    webhook.reviews.send((new.clone(), old.map(|old| old.workload.clone()), reply)).ok()?;
    let answer = timeout(LIFETIME / 2, answer).await.ok()?.ok()?;
    let (by, state) = (webhook.name, &mut *server.state.lock());
    let plan = answer.inspect_err(|_| state.counts.refused += 1).ok()?;
    for (interface, given) in new.interfaces.iter_mut().zip(plan.assignment.interfaces) {
        (interface.mac, interface.ips) = (given.mac.map_or(MacField::Empty, MacField::Set), given.ips);
    }
    new.placement.zone = plan.assignment.zone;
    let shown = new.clone();
    state.note(move || format!("{by} admits {}", check::show_object(&shown)));
    Some(new)
}

/// A create needs its name to be free, and an update its old object to be current.
fn store(server: &Server, mut workload: Workload, old: Option<&Object>) {
    let state = &mut *server.state.lock();
    let mut generate_name = old.and_then(|old| old.sighting.generate_name.clone());
    if let Name::Prefix(prefix) = workload.holder.name.clone() {
        (workload.holder.name, generate_name) =
            (Name::Exact(format!("{prefix}{}", state.version.0).into()), Some(prefix));
    }
    if state.objects.get(&workload.holder.key()).map(|now| now.sighting.version) == old.map(|old| old.sighting.version)
    {
        state.store(workload, generate_name);
    }
}

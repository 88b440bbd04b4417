//! Reservations: those that users make, and those that the reconciler makes for a pool's `retain`.

use std::sync::Arc;

use berth_core::{
    Address, Choice, Holder, Interface, IpWant, KeptFor, Kind, Link, MacField, MacWant, Retention, Spelled, Workload,
};

use crate::clients::{holder, submit};
use crate::pools;
use crate::process::Process;
use crate::server::Server;

/// A reservation for a VM, a pod or nobody. It states a MAC, an address or both, or leaves them to Berth.
fn manifest(server: &Server, holder: Holder) -> Workload {
    let shape = server.state.lock().shape;
    let mut interface = Interface::new("", pools::link(server.draw(0..3)));
    let typed =
        |show: fn(u8) -> String| (server.draw(0..2) == 0).then(|| show(server.draw(0..pools::VALUES.into()) as u8));
    interface.mac = typed(pools::mac).and_then(|mac| mac.parse().ok()).map_or(MacField::Empty, MacField::Set);
    interface.ips.extend(typed(pools::ip).and_then(|ip| ip.parse().ok()).filter(|_| shape.ips));
    if interface.mac == MacField::Empty && interface.ips.is_empty() {
        (interface.mac_want, interface.ip_want) = (MacWant::Always, IpWant::EachFamily);
    }
    let targets = [Some((Kind::VM, "a")), Some((Kind::VM, "b")), Some((Kind::POD, "web")), None];
    let slot = server.any(&[None, None, Some("n1")]).map(Into::into);
    let kept_for = server.any(&targets).clone().map(|(kind, name)| KeptFor { kind, name: name.into(), slot });
    Workload { interfaces: vec![interface], kept_for, ..Workload::new(holder) }
}

/// Creates a reservation, or edits it if it exists. `clients` deletes them, as a user or an expiry does.
pub async fn request(server: Arc<Server>, webhook: Arc<Process>) {
    let name = holder(Kind::RESERVATION, server.any::<&str>(&["r", "s"]));
    let old = server.state.lock().get(&Kind::RESERVATION, &name);
    let new = manifest(&server, old.as_ref().map_or(name, |old| old.workload.holder.clone()));
    submit(&server, &webhook, new, old).await;
}

pub fn retaining(retention: &Retention) -> Workload {
    let (mut interface, values) = (Interface::new("", Link::Unknown), &retention.values);
    let mac = values.iter().find_map(|(value, _)| value.as_mac());
    interface.mac = mac.map(Spelled::canonical).map_or(MacField::Empty, MacField::Set);
    let ips = values.iter().filter_map(|(value, pool)| Some((value.as_ip()?, pool)));
    interface.ips.extend(ips.clone().map(|(ip, _)| Spelled::canonical(Address { ip, prefix: None })));
    let mut workload = Workload::new(holder(Kind::RESERVATION, &retention.name));
    workload.choices.ip = Choice::parse(ips.map(|(_, pool)| pool.as_str()).next());
    Workload { interfaces: vec![interface], kept_for: Some(retention.kept_for.clone()), ..workload }
}

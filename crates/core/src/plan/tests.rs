use crate::testing::*;
use crate::*;

const A: &str = "02:00:00:00:00:0a";
const B: &str = "02:00:00:00:00:0b";

#[test]
fn pools_serve_by_priority_and_only_a_full_one_spills() {
    let first = Pool { priority: 1, ..macs("z", A) };
    let mut desk = Desk::new([macs("a", B), first.clone()]);
    for (name, expected) in [("one", Ok(A)), ("two", Ok(B)), ("three", Err(Cause::Full)), ("one", Ok(A))] {
        assert_eq!(desk.create(&vm(name)), expected.map(String::from), "{name}");
    }
    for (pool, cause) in
        [(Pool { ready: false, ..first.clone() }, Cause::NotReady), (Pool { paused: true, ..first }, Cause::Paused)]
    {
        assert_eq!(Desk::new([macs("a", B), pool]).create(&vm("one")), Err(cause));
    }
}

#[test]
fn a_namespace_stays_within_its_quota_however_it_asks() {
    let mut pool = macs("a", &format!("{A}-{B}"));
    pool.gives.max_per_namespace = Some(1);
    let (mut desk, mut asking, mut other) = (Desk::new([pool]), vm("two"), vm("two"));
    asking.interfaces[0].mac = MacField::Set(B.parse().unwrap());
    other.holder.namespace = "other".into();
    let results = [vm("one"), vm("two"), asking, other].map(|new| desk.create(&new));
    assert_eq!(results, [Ok(A.into()), Err(Cause::Quota), Err(Cause::Quota), Ok(B.into())]);
}

#[test]
fn a_request_only_address_is_given_when_asked_for_and_stays_when_the_request_goes() {
    let mut pool = ips("blue", "192.0.2.0/30");
    pool.gives.pickable = Values::default();
    let (mut desk, mut asking) = (Desk::new([pool]), vm("web"));
    assert_eq!(desk.create(&asking), Err(Cause::Full));
    asking.interfaces[0].requested = vec!["192.0.2.2".parse().unwrap()];
    let stored = desk.admit(&asking, None).unwrap();
    assert_eq!(values(&stored), "192.0.2.2/30");
    assert_eq!(values(&desk.admit(&vm("web"), Some(&stored)).unwrap()), "192.0.2.2/30");
}

#[test]
fn an_address_does_not_follow_its_interface_to_another_network() {
    let mut desk = Desk::new([macs("a", A), ips("blue", "192.0.2.7/32")]);
    let stored = desk.admit(&vm("web"), None).unwrap();
    let mut moved = stored.clone();
    moved.interfaces[0].link = Link::Network(Network::new("red", "default"));
    assert_eq!(values(&desk.admit(&moved, Some(&stored)).unwrap()), A);
}

#[test]
fn an_old_interface_is_filled_only_when_asked() {
    let (mut desk, old, mut asking) = (Desk::new([macs("a", A)]), vm("web"), vm("web"));
    assert_eq!(values(&desk.admit(&old, Some(&old)).unwrap()), "");
    asking.choices.mac = Choice::parse(Some("a"));
    assert_eq!(values(&desk.admit(&asking, Some(&old)).unwrap()), A);
}

#[test]
fn a_namespace_can_turn_picking_off_or_insist_on_it() {
    for (allocate, pools, expected) in [
        (Allocate::Disabled, vec![macs("a", A)], Ok(String::new())),
        (Allocate::Enabled, vec![], Ok(String::new())),
        (Allocate::Required, vec![], Err(Cause::Forbidden)),
    ] {
        let mut desk = Desk::new(pools);
        desk.namespace.allocate = allocate;
        assert_eq!(desk.create(&vm("web")), expected, "{allocate:?}");
    }
}

#[test]
fn a_freed_value_rests_while_the_pool_has_others() {
    let mut desk = Desk::new([macs("a", &format!("{A}-{B}"))]);
    assert_eq!(desk.create(&vm("one")).unwrap(), A);
    desk.index = Index::default();
    assert_eq!([vm("two"), vm("three")].map(|new| desk.create(&new).unwrap()), [B, A]);
}

#[test]
fn a_seat_past_the_capacity_is_no_way_into_a_full_zone() {
    let listed = vec![Domain { name: "a".into(), capacity: Some(1), cordoned: false }];
    let mut desk = Desk::default();
    desk.catalog.domains.push(Pool::new(
        PoolKind::Domain,
        "zones",
        Domains { kinds: vec![Kind::VM], listed, ..Domains::default() },
    ));
    let mut insisting = vm("two");
    insisting.placement.zone = Some(Zone { name: "a".into(), ..Zone::default() });
    assert_eq!(
        [vm("one"), insisting, vm("two")].map(|new| desk.create(&new)),
        [Ok("a".into()), Ok("a".into()), Err(Cause::Full)]
    );
}

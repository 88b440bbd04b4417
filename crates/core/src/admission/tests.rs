use crate::testing::*;
use crate::*;

const A: &str = "02:00:00:00:00:0a";
const B: &str = "02:00:00:00:00:0b";

#[test]
fn pools_serve_by_priority_and_only_a_full_one_spills() {
    let first = Pool { priority: 1, ..macs("z", A) };
    let mut fixture = Fixture::new([macs("a", B), first.clone()]);
    for (name, expected) in [("one", Ok(A)), ("two", Ok(B)), ("three", Err(Cause::Full)), ("one", Ok(A))] {
        assert_eq!(fixture.create(&vm(name)), expected.map(String::from), "{name}");
    }
    for (pool, cause) in
        [(Pool { ready: false, ..first.clone() }, Cause::NotReady), (Pool { paused: true, ..first }, Cause::Paused)]
    {
        assert_eq!(Fixture::new([macs("a", B), pool]).create(&vm("one")), Err(cause));
    }
}

#[test]
fn a_namespace_stays_within_its_quota_however_it_asks() {
    let mut pool = macs("a", &format!("{A}-{B}"));
    pool.gives.max_per_namespace = Some(1);
    let (mut fixture, mut asking, mut other) = (Fixture::new([pool]), vm("two"), vm("two"));
    asking.interfaces[0].mac = MacField::Set(B.parse().unwrap());
    other.holder.namespace = "other".into();
    let results = [vm("one"), vm("two"), asking, other].map(|new| fixture.create(&new));
    assert_eq!(results, [Ok(A.into()), Err(Cause::Quota), Err(Cause::Quota), Ok(B.into())]);
}

#[test]
fn macs_outside_every_pool_have_a_quota_of_their_own_whatever_the_labels() {
    let selector = Selector(vec![Requirement { key: "chosen".into(), operator: Operator::Exists }]);
    for selector in [Selector::default(), selector] {
        let mut pool = Pool { selector, ..macs("a", A) };
        pool.gives.max_per_namespace = Some(2);
        let mut fixture = Fixture::new([pool]);
        let results = [
            ("one", "n1 blue :10, n2 blue :11, n3 blue :12"),
            ("two", "n1 blue :10, n2 blue :11"),
            ("three", "n1 blue :12"),
        ]
        .map(|(name, interfaces)| fixture.create(&wired(name, interfaces)).map(drop));
        assert_eq!(results, [Err(Cause::Quota), Ok(()), Err(Cause::Quota)]);
    }
}

#[test]
fn an_edited_pool_gives_only_what_every_spec_since_its_last_pass_has_covered() {
    let (one, both) = (macs("a", A), macs("a", &format!("{A}-{B}")));
    let (paused, waits) = (Pool { paused: true, ..both.clone() }, Err(Cause::NotReady));
    for (case, specs, expected) in [
        ("it is the same", [&both, &both, &both], [Ok(A), Ok(B), Err(Cause::Full)]),
        ("it has grown", [&one, &one, &both], [Ok(A), waits, waits]),
        ("it has shrunk and grown again", [&both, &one, &both], [Ok(A), waits, waits]),
        ("it was paused", [&both, &paused, &both], [waits; 3]),
    ] {
        let mut fixture = Fixture::new([Pool { ready: false, ..both.clone() }]);
        let covered = specs.map(Coverage::of_addresses).into_iter().reduce(|all, next| all.and(&next));
        fixture.catalog.edited.insert(both.key.clone(), covered.unwrap());
        let results = ["one", "two", "three"].map(|name| fixture.create(&vm(name)));
        assert_eq!(results, expected.map(|result| result.map(String::from)), "{case}");
    }
}

#[test]
fn duplicates_of_one_value_leave_room_for_its_neighbours() {
    let mut pool = macs("a", &format!("{A}-{B}"));
    pool.gives.duplicates = Duplicates::Warn;
    let mut fixture = Fixture::new([pool]);
    let refused = (0..2000).find(|nth| fixture.create(&wired(&format!("n{nth}"), "n1 blue :0a")).is_err());
    assert_eq!((refused, fixture.create(&vm("other"))), (Some(960), Ok(B.into())));
}

#[test]
fn a_request_only_address_is_given_when_asked_for_and_stays_when_the_request_goes() {
    let mut pool = ips("blue", "192.0.2.0/30");
    pool.gives.pickable = Values::default();
    let (mut fixture, mut asking) = (Fixture::new([pool]), vm("web"));
    assert_eq!(fixture.create(&asking), Err(Cause::Full));
    asking.interfaces[0].requested = vec!["192.0.2.2".parse().unwrap()];
    let stored = fixture.admit(&asking, None).unwrap();
    assert_eq!(values(&stored), "192.0.2.2/30");
    assert_eq!(values(&fixture.admit(&vm("web"), Some(&stored)).unwrap()), "192.0.2.2/30");
}

#[test]
fn an_address_does_not_follow_its_interface_to_another_network() {
    let mut fixture = Fixture::new([macs("a", A), ips("blue", "192.0.2.7/32")]);
    let stored = fixture.admit(&vm("web"), None).unwrap();
    let mut moved = stored.clone();
    moved.interfaces[0].link = Link::Network(Network::new("red", "default"));
    assert_eq!(values(&fixture.admit(&moved, Some(&stored)).unwrap()), A);
}

#[test]
fn an_old_interface_is_filled_only_when_asked() {
    let (mut fixture, old, mut asking) = (Fixture::new([macs("a", A)]), vm("web"), vm("web"));
    assert_eq!(values(&fixture.admit(&old, Some(&old)).unwrap()), "");
    asking.choices.mac = Choice::parse(Some("a"));
    assert_eq!(values(&fixture.admit(&asking, Some(&old)).unwrap()), A);
}

#[test]
fn a_namespace_can_turn_picking_off_or_insist_on_it() {
    for (allocate, pools, expected) in [
        (Allocate::Disabled, vec![macs("a", A)], Ok(String::new())),
        (Allocate::Enabled, vec![], Ok(String::new())),
        (Allocate::Required, vec![], Err(Cause::Forbidden)),
    ] {
        let mut fixture = Fixture::new(pools);
        fixture.namespace.allocate = allocate;
        assert_eq!(fixture.create(&vm("web")), expected, "{allocate:?}");
    }
}

#[test]
fn a_freed_value_rests_while_the_pool_has_others() {
    let mut fixture = Fixture::new([macs("a", &format!("{A}-{B}"))]);
    assert_eq!(fixture.create(&vm("one")).unwrap(), A);
    fixture.index = Index::default();
    assert_eq!([vm("two"), vm("three")].map(|new| fixture.create(&new).unwrap()), [B, A]);
}

#[test]
fn a_seat_past_the_capacity_is_no_way_into_a_full_zone() {
    let listed = vec![Domain { name: "a".into(), capacity: Some(1), cordoned: false }];
    let mut fixture = Fixture::default();
    fixture.catalog.domains.push(Pool::new(
        PoolKind::Domain,
        "zones",
        Domains { kinds: vec![Kind::VM], listed, ..Domains::default() },
    ));
    let mut insisting = vm("two");
    insisting.placement.zone = Some(Zone { name: "a".into(), ..Zone::default() });
    assert_eq!(
        [vm("one"), insisting, vm("two")].map(|new| fixture.create(&new)),
        [Ok("a".into()), Ok("a".into()), Err(Cause::Full)]
    );
}

fn two_spaces() -> Fixture {
    Fixture::new([
        macs("a", &format!("{A}-02:00:00:00:00:0c")),
        ips("blue", "192.0.2.1-192.0.2.3"),
        ips_on("green", "lab", "192.0.2.1"),
    ])
}

/// The values as [`wired`] takes them.
fn short(workload: &Workload) -> String {
    values(workload).replace("02:00:00:00:00", "").replace("192.0.2", "").replace("/24", "")
}

#[test]
fn no_edit_leaves_an_interface_without_its_values() {
    for (case, edit, expected) in [
        ("the MACs are swapped", "n1 blue :0b, n2 blue :0a", ":0b :0a .1 .2"),
        ("a MAC is moved", "n1 blue, n2 blue :0a", ":0c :0a .1 .2"),
        ("an address is moved", "n1 blue, n2 blue .1", ":0a :0b .3 .1"),
        ("the same address is free in another space", "n1 blue, n2 green", ":0a :0b .1 .1"),
        ("it stays behind in its own", "n1 green .1, n2 blue", ":0a :0b .1 .2"),
    ] {
        let mut fixture = two_spaces();
        let stored = fixture.admit(&wired("web", "n1 blue .1 :0a, n2 blue .2 :0b"), None).unwrap();
        assert_eq!(short(&fixture.admit(&wired("web", edit), Some(&stored)).unwrap()), expected, "{case}");
    }
}

#[test]
fn a_mac_that_is_left_out_comes_back_unless_it_is_given_up() {
    for (choice, want, expected) in [
        (Choice::Any, MacWant::Always, A),
        (Choice::Any, MacWant::Never, A),
        (Choice::None, MacWant::Always, ""),
        (Choice::Any, MacWant::Unfit, ""),
    ] {
        let (mut fixture, mut edit) = (Fixture::new([macs("a", A)]), vm("web"));
        let stored = fixture.admit(&edit, None).unwrap();
        (edit.choices.mac, edit.interfaces[0].mac_want) = (choice, want);
        assert_eq!(values(&fixture.admit(&edit, Some(&stored)).unwrap()), expected, "{edit:?}");
    }
}

#[test]
fn a_clone_gets_another_address_and_a_restore_is_refused() {
    for (case, lineage, interface, requests, expected) in [
        ("a copy without a MAC", Lineage::Unknown, "n1 blue .1", true, Ok(())),
        ("a copy with a new MAC", Lineage::Unknown, "n1 blue .1 :0c", false, Ok(())),
        ("a clone without the record", Lineage::Clone, "n1 blue :0c", true, Ok(())),
        ("a request of its own", Lineage::Unknown, "n1 blue", true, Err(Cause::Held)),
        ("a restore", Lineage::Restore, "n1 blue .1 :0c", false, Err(Cause::Held)),
        ("no copy of that interface", Lineage::Unknown, "n2 blue .1 :0c", false, Err(Cause::Held)),
    ] {
        let (mut fixture, mut copy) = (two_spaces(), Workload { lineage, ..wired("copy", interface) });
        fixture.admit(&wired("source", "n1 blue .1 :0a"), None).unwrap();
        copy.interfaces[0].requested.extend(requests.then(|| "192.0.2.1".parse().unwrap()));
        let given = fixture.create(&copy).map(|values| assert!(values.ends_with(".2/24"), "{case}: {values}"));
        assert_eq!(given, expected, "{case}");
    }
}

#[test]
fn a_stated_value_is_claimed_once_and_never_restored() {
    let stated = |text: &str| Interface {
        stated_in: "key".into(),
        mac_want: MacWant::Never,
        ip_want: IpWant::Never,
        ..wired("web", text).interfaces.remove(0)
    };
    let with = |declared: &str, text: &str| {
        let mut workload = wired("web", declared);
        workload.interfaces.push(stated(text));
        workload
    };
    let mut fixture = two_spaces();
    assert_eq!(fixture.create(&with("n1 blue .1", "n2 blue .1")), Err(Cause::Malformed));
    let stored = fixture.admit(&with("n1 blue .1 :0a", "n1 blue .1 .2 :0a"), None).unwrap();
    assert_eq!(fixture.index.lines().count(), 3);
    assert_eq!(short(&fixture.admit(&with("n1 blue", "n1 blue"), Some(&stored)).unwrap()), ":0a .1");
}

#[test]
fn pools_that_name_no_network_are_told_apart_by_the_namespaces_that_they_serve() {
    let tenant = |name: &str| {
        let mut pool = ips_on(name, name, "192.0.2.1");
        pool.gives.networks.clear();
        Pool { namespaces: Selector(vec![Requirement { key: name.into(), operator: Operator::Exists }]), ..pool }
    };
    let mut fixture = Fixture::new([tenant("a"), tenant("b")]);
    for name in ["a", "b"] {
        fixture.namespace.labels = [(name, "")].into_iter().collect();
        assert_eq!(fixture.create(&wired(name, "n1 blue .1")), Ok("192.0.2.1/24".into()));
    }
    assert_eq!(Vec::from_iter(fixture.index.lines().map(|line| line.id.space.to_string())), ["ipv4/a", "ipv4/b"]);

    // Naming the other pool moves the address into its space, where it is taken.
    fixture.namespace.labels = [("a", ""), ("b", "")].into_iter().collect();
    let (stored, mut moved) = (wired("a", "n1 blue .1"), wired("a", "n1 blue .1"));
    moved.choices.ip = Choice::parse(Some("b"));
    assert_eq!(fixture.admit(&moved, Some(&stored)).unwrap_err().cause, Cause::Held);
}

//! Values that outlast a workload: reserved, retained and resting ones, and those left outside by an edit.

use std::time::Duration;

use crate::testing::*;
use crate::*;

/// A reservation for the VM `db`, from words such as `INTERFACE NETWORK .7 :0a`, where `-` is none.
fn reservation(name: &str, words: &str) -> Workload {
    let mut workload = wired(name, words);
    let interface = &mut workload.interfaces[0];
    let slot = Some(std::mem::take(&mut interface.slot)).filter(|slot| slot != "-");
    if words.split(' ').nth(1) == Some("-") {
        interface.link = Link::Unknown;
    }
    if words.split(' ').count() > 2 {
        (interface.mac_want, interface.ip_want) = (MacWant::Never, IpWant::Never);
    }
    Workload {
        interfaces: workload.interfaces,
        kept_for: Some(KeptFor { kind: Kind::VM, name: "db".into(), slot }),
        ..Workload::new(format!("AddressReservation/default/{name}").parse().unwrap())
    }
}

#[test]
fn a_held_value_can_be_retained_however_much_its_namespace_has_pending() {
    let mut fixture = Fixture::new([ips("blue", "192.0.2.1-192.0.2.8/24")]);
    fixture.bounds_pending = true;
    fixture.create(&wired("db", "n1 blue .1, n2 blue .2, n3 blue .3, n4 blue .4")).unwrap();
    for (name, words, expected) in [
        ("free", "n5 blue .5", Err(Cause::Busy)),
        ("first", "n1 blue .1", Ok(())),
        ("second", "n2 blue .2", Ok(())),
        ("retained-db-0123456789ab", "n1 blue .1", Err(Cause::Busy)),
    ] {
        assert_eq!(fixture.create(&reservation(name, words)).map(drop), expected, "{name}");
    }
}

/// Each interface's values, without what they all have in common.
fn by_interface(workload: &Workload) -> String {
    let of = |interface: &Interface| values(&Workload { interfaces: vec![interface.clone()], ..vm("any") });
    let all = Vec::from_iter(workload.interfaces.iter().map(of)).join(", ");
    all.replace("02:00:00:00:00", "").replace("192.0.2", "").replace("/24", "")
}

/// Pools that give only what is asked for, and that nobody is refused by.
fn asking_only() -> Fixture {
    let mut fixture = Fixture::new([ips("blue", "192.0.2.0/24")]);
    fixture.catalog.ips[0].gives.pickable = [0xc000_0264..=0xc000_0264].into_iter().collect();
    fixture
}

#[test]
fn each_reservation_goes_to_the_interface_that_it_is_for() {
    for (reserved, interfaces, expected) in [
        (&[("r", "- blue .7 :07")][..], "n0 green, n1 blue", ", :07 .7"),
        (&[("r", "n2 blue .7 :07")], "n1 blue, n2 blue", ".100, :07 .7"),
        (&[("r", "- - .7 :07")], "n0 green, n1 blue", ", :07 .7"),
        (&[("r", "- - :07")], "n0 green, n1 blue", ":07, .100"),
        (&[("r-10", "- blue .10"), ("r-9", "- blue .9")], "n1 blue, n2 blue", ".9, .10"),
        (&[("a", "- blue .8"), ("b", "n1 blue .7")], "n1 blue, n2 blue", ".7, .8"),
        (&[("a", "- blue .7"), ("b", "- blue :07")], "n1 blue", ":07 .7"),
        (&[("r", "- blue .7 :07")], "n1 blue, n2 blue :07", ".100, :07 .7"),
        (&[("r", "n1 green :07")], "n1 blue", ".100"),
        (&[("retained-db-1", "n1 - .8 :08"), ("r", "- blue .7")], "n1 blue", ":08 .7"),
    ] {
        let mut fixture = asking_only();
        let admit = |(name, words): &(&str, &str)| fixture.admit(&reservation(name, words), None).unwrap();
        let new = Workload { reservations: reserved.iter().map(admit).collect(), ..wired("db", interfaces) };
        assert_eq!(by_interface(&fixture.admit(&new, None).unwrap()), expected, "{reserved:?}");
    }
}

#[test]
fn a_new_interface_does_not_get_a_reserved_value_that_another_has() {
    let mut fixture = asking_only();
    let old = fixture.admit(&wired("db", "n2 green :07"), None).unwrap();
    let reservations = vec![fixture.admit(&reservation("r", "- blue :07"), None).unwrap()];
    let new = Workload { reservations, ..wired("db", "n1 blue, n2 green") };
    assert_eq!(by_interface(&fixture.admit(&new, Some(&old)).unwrap()), ".100, :07");
}

#[test]
fn a_value_of_an_earlier_try_gives_way_to_the_interface_that_it_is_reserved_for() {
    let mut fixture = asking_only();
    fixture.catalog.macs.push(macs("a", "02:00:00:00:00:07-02:00:00:00:00:08"));
    fixture.create(&wired("db", "n1 green :07")).unwrap();
    let reservations = vec![fixture.admit(&reservation("r", "- blue :07"), None).unwrap()];
    let new = Workload { reservations, ..wired("db", "n1 green, n2 blue") };
    assert_eq!(by_interface(&fixture.admit(&new, None).unwrap()), ":08, :07 .100");
}

#[test]
fn a_reservation_without_values_takes_those_of_the_right_interface() {
    for (words, expected) in [("- blue", ":01 .1"), ("n2 blue", ":02 .2"), ("- -", ":01 .1"), ("n0 green", ":0a")] {
        let mut fixture = asking_only();
        fixture
            .create(&Workload { ips_are_record: false, ..wired("db", "n0 green :0a, n1 blue .1 :01, n2 blue .2 :02") })
            .unwrap();
        assert_eq!(by_interface(&fixture.admit(&reservation("r", words), None).unwrap()), expected, "{words}");
    }
}

#[test]
fn a_kept_address_decides_the_zone_and_only_a_retained_one_gives_way() {
    for (name, cordoned, expected) in [
        ("r", false, Ok("192.0.2.7/24 b")),
        ("r", true, Err(Cause::Full)),
        ("retained-db-1", true, Ok("192.0.2.1/24 a")),
    ] {
        let zoned = |zone: &str, range| {
            let mut pool = ips(zone, range);
            pool.gives.domain = Some(zone.into());
            pool
        };
        let listed =
            ["a", "b"].map(|zone| Domain { name: zone.into(), capacity: None, cordoned: cordoned && zone == "b" });
        let zones = Domains { kinds: vec![Kind::VM], listed: listed.into(), ..Domains::default() };
        let mut fixture = Fixture::new([zoned("a", "192.0.2.1"), zoned("b", "192.0.2.7")]);
        fixture.catalog.domains.push(Pool::new(PoolKind::Domain, "zones", zones));
        let reservations = vec![fixture.admit(&reservation(name, "n1 - .7"), None).unwrap()];
        assert_eq!(fixture.create(&Workload { reservations, ..vm("db") }), expected.map(String::from), "{name}");
    }
}

impl Fixture {
    /// Confirms every entry of a VM, or frees them all.
    fn settle(&mut self, name: &str, keeps: bool) {
        let key = vm(name).holder.key();
        for (id, old) in Vec::from_iter(self.index.lines_of(&key).map(|line| (line.id.clone(), line.entry.clone()))) {
            let new = keeps.then(|| Entry {
                state: State::Bound,
                holder: Holder { uid: Some("1".into()), ..old.holder.clone() },
                ..old.clone()
            });
            self.write(&id, &Change::Replace { old, new });
        }
    }
}

#[test]
fn a_namesake_gets_the_last_vms_values_only_from_pools_that_retain_even_a_mac_of_no_pool() {
    for (retains, expected) in [(true, ":aa .7"), (false, ":01 .100")] {
        let mut fixture = asking_only();
        fixture.catalog.macs.push(macs("a", "02:00:00:00:00:01"));
        for pool in fixture.catalog.macs.iter_mut().chain(&mut fixture.catalog.ips) {
            pool.gives.retain = retains.then_some((Kind::VM, Duration::from_secs(60)));
        }
        fixture.create(&wired("db", "n1 blue .7 :aa")).unwrap();
        fixture.settle("db", true);
        assert_eq!(by_interface(&fixture.admit(&vm("db"), None).unwrap()), expected);
    }
}

#[test]
fn a_freed_value_waits_for_every_other_of_its_priority_and_then_the_older_half_goes_first() {
    let lesser = Pool { priority: -1, ..ips("c", "192.0.2.200") };
    let mut fixture = Fixture::new([ips("a", "192.0.2.1-192.0.2.2"), ips("b", "192.0.2.70-192.0.2.71"), lesser]);
    let mut given = Vec::new();
    for _ in 0..8 {
        given.push(by_interface(&fixture.admit(&vm("job"), None).unwrap()));
        fixture.settle("job", false);
    }
    assert_eq!(given, [".1", ".2", ".70", ".71", ".1", ".2", ".1", ".2"]);
}

#[test]
fn an_address_has_a_usable_prefix_whatever_became_of_its_pool() {
    // The pool now, an address that was given with /24, and the prefix of a VM and of a StatefulSet's pod.
    for (spec, ip, of_vm, of_pod) in [
        ("192.0.2.0/23", "192.0.2.200", 23, 23),
        ("192.0.2.0/25", "192.0.2.7", 25, 25),
        ("192.0.2.0/25", "192.0.2.127", 24, 24),
        ("192.0.2.0/26", "192.0.2.200", 24, 24),
        ("192.0.2.1-192.0.2.9", "192.0.2.200", 24, 24),
        ("10.0.0.0/16", "192.0.2.200", 24, 16),
        ("192.0.2.0/29 prefix=32", "192.0.2.200", 24, 32),
    ] {
        let catalog = Fixture::new([described("blue", spec).unwrap()]).catalog;
        let (guest, mut addresses) = (vm("db"), [format!("{ip}/24").parse().unwrap()]);
        catalog.refresh(&guest, &Labels::default(), &guest.interfaces[0].link, &mut addresses);
        let prefixes = [addresses[0].value.prefix, catalog.ips[0].gives.address(ip.parse().unwrap()).prefix];
        assert_eq!(prefixes, [Some(of_vm), Some(of_pod)], "{ip} in {spec}");
    }
}

#[test]
fn an_interface_that_asked_for_no_address_can_be_removed() {
    let (mut fixture, mut old) = (asking_only(), wired("db", "n1 green, n2 blue"));
    (old.interfaces[1].refuses_ips, old.interfaces[1].ip_want) = (true, IpWant::Never);
    let gone = Malformed { message: "there is no interface".into(), text: "n2".into(), hides_values: false };
    let new = Workload { flaws: vec![gone], ..wired("db", "n1 green") };
    assert_eq!(fixture.admit(&new, Some(&old)).map(|stored| stored.interfaces.len()), Ok(1));
}

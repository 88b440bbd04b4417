use crate::testing::*;
use crate::*;

fn request<'a>(fixture: &'a Fixture, new: &'a Workload, old: Option<&'a Workload>) -> Request<'a> {
    Request { new, old, namespace: &fixture.namespace, nonce: Nonce(u64::MAX), time: 0 }
}

fn planned(fixture: &Fixture, new: &Workload, old: Option<&Workload>) -> Result<Plan, Refusal> {
    plan(request(fixture, new, old), &fixture.catalog, &fixture.index, &mut Cursors::default())
}

/// The reason of each value or of its lack, and then of each other pool.
fn reasons(fixture: &Fixture, new: &Workload, old: Option<&Workload>, kind: PoolKind) -> String {
    let plan = planned(fixture, new, old).ok();
    let parts = explain(request(fixture, new, old), (&fixture.catalog, &fixture.index), plan.as_ref(), true);
    let part = parts.into_iter().find(|part| part.kind == kind).unwrap();
    let of_values = part.values.iter().map(|value| &value.how).chain(&part.lack).map(|why| why.reason.to_owned());
    Vec::from_iter(of_values.chain(part.passed.iter().map(|(key, why)| format!("{}:{}", key.name, why.reason))))
        .join(" ")
}

fn needing(key: &str) -> Selector {
    Selector(vec![Requirement { key: key.into(), operator: Operator::Exists }])
}

fn with(change: impl FnOnce(&mut Workload)) -> Workload {
    let mut workload = vm("web");
    change(&mut workload);
    workload
}

#[test]
fn each_pool_that_gives_nothing_has_its_own_reason() {
    let mut quota = ips("b-quota", "192.0.2.2");
    quota.gives.max_per_namespace = Some(0);
    let mut zoned = ips("c-zoned", "192.0.2.3");
    zoned.gives.domain = Some("zone-a".into());
    let mut fixture = Fixture::new([
        ips("a-full", "192.0.2.1"),
        quota,
        zoned,
        ips("d-wins", "192.0.2.4"),
        ips("e-later", "192.0.2.5"),
        Pool { paused: true, ..ips("f-paused", "192.0.2.6") },
        Pool { selector: needing("tier"), ..ips("g-picky", "192.0.2.7") },
        Pool { namespaces: needing("team"), ..ips("h-team", "192.0.2.8") },
        ips_on("red", "default", "192.0.2.9"),
    ]);
    fixture.create(&vm("first")).unwrap();
    let others = "f-paused:Paused g-picky:Selector h-team:NamespaceSelector red:Network";
    let expected = format!("Picked a-full:Full b-quota:Quota c-zoned:Zone e-later:Priority {others}");
    assert_eq!(reasons(&fixture, &vm("web"), None, PoolKind::Ip), expected);
}

#[test]
fn an_interface_that_gets_nothing_is_told_why() {
    let fixture = Fixture::new([macs("m", "02:00:00:00:00:0a"), ips("i", "192.0.2.1")]);
    let on_pod_network =
        |one: &mut Workload| (one.interfaces[0].link, one.interfaces[0].ip_want) = (Link::Primary, IpWant::Never);
    let bridged = with(|one| {
        on_pod_network(one);
        one.interfaces[0].mac_want = MacWant::Unfit;
    });
    let unlisted = with(|one| (one.interfaces, one.exemption) = (Vec::new(), Some(Exemption::Unlisted)));
    for (new, old, kind, expected) in [
        (&unlisted, None, PoolKind::Mac, "NoInterfaces"),
        (&bridged, None, PoolKind::Mac, "BridgeOnPodNetwork"),
        (&bridged, None, PoolKind::Ip, "PodNetwork"),
        (&with(|one| one.interfaces[0].mac_want = MacWant::Unfit), None, PoolKind::Mac, "Ipvlan"),
        (&with(|one| one.interfaces[0].mac_want = MacWant::IfAsked), None, PoolKind::Mac, "NoPool m:NotNamed"),
        (&with(|one| one.choices.mac = Choice::None), None, PoolKind::Mac, "Declined m:NotNamed"),
        (&wired("web", "n1 red"), None, PoolKind::Ip, "NoPool i:Network"),
        (&vm("web"), Some(&vm("web")), PoolKind::Ip, "Existing i:NotNeeded"),
        (&wired("web", "n1 blue .1"), None, PoolKind::Ip, "Supplied"),
    ] {
        assert_eq!(reasons(&fixture, new, old, kind), expected);
    }
}

#[test]
fn an_edit_is_warned_of_each_value_that_it_gives_up_and_of_no_other() {
    let mut fixture = Fixture::new([macs("m", "02:00:00:00:00:00/40"), ips("i", "192.0.2.0/24")]);
    let old = fixture.admit(&wired("web", "n1 blue .7 :0a"), None).unwrap();
    for (interfaces, expected) in [
        ("n1 blue", ""),
        ("n1 blue .7 :0a, n2 blue", ""),
        ("n2 blue .7 :0a", ""),
        ("n1 blue .8", "192.0.2.7 is given up, since it is given another"),
        ("n1 red", "192.0.2.7 is given up, since it moves from default/blue to default/red"),
        ("n2 blue", "02:00:00:00:00:0a and 192.0.2.7 are given up, since the interface is removed or renamed"),
    ] {
        let warnings = planned(&fixture, &wired("web", interfaces), Some(&old)).unwrap().warnings;
        assert!(
            warnings.len() == usize::from(!expected.is_empty()) && warnings.concat().contains(expected),
            "{warnings:?}"
        );
    }
}

#[test]
fn the_numbers_of_a_full_pool_add_up_to_its_ranges() {
    let pool = |exclude: &str, request_only: &str| {
        let list = |text: &str| Vec::from_iter(text.split_whitespace().map(String::from));
        let (ranges, networks) = (&list("192.0.2.1-4/24"), &list("*/blue"));
        let rules = AddressRules { ranges, networks, exclude: &list(exclude), request_only: &list(request_only) };
        Pool::new(PoolKind::Ip, "blue", Addresses::ips(rules, "default", None, None).unwrap())
    };
    for (exclude, request_only, expected) in [
        ("", "192.0.2.1-4", "is full (0 bound, 0 pending, 4 only on request)"),
        (
            "192.0.2.1",
            "192.0.2.2-3",
            "is full (0 bound, 0 pending, 1 needed by this object's other interfaces, 2 only on request, 1 excluded)",
        ),
        ("192.0.2.1-4", "", "can give nothing, since spec.exclude covers all of spec.ranges"),
    ] {
        let refusal =
            planned(&Fixture::new([pool(exclude, request_only)]), &wired("web", "n1 blue, n2 blue"), None).unwrap_err();
        assert!(refusal.cause == Cause::Full && refusal.message.contains(expected), "{refusal}");
    }
    // Another admission is still writing its entry for the last value.
    let mut fixture = Fixture::new([pool("192.0.2.2-4", "")]);
    let claim = planned(&fixture, &vm("first"), None).unwrap().claims.remove(0);
    fixture.index.reserve(&claim.space, &Entry { nonce: Nonce(1), ..claim.entry });
    assert!(planned(&fixture, &vm("web"), None).unwrap_err().message.contains("(0 bound, 1 pending, 3 excluded)"));
}

#[test]
fn a_pool_with_no_domain_that_fits_is_not_called_full_or_needless() {
    let mut fixture = Fixture::default();
    for name in ["a", "b"] {
        let listed = vec![Domain { name: name.into(), ..Domain::default() }];
        let gives = Domains { kinds: vec![Kind::VM], listed, ..Domains::default() };
        fixture.catalog.domains.push(Pool::new(PoolKind::Domain, name, gives));
    }
    for (unfit, expected) in [("", "Picked b:Priority"), ("a", "Picked a:NoDomain"), ("a b", "a:NoDomain b:NoDomain")] {
        let unfit = unfit.split_whitespace().map(|zone| (zone.into(), Unfit::NoNode)).collect();
        assert_eq!(reasons(&fixture, &with(|one| one.placement.unfit = unfit), None, PoolKind::Domain), expected);
    }
}

use crate::testing::{described, vm};
use crate::*;

const BLUE: &str = "blue 192.0.2.0/24 gateway=192.0.2.1";
const BLUE_6: &str = "blue 2001:db8::/64 gateway=fe80::1";
const GREEN: &str = "green 198.51.100.0/24 gateway=198.51.100.1";

/// Pools such as `blue 192.0.2.0/24 gateway=192.0.2.1`, which serve in this order.
fn pools(specs: &[&str]) -> Vec<Pool<Addresses>> {
    let pool = |(at, spec): (usize, &&str)| {
        let (network, spec) = spec.split_once(' ').unwrap();
        Pool { key: PoolKey { kind: PoolKind::Ip, name: format!("p{at}").into() }, ..described(network, spec).unwrap() }
    };
    specs.iter().enumerate().map(pool).collect()
}

/// A guest with interfaces such as `pod, blue 192.0.2.7/24`. A network that replaces the pod network ends in `!`.
fn guest(interfaces: &str) -> Workload {
    let interface = |(at, text): (usize, &str)| {
        let mut words = text.split(' ');
        let network = words.next().unwrap();
        let link = match network.trim_end_matches('!') {
            "pod" => Link::Primary,
            name => Link::Network(Network::new(name, "default")),
        };
        Interface {
            mac: MacField::Set(format!("02:00:00:00:00:0{at}").parse().unwrap()),
            mac_want: MacWant::Always,
            ips: words.map(|word| word.parse().unwrap()).collect(),
            replaces_primary: network.ends_with('!'),
            ..Interface::new(&format!("n{at}"), link)
        }
    };
    Workload { interfaces: interfaces.split(", ").enumerate().map(interface).collect(), ..vm("web") }
}

fn plan_in(pools: Vec<Pool<Addresses>>, guest: &Workload) -> GuestNetwork {
    GuestNetwork::plan(guest, &Labels::default(), &Catalog::new(pools, Vec::new(), Default::default()))
}

fn planned(specs: &[&str], interfaces: &str) -> GuestNetwork {
    plan_in(pools(specs), &guest(interfaces))
}

fn show(network: &GuestNetwork) -> String {
    let nic = |nic: &Nic| {
        let via = |route: &Route| route.via.map_or("link".to_owned(), |via| via.to_string());
        let mut words = Vec::from_iter(nic.uses_dhcp().then(|| "dhcp".to_owned()));
        words.extend(nic.yields.then(|| "yields".to_owned()));
        words.extend(nic.addresses.iter().map(ToString::to_string));
        words.extend(nic.routes.iter().map(|route| format!("{}>{}", route.to, via(route))));
        words.join(" ")
    };
    Vec::from_iter(network.nics.iter().map(nic)).join(", ")
}

#[test]
fn one_interface_has_the_default_route_of_each_family() {
    let (blue_default, green_default) = (format!("{BLUE} default=yes"), format!("{GREEN} default=yes"));
    let two = "blue 192.0.2.7/24, green 198.51.100.7/24";
    for (specs, interfaces, expected) in [
        (&[BLUE][..], "blue 192.0.2.7/24", "192.0.2.7/24 0.0.0.0/0>192.0.2.1"),
        (
            &[BLUE, BLUE_6],
            "blue 2001:db8::7/64 192.0.2.7/24",
            "192.0.2.7/24 2001:db8::7/64 0.0.0.0/0>192.0.2.1 ::/0>fe80::1",
        ),
        (&[BLUE, GREEN], two, "192.0.2.7/24 0.0.0.0/0>192.0.2.1, 198.51.100.7/24"),
        (&[BLUE, &green_default], two, "192.0.2.7/24, 198.51.100.7/24 0.0.0.0/0>198.51.100.1"),
        (&[&blue_default, &green_default], two, "192.0.2.7/24 0.0.0.0/0>192.0.2.1, 198.51.100.7/24"),
        (&["blue 192.0.2.0/24", GREEN], two, "192.0.2.7/24, 198.51.100.7/24 0.0.0.0/0>198.51.100.1"),
        (
            &[GREEN, BLUE_6],
            "green 198.51.100.7/24, blue 2001:db8::7/64",
            "198.51.100.7/24 0.0.0.0/0>198.51.100.1, 2001:db8::7/64 ::/0>fe80::1",
        ),
        (&[BLUE], "blue 192.0.2.7/24, pod", "192.0.2.7/24, dhcp"),
        (&[BLUE, BLUE_6], "pod, blue 192.0.2.7/24 2001:db8::7/64", "dhcp, 192.0.2.7/24 2001:db8::7/64 ::/0>fe80::1"),
        (&[&format!("{BLUE} route=198.51.100.0/24"), GREEN], two, "192.0.2.7/24 0.0.0.0/0>192.0.2.1, 198.51.100.7/24"),
        (&[BLUE], "pod, blue 192.0.2.7/24, other", "dhcp, 192.0.2.7/24, dhcp yields"),
        (&[&blue_default], "pod, blue 192.0.2.7/24", "dhcp yields, 192.0.2.7/24 0.0.0.0/0>192.0.2.1"),
        (&[BLUE], "other, blue 192.0.2.7/24", "dhcp yields, 192.0.2.7/24 0.0.0.0/0>192.0.2.1"),
        (&[BLUE], "blue 192.0.2.7/24, other!", "192.0.2.7/24, dhcp"),
        (
            &[BLUE, GREEN],
            "blue 192.0.2.7/24, green! 198.51.100.7/24",
            "192.0.2.7/24, 198.51.100.7/24 0.0.0.0/0>198.51.100.1",
        ),
        (&["blue 192.0.2.0/24"], "blue 192.0.2.7/24, other", "192.0.2.7/24, dhcp"),
    ] {
        assert_eq!(show(&planned(specs, interfaces)), expected, "{specs:?}: {interfaces}");
    }
}

#[test]
fn each_router_is_reached_before_a_route_goes_through_it() {
    let hosted = "blue 203.0.113.8/29 prefix=32 gateway=198.51.100.1 route=10.0.0.0/8";
    for (spec, interfaces, expected) in [
        ("blue 192.0.2.0/31 gateway=192.0.2.0", "blue 192.0.2.1/31", "192.0.2.1/31 0.0.0.0/0>192.0.2.0"),
        (
            hosted,
            "blue 203.0.113.9/32",
            "203.0.113.9/32 198.51.100.1/32>link 0.0.0.0/0>198.51.100.1 10.0.0.0/8>198.51.100.1",
        ),
        (
            "blue 203.0.113.8/29 gateway=198.51.100.1",
            "pod, blue 203.0.113.9/29",
            "dhcp, 203.0.113.9/29 198.51.100.1/32>link",
        ),
        (
            "blue 2001:db8::/64 gateway=2001:db8:1::1",
            "blue 2001:db8::7/64",
            "2001:db8::7/64 2001:db8:1::1/128>link ::/0>2001:db8:1::1",
        ),
        (
            "blue 192.0.2.0/24 route=10.0.0.0/8>192.0.2.9",
            "blue 192.0.2.7/24, blue 192.0.2.8/24",
            "192.0.2.7/24 10.0.0.0/8>192.0.2.9, 192.0.2.8/24",
        ),
    ] {
        assert_eq!(show(&planned(&[spec], interfaces)), expected, "{spec}");
    }
}

#[test]
fn an_address_boots_with_its_pool_as_it_is_now() {
    for (case, specs, expected, undescribed) in [
        ("grown", &["blue 192.0.2.0/23 gateway=192.0.3.1"][..], "192.0.2.7/23 0.0.0.0/0>192.0.3.1", 0),
        ("shrunk", &["blue 192.0.2.64/26 prefix=24 gateway=192.0.2.1"], "192.0.2.7/24 0.0.0.0/0>192.0.2.1", 0),
        ("with no prefix", &["blue 192.0.2.5-192.0.2.9 gateway=192.0.2.1"], "192.0.2.7/25 0.0.0.0/0>192.0.2.1", 0),
        ("beside a wider one", &["blue 192.0.2.64/26 prefix=16", BLUE], "192.0.2.7/24 0.0.0.0/0>192.0.2.1", 0),
        ("moved away", &["blue 198.51.100.0/24 gateway=198.51.100.1"], "192.0.2.7/25", 1),
        ("now for another network", &["green 192.0.2.0/24 gateway=192.0.2.1"], "192.0.2.7/25", 1),
        ("deleted", &[], "192.0.2.7/25", 1),
    ] {
        let network = planned(specs, "blue 192.0.2.7/25");
        assert_eq!((show(&network).as_str(), network.undescribed.len()), (expected, undescribed), "{case}");
    }
}

#[test]
fn of_overlapping_pools_the_one_that_serves_the_guest_describes_it() {
    let never = || Selector(vec![Requirement { key: "team".into(), operator: Operator::Exists }]);
    let gateway = |edit: &dyn Fn(&mut Pool<Addresses>, &mut Workload)| {
        let (mut pools, mut guest) =
            (pools(&[BLUE, "blue 192.0.2.0/24 gateway=192.0.2.2"]), guest("blue 192.0.2.7/24"));
        edit(&mut pools[0], &mut guest);
        plan_in(pools, &guest).nics[0].gateways[0].to_string()
    };
    assert_eq!(gateway(&|_, _| ()), "192.0.2.1");
    assert_eq!(gateway(&|first, _| first.namespaces = never()), "192.0.2.2");
    assert_eq!(gateway(&|first, _| first.selector = never()), "192.0.2.2");
    assert_eq!(gateway(&|first, _| first.gives.domain = Some("a".into())), "192.0.2.2");
    assert_eq!(gateway(&|_, guest| guest.choices.ip = Choice::parse(Some("p1"))), "192.0.2.2");
}

#[test]
fn the_annotation_overrules_the_pools() {
    for (spec, annotation, expected) in [
        ("", None, false),
        ("", Some(true), true),
        ("cloud-init=yes", None, true),
        ("cloud-init=yes", Some(false), false),
    ] {
        let guest = Workload { cloud_init: annotation, ..guest("green 198.51.100.7/24, blue 192.0.2.7/24") };
        assert_eq!(plan_in(pools(&[GREEN, &format!("{BLUE} {spec}")]), &guest).cloud_init, expected);
    }
    assert!(!planned(&["blue 192.0.2.0/24 cloud-init=yes"], "blue").cloud_init, "it has no address of the pool");
}

#[test]
fn dhcp_gives_the_pools_dns_only_without_a_pod_network() {
    let specs = ["blue 192.0.2.0/24 dns=192.0.2.53", "green 2001:db8::/64 dns=2001:db8::53"];
    for (interfaces, expected) in [
        ("blue 192.0.2.7/24", true),
        ("other, blue 192.0.2.7/24", true),
        ("blue! 192.0.2.7/24", true),
        ("pod, blue 192.0.2.7/24", false),
        ("other!, blue 192.0.2.7/24", false),
        ("green 2001:db8::7/64", false),
    ] {
        let servers = planned(&specs, interfaces).dhcp_dns().map(|dns| dns.servers);
        assert_eq!(servers, expected.then(|| vec!["192.0.2.53".parse().unwrap()]), "{interfaces}");
    }
}

#[test]
fn an_edit_is_warned_of_by_what_the_guest_would_do_at_its_next_boot() {
    use Advice::*;
    use Seed::*;
    let specs = ["blue 192.0.2.0/24 cloud-init=yes", GREEN];
    let (blue, other, green) = ("blue 192.0.2.7/24", "blue 192.0.2.8/24", "green 198.51.100.7/24");
    for (before, after, expected) in [
        ((blue, Once), (blue, Once), None),
        ((blue, Once), (other, Once), Some(FirstBootOnly)),
        ((blue, Once), ("blue 192.0.2.7/24, pod", Once), Some(FirstBootOnly)),
        ((blue, Once), (green, Once), Some(FirstBootOnly)),
        ((green, Once), ("green 198.51.100.8/24", Once), None),
        ((blue, EachBoot), (other, EachBoot), Some(NeedsRestart)),
        ((blue, Once), (other, EachBoot), Some(FirstBootOnly)),
        ((blue, ConfigDrive), (other, ConfigDrive), Some(NeedsClean)),
        ((blue, Absent), (other, Absent), Some(NeedsRestart)),
        ((blue, Absent), (green, Absent), Some(FirstBootOnly)),
        ((green, Absent), (blue, Absent), Some(FirstBootAgain)),
        ((blue, Supplied), (other, Supplied), None),
        ((blue, Supplied), (blue, Once), Some(FirstBootOnly)),
    ] {
        let advice = planned(&specs, after.0).after_edit(after.1, &planned(&specs, before.0), before.1);
        assert_eq!(advice, expected, "{before:?} to {after:?}");
    }
}

#[test]
fn a_users_data_contradicts_only_where_it_surely_means_the_interface() {
    // A device is `1 ADDRESS` if it is matched by the MAC of n1, and `- ADDRESS` if by name.
    for (interfaces, devices, expected) in [
        ("pod, blue 192.0.2.7/24", "1 192.0.2.7", None),
        ("pod, blue 192.0.2.7/24", "1 192.0.2.9 192.0.2.7", None),
        ("pod, blue 192.0.2.7/24", "1 2001:db8::9", None),
        ("pod, blue 192.0.2.7/24", "1 10.0.0.9", Some("10.0.0.9")),
        ("pod, blue 192.0.2.7/24", "0 192.0.2.7, 1 192.0.2.9", Some("192.0.2.9")),
        ("pod, blue 192.0.2.7/24", "9 192.0.2.9", Some("192.0.2.9")),
        ("pod, blue 192.0.2.7/24", "- 10.0.0.9", Some("10.0.0.9")),
        ("other, blue 192.0.2.7/24", "- 10.0.0.9", None),
        ("other, blue 192.0.2.7/24", "- 10.0.0.9, - 192.0.2.9", Some("192.0.2.9")),
        ("other, blue 192.0.2.7/24", "- 192.0.2.9, - 192.0.2.7", None),
        ("blue 192.0.2.7/24, blue 192.0.2.8/24", "- 192.0.2.7", None),
    ] {
        let device = |text: &str| {
            let (nth, ips) = text.split_once(' ').unwrap();
            let ips = ips.split(' ').map(|ip| ip.parse().unwrap()).collect();
            StaticDevice { mac: format!("02:00:00:00:00:0{nth}").parse().ok(), ips }
        };
        let found = planned(&[BLUE], interfaces).contradictions(&Vec::from_iter(devices.split(", ").map(device)));
        let advice = |stated: &str| Advice::Contradicts {
            slot: "n1".into(),
            given: "192.0.2.7".parse().unwrap(),
            stated: stated.parse().unwrap(),
        };
        assert_eq!(found, Vec::from_iter(expected.map(advice)), "{devices}");
    }
}

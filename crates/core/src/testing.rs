//! A ledger without a store, and short ways to write pools and workloads.

use std::collections::BTreeMap;

use crate::*;

pub(crate) fn macs(name: &str, range: &str) -> Pool<Addresses> {
    let rules = AddressRules { ranges: &[range.to_owned()], ..AddressRules::default() };
    Pool::new(PoolKind::Mac, name, Addresses::macs(rules).unwrap())
}

/// A pool for the network `blue`.
pub(crate) fn ips(name: &str, range: &str) -> Pool<Addresses> {
    Pool { key: PoolKey { kind: PoolKind::Ip, name: name.into() }, ..ips_on("blue", "default", range) }
}

/// A pool for the network of its name.
pub(crate) fn ips_on(network: &str, space: &str, range: &str) -> Pool<Addresses> {
    let rules =
        AddressRules { ranges: &[range.to_owned()], networks: &[format!("*/{network}")], ..AddressRules::default() };
    Pool::new(PoolKind::Ip, network, Addresses::ips(rules, space, None, None).unwrap())
}

/// A pool for the network of its name, from words such as `192.0.2.0/24 gateway=192.0.2.1 route=10.0.0.0/8>192.0.2.9`.
pub(crate) fn described(network: &str, spec: &str) -> Result<Pool<Addresses>, FieldError> {
    let words = spec.split_whitespace().map(|word| word.split_once('=').unwrap_or(("", word)));
    let all =
        |key| Vec::from_iter(words.clone().filter(|(word_key, _)| *word_key == key).map(|(_, value)| value.to_owned()));
    let (ranges, request_only, networks) = (&all(""), &all("request-only"), &[format!("*/{network}")]);
    let rules = AddressRules { ranges, request_only, networks, exclude: &[] };
    let (prefix, gateway) = (all("prefix").pop().map(|prefix| prefix.parse().unwrap()), all("gateway").pop());
    let gives = Addresses::ips(rules, "default", prefix, gateway.as_deref())?;
    let routes = all("route");
    let routes = routes.iter().map(|route| route.split_once('>').map_or((&**route, None), |(to, via)| (to, Some(via))));
    let subnets = gives.subnets.clone().with(Settings {
        dns_servers: &all("dns"),
        dns_search: &all("search"),
        routes: &Vec::from_iter(routes),
        mtu: all("mtu").pop().map(|mtu| mtu.parse().unwrap()),
        cloud_init: !all("cloud-init").is_empty(),
    })?;
    Ok(Pool::new(PoolKind::Ip, network, Addresses { subnets, default_route: !all("default").is_empty(), ..gives }))
}

/// A VM with one interface on `blue`.
pub(crate) fn vm(name: &str) -> Workload {
    wired(name, "n1 blue")
}

/// A VM with interfaces such as `n1 blue, n2 green .7 :0a`, where `.7` is 192.0.2.7/24 and `:0a` ends a MAC.
pub(crate) fn wired(name: &str, interfaces: &str) -> Workload {
    let mut workload = Workload::new(format!("VirtualMachine/default/{name}").parse().unwrap());
    for words in interfaces.split(", ").map(|text| text.split(' ').collect::<Vec<_>>()) {
        let mut interface = Interface::new(words[0], Link::Network(Network::new(words[1], "default")));
        for end in &words[2..] {
            match end.starts_with('.') {
                true => interface.ips.push(format!("192.0.2{end}/24").parse().unwrap()),
                false => interface.mac = MacField::Set(format!("02:00:00:00:00{end}").parse().unwrap()),
            }
        }
        workload.interfaces.push(Interface { mac_want: MacWant::Always, ip_want: IpWant::EachFamily, ..interface });
    }
    (workload.ips_are_record, workload.placement.open) = (true, true);
    workload
}

#[derive(Default)]
pub(crate) struct Fixture {
    pub catalog: Catalog,
    pub index: Index,
    pub namespace: Namespace,
    pub now: Uptime,
    pub bounds_pending: bool,
    cursors: Cursors,
    /// Numbers nonces and versions alike.
    serial: u64,
}

impl Fixture {
    pub fn new(pools: impl IntoIterator<Item = Pool<Addresses>>) -> Self {
        Self { catalog: Catalog::new(pools.into_iter().collect(), Vec::new(), BTreeMap::new()), ..Self::default() }
    }

    pub fn next(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn write(&mut self, id: &BlockId, change: &Change) {
        let mut block = self.index.get(id).map(|(_, block)| block.clone()).unwrap_or_default();
        assert_eq!(change.apply(id, &mut block), Outcome::Changed, "{change:?}");
        let version = Version(self.next());
        self.index.put(id, version, block, self.now);
    }

    /// Plans, stores the claims, and returns the workload as it would be stored.
    pub fn admit(&mut self, new: &Workload, old: Option<&Workload>) -> Result<Workload, Refusal> {
        let request = Request { new, old, nonce: Nonce(self.next()), namespace: &self.namespace, time: 0 };
        let plan = plan(request, &self.catalog, &self.index, &mut self.cursors)?;
        if self.bounds_pending {
            check_pending(new, &plan, &self.catalog, &self.index, self.now).map_err(|backlog| backlog.refusal)?;
        }
        let Plan { claims, assignment, .. } = plan;
        for claim in claims {
            self.write(&BlockId::of(&claim.value()), &Change::Claim { entry: claim.entry, terms: claim.terms });
        }
        Ok(new.clone().assigned(&assignment))
    }

    /// The values that a create is given, or why it is refused.
    pub fn create(&mut self, new: &Workload) -> Result<String, Cause> {
        self.admit(new, None).map(|stored| values(&stored)).map_err(|refusal| refusal.cause)
    }
}

pub(crate) fn values(workload: &Workload) -> String {
    let macs = workload.interfaces.iter().filter_map(|interface| Some(interface.mac.get()?.text.as_str()));
    let ips = workload.interfaces.iter().flat_map(|interface| &interface.ips).map(|ip| ip.text.as_str());
    macs.chain(ips).chain(workload.placement.zone.iter().map(|zone| zone.name.as_str())).collect::<Vec<_>>().join(" ")
}

//! What holds of the parsers for any input. The property tests and the fuzzer share it.
//!
//! An input is a recipe, so that a short one can stand for megabytes. Each line is `KEY COUNT START|ITEM|END`, for a
//! text with COUNT items between commas. In an item, `#` counts up, `@` does so as `0.1` and `^` as `00:01`.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_api::crds::block;
use berth_api::kinds::kubevirt::{VM, VMI};
use berth_api::kinds::pod::POD;
use berth_core::limits::{MAX_NAME, MAX_STORED_VALUES, MAX_VALUES};
use berth_core::*;
use nix::time::ClockId;
use serde_json::{Value, json};

/// The API server takes no larger object.
const MAX_INPUT: usize = 3 << 20;
const MAX_PEAK: u64 = 24 << 20;
const MAX_KEPT: usize = 256 << 10;

fn numbered(text: &str, nth: u32) -> String {
    let [.., high, low] = nth.to_be_bytes();
    let text = text.replace('#', &nth.to_string()).replace('@', &format!("{high}.{low}"));
    text.replace('^', &format!("{high:02x}:{low:02x}"))
}

struct Line<'a> {
    key: &'a str,
    start: &'a str,
    items: Vec<String>,
    end: &'a str,
}

fn lines(recipe: &str) -> impl Iterator<Item = Line<'_>> {
    let mut room = MAX_INPUT;
    recipe.lines().filter_map(move |line| {
        let (key, rest) = line.split_once(' ')?;
        let (count, rest) = rest.split_once(' ')?;
        let (start, rest) = rest.split_once('|')?;
        let (item, end) = rest.split_once('|')?;
        let around = if key.contains('#') { line.len() } else { 1 };
        let fits = |item: &String| room.checked_sub(item.len() + around).map(|left| room = left).is_some();
        let items = (1..=count.parse().ok()?).map(|nth| numbered(item, nth)).take_while(fits).collect();
        Some(Line { key, start, items, end })
    })
}

/// Runs work on so many bytes, and checks its memory at the peak, its allocations and its time on the processor.
fn bounded_work(bytes: usize, work: impl FnOnce()) {
    let clock = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let (began, used) = (clock(), allocation_counter::measure(work));
    let (time, bytes) = (clock() - began, bytes as u64);
    assert!(used.bytes_max < MAX_PEAK, "{bytes} bytes took {used:?}");
    assert!(used.bytes_total < (4 << 20) + 1000 * bytes, "{bytes} bytes took {used:?}");
    // A debug build takes a fifth of this at most, and one that compares each item with each other many times as much.
    assert!(time < Duration::from_secs(2) + Duration::from_micros(2 * bytes), "{bytes} bytes took {time:?}");
}

fn assert_plain(message: &str) {
    assert!(message.len() < 4096 && escape(message) == message, "{message:?}");
}

fn catalog() -> Catalog {
    let texts = ["02:00:00:00:00:00-02:00:00:ff:ff:ff", "10.0.0.0/8", "*/blue"].map(|text| [text.to_owned()]);
    let macs = Addresses::macs(AddressRules { ranges: &texts[0], ..AddressRules::default() });
    let rules = AddressRules { ranges: &texts[1], networks: &texts[2], ..AddressRules::default() };
    let ips = Addresses::ips(rules, "default", None, None).unwrap();
    let calico = Addresses { delivery: Delivery::Calico, networks: Vec::new(), ..ips.clone() };
    let pools = [(PoolKind::Mac, "macs", macs.unwrap()), (PoolKind::Ip, "blue", ips), (PoolKind::Ip, "calico", calico)];
    Catalog::new(pools.map(|(kind, name, gives)| Pool::new(kind, name, gives)).into(), Vec::new(), BTreeMap::new())
}

/// A pod, a VM and a VMI with these annotations are read, planned for, patched, and read again as stored.
///
/// A key with `#` makes an annotation of each item. The key `interfaces` names a guest's interfaces, and one that starts
/// with a dot a field of the spec.
pub fn annotations(recipe: &str) {
    let (mut annotations, mut slots) = (BTreeMap::new(), vec!["n1".to_owned()]);
    let mut fields = serde_json::Map::new();
    for Line { key, start, items, end } in lines(recipe) {
        match key {
            _ if key.starts_with('.') => {
                let value = serde_json::from_str(&format!("{start}{}{end}", items.join(",")));
                fields.extend(value.map(|value| (key[1..].to_owned(), value)));
            }
            "interfaces" => slots = items[..items.len().min(4096)].to_vec(),
            _ if key.contains('#') => annotations
                .extend(items.iter().zip(1..).map(|(item, nth)| (numbered(key, nth), format!("{start}{item}{end}")))),
            _ => drop(annotations.insert(key.to_owned(), format!("{start}{}{end}", items.join(",")))),
        }
    }
    let interfaces = Value::from_iter(slots.iter().map(|slot| json!({"name": slot})));
    let networks = Value::from_iter(slots.iter().map(|slot| json!({"name": slot, "multus": {"networkName": "blue"}})));
    let metadata = json!({"name": "web", "namespace": "ns", "annotations": annotations});
    let guest = json!({"metadata": metadata, "spec": {"domain": {"devices": {"interfaces": interfaces}}, "networks": networks}});
    let (pod, vm) =
        (json!({"metadata": metadata, "spec": {}}), json!({"metadata": metadata, "spec": {"template": guest}}));
    let (catalog, index, namespace) = (catalog(), Index::default(), Namespace::default());
    for (adapter, mut object, spec) in [(&POD, pod, "/spec"), (&VM, vm, "/spec/template/spec"), (&VMI, guest, "/spec")]
    {
        object.pointer_mut(spec).and_then(Value::as_object_mut).unwrap().extend(fields.clone());
        let (json, mut patch) = (object.to_string(), Vec::new());
        if json.len() > MAX_INPUT {
            continue;
        }
        // Hundreds of admissions can wait at once, each with its review.
        let mut review = None;
        let kept = allocation_counter::measure(|| review = Some(adapter.review(&json, None, "ns"))).bytes_current;
        assert!((kept as usize) < MAX_KEPT + 8 * json.len(), "{kept} bytes are kept of {}", json.len());
        for old in [Some(&*json), None] {
            bounded_work(json.len(), || {
                let review = adapter.review(&json, old, "ns").unwrap();
                let request = Request {
                    new: &review.new,
                    old: review.old.as_ref(),
                    nonce: Nonce(1),
                    namespace: &namespace,
                    time: 0,
                };
                match plan(request, &catalog, &index, &mut Cursors::default()) {
                    Ok(plan) => {
                        assert!(plan.claims.len() <= MAX_VALUES);
                        plan.warnings.iter().for_each(|warning| assert_plain(warning));
                        for claim in &plan.claims {
                            let line = claim.entry.line(&claim.space);
                            assert!(
                                line.len() < 2048 && Entry::parse(&line, &claim.space).as_ref() == Some(&claim.entry)
                            );
                        }
                        patch = review.patch(&plan.assignment);
                    }
                    Err(refusal) => assert_plain(&refusal.message),
                }
            });
        }
        json_patch::patch(&mut object, &patch).unwrap();
        let stored = object.to_string();
        bounded_work(stored.len(), || {
            let carried = adapter.parse(&stored).unwrap().sighting.unwrap().carried;
            assert!(carried.len() <= MAX_STORED_VALUES + MAX_VALUES);
            assert!(carried.iter().all(|held| held.slot.len().max(held.subnet.len()) <= MAX_NAME));
        });
    }
}

/// The keys `ranges` and `exclude` are a pool's lists. What it gives lies in the first and not in the second.
pub fn ranges(recipe: &str) {
    let mut lists = [Vec::new(), Vec::new()];
    for Line { key, start, items, end } in lines(recipe) {
        let list = &mut lists[usize::from(key == "exclude")];
        list.extend(items.iter().take(1024 - list.len()).map(|item| format!("{start}{item}{end}")));
    }
    let rules = AddressRules { ranges: &lists[0], exclude: &lists[1], ..AddressRules::default() };
    bounded_work(lists.iter().flatten().map(|text| text.len() + 1).sum(), || {
        for pool in [Addresses::macs(rules), Addresses::ips(rules, "default", None, None)] {
            match pool {
                Ok(pool) => {
                    let mut ends = pool.givable.ranges().flat_map(|range| [*range.start(), *range.end()]).peekable();
                    let first = ends.peek().and_then(|number| pool.space.value(*number).as_ip());
                    assert!(!pool.ranges.is_empty() && ends.all(|number| pool.ranges.contains(number)));
                    let has = |list: &[String], ip| {
                        let texts = list
                            .iter()
                            .flat_map(|text| text.split([',', ';', '\n']))
                            .filter(|text| !text.trim().is_empty());
                        texts.into_iter().any(|text| text.parse::<IpRange>().unwrap().contains(ip))
                    };
                    assert!(first.is_none_or(|ip| has(rules.ranges, ip) && !has(rules.exclude, ip)));
                }
                Err(error) => assert_plain(&error.to_string()),
            }
        }
    });
}

/// The key is a space, and the items are the lines of its Block. None is lost, and writing it back changes nothing.
pub fn entries(recipe: &str) {
    for Line { key, start, items, end } in lines(recipe) {
        let Ok(space) = key.parse::<Space>() else { continue };
        let id = BlockId::of(&space.value(0));
        let lines = Vec::from_iter(items.iter().take(MAX_ENTRIES).map(|item| format!("{start}{item}{end}")));
        let mut object = block::encode(&id, &Block::default(), None);
        object["spec"]["entries"] = json!(lines);
        let json = object.to_string();
        bounded_work(json.len(), || {
            let read = block::decode_as(&id, &json).block;
            let is_kept = |line: &String| match Entry::parse(line, &space) {
                Some(entry) if id.numbers().contains(&entry.number) => read.entries.contains(&entry),
                _ => read.unknown.contains(line),
            };
            assert!(read.foreign || lines.iter().all(is_kept));
            let again = block::decode_as(&id, &block::encode(&id, &read, None).to_string()).block;
            assert_eq!((again.entries, again.unknown), (read.entries, read.unknown));
        });
    }
}

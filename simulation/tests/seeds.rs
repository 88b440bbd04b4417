//! The part of the simulation that runs with the other tests.
#![cfg(test)]

use berth_simulation::{Counts, Fault, Rule, run, run_with, search};

const SEEDS: u64 = 2000;

#[test]
fn no_seed_finds_a_duplicate_or_a_leak() {
    let counts @ Counts { stored, refused, rolled_back, released, crashes, .. } = search(0..SEEDS, None).unwrap();
    let rarer = [counts.reserved, counts.retained, counts.renumbered, counts.passed_on];
    assert!(rarer.iter().all(|count| *count > SEEDS / 100), "{counts:?}");
    assert!([stored, refused, rolled_back, released, crashes].iter().all(|count| *count > SEEDS));
}

#[test]
fn taking_away_any_of_four_rules_is_caught_as_a_duplicate() {
    for rule in Rule::ALL {
        let caught =
            (0..SEEDS).any(|seed| run(seed, Some(rule)).failure.is_some_and(|why| why.starts_with("duplicate")));
        assert!(caught, "{rule:?}");
    }
}

#[test]
fn each_fault_is_caught_as_what_it_causes() {
    for (name, fault) in Fault::NAMED {
        let effect = match fault {
            Fault::SpaceIgnored | Fault::LaunchersWord | Fault::OwnersWord => "leak",
            Fault::TargetUnread => "reserved",
            Fault::RetentionAssumed => "not retained",
            _ => "duplicate",
        };
        assert!(
            (0..SEEDS).any(|seed| run_with(seed, Some(fault)).failure.is_some_and(|why| why.starts_with(effect))),
            "{name}"
        );
    }
}

#[test]
fn a_seed_has_one_history() {
    for seed in 0..50 {
        assert_eq!(run(seed, None).to_string(), run(seed, None).to_string());
    }
}

//! Property tests of the parsers' bounds. They combine, scale and damage the recipes in the files beside this one.
#![cfg(test)]

mod checks;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Either side of each limit.
const COUNTS: [u32; 12] = [0, 1, 2, 3, 16, 17, 255, 257, 1000, 1025, 16_000, 17_000];

fn check(recipes: &'static str, cases: u32, holds: fn(&str)) {
    recipes.lines().for_each(holds);
    let damage =
        prop::option::weighted(0.4, (any::<Index>(), "[-,:/\"\\\\{}\\[\\] %=\u{1b}\u{9b}\u{202e}é0f]{1,3}|x{300}"));
    let line = (select(Vec::from_iter(recipes.lines())), select(&COUNTS), damage).prop_map(|(line, count, damage)| {
        let words = Vec::from_iter(line.splitn(3, ' '));
        let mut text = words[2].to_owned();
        if let Some((at, noise)) = damage {
            text.insert_str(text.floor_char_boundary(at.index(text.len())), &noise);
        }
        format!("{} {count} {text}", words[0])
    });
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&prop::collection::vec(line, 1..4), |lines| {
        holds(&lines.join("\n"));
        Ok(())
    });
    result.unwrap();
}

#[test]
fn any_annotation_costs_little_and_stays_text() {
    let recipes = include_str!("annotations.txt");
    let missing = berth_api::kinds::cni::places::keys().find(|key| !recipes.contains(key.trim_start_matches('*')));
    assert_eq!(missing, None);
    check(recipes, 96, checks::annotations);
}

#[test]
fn any_range_costs_little_and_gives_only_what_it_names() {
    check(include_str!("ranges.txt"), 128, checks::ranges);
}

#[test]
fn any_block_costs_little_and_loses_no_line() {
    check(include_str!("entries.txt"), 48, checks::entries);
}

//! Reads the MACs and addresses that users type, and notes those that are malformed.

use berth_core::limits::{MAX_ADDRESSES, MAX_WORD};
use berth_core::{Address, MacField, Malformed, Spelled, Workload, bounded, quote};

use crate::limits::at_most;

const MAX_MESSAGE: usize = 512;

pub(super) fn note_unreadable(workload: &mut Workload, message: String, text: &str) {
    // A parser's error can repeat the text that it stumbled on.
    let message = message.chars().take(MAX_MESSAGE).collect();
    workload.flaws.push(Malformed { message, text: bounded(text, MAX_WORD).into(), hides_values: true });
}

/// A reservation's values are on no named interface.
fn place(slot: &str) -> String {
    if slot.is_empty() { "spec".to_owned() } else { format!("interface {}", quote(slot)) }
}

fn read_value<T: std::str::FromStr<Err: std::fmt::Display>>(
    text: &str,
    slot: &str,
    workload: &mut Workload,
) -> Option<Spelled<T>> {
    if text.len() > MAX_WORD {
        let message = format!("{}: {} is longer than the {MAX_WORD} bytes allowed", place(slot), quote(text));
        note_unreadable(workload, message, &text[..text.floor_char_boundary(MAX_WORD)]);
        return None;
    }
    let bad =
        |error| Malformed { message: format!("{}: {error}", place(slot)), text: text.to_owned(), hides_values: false };
    text.parse().map_err(|error| workload.flaws.push(bad(error))).ok()
}

/// An empty MAC means none.
pub(super) fn read_mac(text: Option<&str>, slot: &str, workload: &mut Workload) -> MacField {
    match text.filter(|text| !text.is_empty()) {
        Some(text) => read_value(text, slot, workload).map_or(MacField::Unreadable, MacField::Set),
        None => MacField::Empty,
    }
}

pub(super) fn read_address(text: &str, slot: &str, workload: &mut Workload) -> Option<Spelled<Address>> {
    read_value(text, slot, workload)
}

/// The addresses of one interface, or none of them if they are too many.
pub(super) fn read_addresses(texts: &[impl AsRef<str>], slot: &str, workload: &mut Workload) -> Vec<Spelled<Address>> {
    if let Err(why) = at_most(MAX_ADDRESSES, texts.len(), "addresses") {
        let first = texts[0].as_ref();
        note_unreadable(workload, format!("{}: {why}", place(slot)), &first[..first.floor_char_boundary(MAX_WORD)]);
        return Vec::new();
    }
    texts.iter().filter_map(|text| read_address(text.as_ref(), slot, workload)).collect()
}

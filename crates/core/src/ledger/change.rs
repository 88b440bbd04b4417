//! Every edit of a Block. A change is decided from a cache, and checked here against the Block that is written.
//!
//! Applying a change twice is harmless, because a write that timed out may have landed.

use crate::{Block, BlockId, Entry, HolderKey, Nonce, Origin, Seal, State};

/// When an admission may have a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    /// If nobody has it.
    Free,
    /// If the holder has it already.
    Own,
    /// If nobody else has it.
    Unheld,
    /// Whoever else has it, unless it is reserved for another.
    Shared,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Adds an admission's entry, or renews the holder's existing one.
    Claim { entry: Entry, terms: Terms },
    /// Removes what a refused admission added, unless another has answered with it since.
    TakeBack { number: u128, nonce: Nonce },
    /// Confirms or frees an entry, if it is still as it was when the evidence was read.
    Replace { old: Entry, new: Option<Entry> },
    /// Records a value found on an object, unless it has an entry already, perhaps a `nameless` one.
    Adopt { entry: Entry, nameless: Option<HolderKey> },
    /// The same, for a value that had no entry at all. If it has one by now, the object may be gone, and is read again.
    AdoptUnheld(Entry),
    /// Puts back the last known contents of a deleted or edited Block, and closes it.
    Restore { lost: Block, nonce: Nonce },
    /// Ends the closure with this nonce.
    Reopen(Nonce),
    /// Has the Block written as it is, unless its seal is intact.
    Seal,
    /// Changes nothing, and so makes the writer read the Block afresh and delete it if it is empty.
    Refresh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Changed,
    /// The Block was already as the change would leave it.
    Unchanged,
    /// The Block is not as the change assumed. Decide again.
    Refused,
}

impl Change {
    pub fn apply(&self, id: &BlockId, block: &mut Block) -> Outcome {
        if block.foreign {
            return Outcome::Refused;
        }
        match self {
            Self::Claim { entry, terms } => claim(id, block, entry, *terms),
            Self::TakeBack { number, nonce } => {
                let added = |entry: &Entry| matches!(entry.state, State::Pending(Origin::Picked | Origin::Asked));
                let before = block.entries.len();
                block.entries.retain(|entry| !(entry.number == *number && entry.nonce == *nonce && added(entry)));
                changed_if(block.entries.len() < before)
            }
            Self::Replace { old, new } => replace(block, old, new.as_ref()),
            Self::Adopt { entry, nameless } => {
                if block.holding(entry.number).any(|other| other.is_like(entry)) {
                    return Outcome::Unchanged;
                }
                let awaited = block.holding(entry.number).any(|other| Some(other.holder.key()) == *nameless);
                let seat_taken = id.space.domain().is_some() && block.holding(entry.number).next().is_some();
                if awaited || seat_taken { Outcome::Refused } else { add(block, entry.clone()) }
            }
            Self::AdoptUnheld(entry) => {
                if block.holding(entry.number).any(|other| other.holder.is(&entry.holder)) {
                    return Outcome::Unchanged;
                }
                if block.holding(entry.number).next().is_some() { Outcome::Refused } else { add(block, entry.clone()) }
            }
            Self::Restore { lost, nonce } => restore(block, lost, *nonce),
            Self::Reopen(nonce) => changed_if(block.closed.take_if(|closed| closed == nonce).is_some()),
            Self::Seal => changed_if(block.seal != Seal::Intact && !block.is_empty()),
            Self::Refresh => Outcome::Unchanged,
        }
    }
}

fn changed_if(changed: bool) -> Outcome {
    if changed { Outcome::Changed } else { Outcome::Unchanged }
}

fn add(block: &mut Block, entry: Entry) -> Outcome {
    if !block.has_room_for(entry.number) {
        return Outcome::Refused;
    }
    block.insert(entry);
    Outcome::Changed
}

fn claim(id: &BlockId, block: &mut Block, entry: &Entry, terms: Terms) -> Outcome {
    let number = entry.number;
    if block.holding(number).any(|other| other.nonce == entry.nonce) {
        return Outcome::Unchanged;
    }
    let existing = block.entries.iter().position(|other| other.number == number && other.is_like(entry));
    let rivals = || block.holding(number).filter(|other| other.rivals(&entry.holder, &entry.slot, &entry.group));
    let allowed = match terms {
        Terms::Free => block.is_pickable(id, number),
        Terms::Own => existing.is_some(),
        Terms::Unheld => !block.hides(id, number) && rivals().next().is_none(),
        Terms::Shared => !rivals().any(|other| other.holder.kind.is_reservation()),
    };
    if !allowed {
        return Outcome::Refused;
    }
    let Some(existing) = existing.map(|at| &mut block.entries[at]) else { return add(block, entry.clone()) };
    let nonce = existing.nonce.renewed_by(entry.nonce);
    if existing.is_bound() {
        // It stays bound to its object: this admission may fail, and must then have cost that object nothing.
        (existing.nonce, existing.time, existing.note) = (nonce, entry.time, entry.note);
    } else {
        *existing = Entry { state: State::Pending(Origin::Renewed), nonce, ..entry.clone() };
    }
    Outcome::Changed
}

fn replace(block: &mut Block, old: &Entry, new: Option<&Entry>) -> Outcome {
    let Some(at) = block.entries.iter().position(|entry| entry == old) else {
        let done = match new {
            Some(new) => block.entries.contains(new),
            None => block.holding(old.number).all(|entry| entry.nonce != old.nonce && !entry.is_like(old)),
        };
        return if done { Outcome::Unchanged } else { Outcome::Refused };
    };
    match new {
        Some(new) if block.holding(new.number).any(|entry| entry != old && entry.is_like(new)) => {
            return Outcome::Refused;
        }
        Some(new) => block.entries[at] = new.clone(),
        None => drop(block.entries.remove(at)),
    }
    Outcome::Changed
}

/// Several processes may restore one Block, some late. So an entry returns only to a value that has none.
fn restore(block: &mut Block, lost: &Block, nonce: Nonce) -> Outcome {
    let before = block.clone();
    for entry in lost.entries.iter().filter(|entry| before.holding(entry.number).next().is_none()) {
        let state = if entry.is_bound() { State::Bound } else { State::Pending(Origin::Renewed) };
        block.insert(Entry { state, ..entry.clone() });
    }
    block.unknown.extend(lost.unknown.iter().filter(|line| !before.unknown.contains(line)).cloned());
    block.closed.get_or_insert(nonce);
    changed_if(*block != before)
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Changed, Refused, Unchanged};
    use super::*;
    use crate::Space;

    fn entry(holder: &str, nonce: u64) -> Entry {
        let line = format!("02:00:00:00:00:01 pending {holder} - n1 2026-01-01T00:00:00Z {nonce:x} via=picked");
        Entry::parse(&line, &Space::Mac).unwrap()
    }

    fn claim(holder: &str, nonce: u64, terms: Terms) -> Change {
        Change::Claim { entry: entry(holder, nonce), terms }
    }

    fn take_back(nonce: u64) -> Change {
        Change::TakeBack { number: 0x0200_0000_0001, nonce: Nonce(nonce) }
    }

    /// Applies each change in turn, and checks its outcome and how many entries are left.
    fn run(steps: Vec<(Change, Outcome, usize)>) -> Block {
        let id = BlockId { space: Space::Mac, first: 0x0200_0000_0000 };
        let mut block = Block::default();
        for (step, (change, outcome, entries)) in steps.into_iter().enumerate() {
            assert_eq!((change.apply(&id, &mut block), block.entries.len()), (outcome, entries), "step {step}");
        }
        block
    }

    #[test]
    fn a_value_goes_to_one_holder_unless_it_is_shared() {
        run(vec![
            (claim("Pod/a/x", 1, Terms::Own), Refused, 0),
            (claim("Pod/a/x", 1, Terms::Free), Changed, 1),
            (claim("Pod/a/x", 1, Terms::Free), Unchanged, 1),
            (claim("Pod/a/y", 2, Terms::Free), Refused, 1),
            (claim("Pod/b/x", 2, Terms::Unheld), Refused, 1),
            (claim("Pod/a/y", 2, Terms::Shared), Changed, 2),
            (take_back(2), Changed, 1),
        ]);
    }

    #[test]
    fn an_adoption_that_expected_no_other_holder_does_not_join_one() {
        run(vec![
            (Change::AdoptUnheld(entry("Pod/a/x", 1)), Changed, 1),
            (Change::AdoptUnheld(entry("Pod/a/x", 2)), Unchanged, 1),
            (Change::AdoptUnheld(entry("Pod/a/y", 3)), Refused, 1),
            (Change::Adopt { entry: entry("Pod/a/y", 3), nameless: None }, Changed, 2),
        ]);
    }

    #[test]
    fn nameless_admissions_never_share_an_entry() {
        run(vec![(claim("Pod/a/x-*", 1, Terms::Free), Changed, 1), (claim("Pod/a/x-*", 2, Terms::Unheld), Refused, 1)]);
    }

    #[test]
    fn a_renewed_entry_is_neither_taken_back_nor_freed_on_older_evidence() {
        run(vec![
            (claim("Pod/a/x", 1, Terms::Free), Changed, 1),
            (claim("Pod/a/x", 2, Terms::Own), Changed, 1),
            (take_back(1), Unchanged, 1),
            (take_back(2), Unchanged, 1),
            (Change::Replace { old: entry("Pod/a/x", 1), new: None }, Refused, 1),
        ]);
    }

    #[test]
    fn an_admission_that_claims_again_does_not_bring_its_nonce_back() {
        let steps = [(1, Terms::Free), (2, Terms::Own), (1, Terms::Own), (2, Terms::Own), (2, Terms::Own)];
        let after = |count| {
            run(steps[..count].iter().map(|(nonce, terms)| (claim("Pod/a/x", *nonce, *terms), Changed, 1)).collect())
        };
        let nonces: std::collections::BTreeSet<_> =
            (1..=steps.len()).map(|count| after(count).entries[0].nonce).collect();
        assert_eq!(nonces.len(), steps.len());
    }

    #[test]
    fn a_restored_block_keeps_its_entries_and_is_closed_to_picking() {
        let lost = run(vec![(claim("Pod/a/x", 1, Terms::Free), Changed, 1)]);
        let other = |nonce| Change::Claim {
            entry: Entry { number: 0x0200_0000_0002, ..entry("Pod/a/y", nonce) },
            terms: Terms::Free,
        };
        run(vec![
            (Change::Restore { lost: lost.clone(), nonce: Nonce(7) }, Changed, 1),
            (Change::Restore { lost, nonce: Nonce(8) }, Unchanged, 1),
            (other(2), Refused, 1),
            (Change::Reopen(Nonce(8)), Unchanged, 1),
            (Change::Reopen(Nonce(7)), Changed, 1),
            (other(3), Changed, 2),
        ]);
    }
}

//! One line of the ledger.
//!
//! `VALUE STATE KIND/NAMESPACE/NAME UID SLOT TIME NONCE [via=ORIGIN] [pool=NAME] [group=NAME] [note=NOTE]`

use std::fmt::{self, Write};
use std::str::FromStr;
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::{Holder, ParseError, Space, Text};

/// Names one admission, or one write of the reconciler. The hold is timed per nonce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nonce(pub u64);

impl Nonce {
    /// An entry's next nonce. An admission can renew twice, after a write that timed out. If that brought its own nonce
    /// back, a reconciler that missed another's renewal in between would take the entry for unchanged.
    pub(crate) fn renewed_by(self, admission: Self) -> Self {
        Self(self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) ^ admission.0)
    }
}

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Nonce {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| ParseError::new(text, "a nonce"))
    }
}

/// How a pending entry came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// One CREATE picked a free value. Once its object is seen, no admission can still deliver the value.
    Picked,
    /// One admission added it for a supplied value, or during an update.
    Asked,
    /// Several admissions have answered with it, or it is in its second hold, so none may take it back.
    Renewed,
}

impl Origin {
    fn word(self) -> &'static str {
        match self {
            Self::Picked => "picked",
            Self::Asked => "asked",
            Self::Renewed => "renewed",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Pending(Origin),
    Bound,
}

impl State {
    pub fn word(self) -> &'static str {
        match self {
            Self::Pending(_) => "pending",
            Self::Bound => "bound",
        }
    }
}

/// What placement needs to know of a seat's holder, and `retain` of an address's. It never frees or takes a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    #[default]
    None,
    /// A Machine that has yet to take an address from its domain.
    Unaddressed,
    /// The holder is being deleted, or has left the domain. A MAC or an address is not to be retained.
    Leaving,
}

impl Note {
    fn word(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Unaddressed => "unaddressed",
            Self::Leaving => "leaving",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub number: u128,
    pub state: State,
    pub holder: Holder,
    /// The interface. Empty for a seat. A reservation has its [`crate::KeptFor`] here.
    pub slot: Text,
    /// Seconds since 1970 on the writer's clock. It is for people: no decision to free a value reads it.
    pub time: u64,
    pub nonce: Nonce,
    /// The pool that the value came from, for reports only. Empty if none.
    pub pool: Text,
    /// The group that a seat spreads within, or the isolated subnet that an address is on. Empty if none.
    pub group: Text,
    pub note: Note,
}

const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
/// The end of the year 9999, past which RFC 3339 has no words.
const LAST_SECOND: u64 = 253_402_300_799;

/// Text as one word of a line, with `-` for none.
struct Word<'a>(&'a str);

impl fmt::Display for Word<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            "" => f.write_str("-"),
            "-" => f.write_str("%2D"),
            text => utf8_percent_encode(text, ESCAPED).fmt(f),
        }
    }
}

fn unword(word: &str) -> Option<Text> {
    if word == "-" { Some(Text::default()) } else { percent_decode_str(word).decode_utf8().ok().map(Text::from) }
}

impl Entry {
    pub fn is_bound(&self) -> bool {
        self.state == State::Bound
    }

    /// Whether the address would be a duplicate if this holder had it too, in this slot and on this subnet.
    pub fn rivals(&self, holder: &Holder, slot: &str, subnet: &str) -> bool {
        !self.holder.is(holder) && !self.is_apart_from(subnet) && !self.admits(holder, slot)
    }

    /// Whether the address is known to be on another subnet than this one.
    fn is_apart_from(&self, subnet: &str) -> bool {
        !self.group.is_empty() && !subnet.is_empty() && self.group != subnet
    }

    /// The time in RFC 3339.
    pub fn timestamp(&self) -> impl fmt::Display + use<> {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(self.time.min(LAST_SECOND)))
    }

    pub fn line(&self, space: &Space) -> String {
        let Self { holder, nonce, .. } = self;
        let (uid, slot) = (Word(holder.uid.as_deref().unwrap_or_default()), Word(&self.slot));
        let (value, state, time) = (space.show(self.number), self.state.word(), self.timestamp());
        let mut line = format!("{value} {state} {holder} {uid} {slot} {time} {nonce}");
        let via = if let State::Pending(origin) = self.state { origin.word() } else { "" };
        for (key, text) in [("via", via), ("pool", &self.pool), ("group", &self.group), ("note", self.note.word())] {
            if !text.is_empty() {
                let _ = write!(line, " {key}={}", Word(text));
            }
        }
        line
    }

    /// `None` for a line with anything unknown in it: rewriting it would lose what a later version meant.
    pub fn parse(line: &str, space: &Space) -> Option<Self> {
        let mut words = line.split(' ');
        let number = space.read(words.next()?)?;
        let state = words.next()?;
        let mut holder: Holder = words.next()?.parse().ok()?;
        holder.uid = Some(unword(words.next()?)?).filter(|uid| !uid.is_empty());
        let slot = unword(words.next()?)?;
        let time = humantime::parse_rfc3339(words.next()?).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs();
        let nonce = words.next()?.parse().ok()?;
        let (mut via, mut pool, mut group, mut note) = (None, Text::default(), Text::default(), Note::None);
        for word in words {
            match word.split_once('=')? {
                ("via", text) => via = Some(text),
                ("pool", text) => pool = unword(text)?,
                ("group", text) => group = unword(text)?,
                ("note", text) => {
                    note = [Note::Unaddressed, Note::Leaving].into_iter().find(|known| known.word() == text)?
                }
                _ => return None,
            }
        }
        let origins = [Origin::Picked, Origin::Asked, Origin::Renewed];
        let state = match (state, via) {
            ("bound", None) => State::Bound,
            ("pending", Some(via)) => State::Pending(origins.into_iter().find(|origin| origin.word() == via)?),
            _ => return None,
        };
        Some(Self { number, state, holder, slot, time, nonce, pool, group, note })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LINE: &str = "02:b7:00:00:00:01 pending Pod/default/web-* - net1 2026-01-02T03:04:05Z 00000000000000ff via=picked pool=default";

    #[test]
    fn the_stored_form_is_fixed() {
        let entry = Entry::parse(LINE, &Space::Mac).unwrap();
        assert_eq!(
            (entry.number, entry.state, entry.nonce),
            (0x02b7_0000_0001, State::Pending(Origin::Picked), Nonce(255))
        );
        assert_eq!((entry.holder.name.exact(), &entry.holder.uid), (None, &None));
        assert_eq!(entry.line(&Space::Mac), LINE);
    }

    #[test]
    fn a_line_from_a_later_version_is_not_understood() {
        for line in [format!("{LINE} colour=red"), LINE.replace("pending", "parked"), LINE.replace("picked", "dreamt")]
        {
            assert_eq!(Entry::parse(&line, &Space::Mac), None, "{line}");
        }
    }

    proptest! {
        #[test]
        fn any_text_survives_a_line(slot in "-|.{0,9}", uid in ".{1,9}", group in "[ %=\n-]{0,4}", number: u128, nonce: u64) {
            let space: Space = "ipv6/default".parse().unwrap();
            let mut entry = Entry::parse(LINE, &Space::Mac).unwrap();
            entry.holder.uid = Some(uid.into());
            let entry = Entry { number, slot: slot.into(), group: group.into(), nonce: Nonce(nonce), ..entry };
            let line = entry.line(&space);
            prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            prop_assert_eq!(Entry::parse(&line, &space), Some(entry));
        }
    }
}

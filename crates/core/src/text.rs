//! Short strings, and the checks that keep users' text harmless.

use std::borrow::Cow;

use sha2::{Digest, Sha256};

/// A string that is cheap to clone and, up to 23 bytes, needs no allocation.
pub type Text = smol_str::SmolStr;

/// Users' text as it may appear in a message: quoted, with control characters escaped, and cut at 80 characters.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// The first few of a list, for a message.
pub fn some_of<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let first = Vec::from_iter(items.by_ref().take(4).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// The word that was probably meant. A tenant can supply both sides, so only short words and the first few count.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = Some(typed).filter(|typed| typed.len() <= 63)?.to_lowercase();
    let most = (typed.len() / 3).clamp(1, 3);
    let alike = known.into_iter().filter(|word| word.len().abs_diff(typed.len()) <= most).take(64);
    let distances = alike.map(|word| (strsim::osa_distance(&typed, &word.to_lowercase()), word));
    distances.min().filter(|(distance, _)| *distance <= most).map(|(_, word)| word)
}

/// Whether a terminal or a viewer would act on it: controls, line breaks, and marks that are unseen or reorder text.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}')
}

/// One line of output with such characters written as `\u001b`. A line of JSON still says the same.
pub fn escape(line: &str) -> Cow<'_, str> {
    if !line.contains(is_active) {
        return line.into();
    }
    line.chars().map(|c| if is_active(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() }).collect()
}

fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_lower_alphanumeric(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

/// The form of a namespace's name.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_word(text, is_lower_alphanumeric, b"-")
}

/// The form of most objects' names.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= crate::limits::MAX_NAME && text.split('.').all(|part| is_word(part, is_lower_alphanumeric, b"-"))
}

/// The form of a label's value, and so of a zone.
pub fn is_label_value(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// Twelve hex digits that stand for the text. They are stored, so this function can never change.
pub(crate) fn digest(text: &str) -> String {
    Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The text itself if it has at most `limit` bytes, else its start and its digest, which take up no more.
pub fn bounded(text: &str, limit: usize) -> Text {
    if text.len() <= limit {
        return text.into();
    }
    format!("{}~{}", &text[..text.floor_char_boundary(limit.saturating_sub(13))], digest(text)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_steer_a_terminal_or_flood_a_log() {
        assert_eq!(quote("a\u{1b}[2J\n\"b"), r#""a\u{1b}[2J\n\"b""#);
        assert_eq!(quote(&"é".repeat(500)), format!("\"{}\"...", "é".repeat(80)));
    }

    #[test]
    fn long_texts_stay_distinct_when_bounded() {
        let (one, two) = (bounded(&("é".repeat(99) + "1"), 63), bounded(&("é".repeat(99) + "2"), 63));
        assert!(one.len() <= 63 && one != two);
        assert_eq!(bounded(&one, 63), one);
    }

    #[test]
    fn escaped_text_has_nothing_that_a_terminal_acts_on_and_keeps_the_rest() {
        assert_eq!(escape("é\u{1b}[2J\u{9b}\u{7f}\n\u{202e}\u{2066}区"), r"é\u001b[2J\u009b\u007f\u000a\u202e\u2066区");
    }

    #[test]
    fn names_follow_kubernetes() {
        assert!(is_dns_subdomain("web-1.example") && is_dns_label("a") && is_label_value("Zone_A.1"));
        for bad in ["", "a/b", "a..b", "-a", "A", "a b", "%2e"] {
            assert!(!is_dns_subdomain(bad), "{bad}");
        }
    }
}

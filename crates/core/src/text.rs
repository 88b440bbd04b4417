//! Short strings, and the checks that keep users' text harmless.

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
    text.len() <= 253 && text.split('.').all(|part| is_word(part, is_lower_alphanumeric, b"-"))
}

/// The form of a label's value, and so of a zone.
pub fn is_label_value(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// Twelve hex digits that stand for the text. They are stored, so this function can never change.
pub(crate) fn digest(text: &str) -> String {
    Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The text itself if it has at most 63 bytes, else its start and its digest.
pub(crate) fn bounded(text: &str) -> Text {
    if text.len() <= 63 {
        return text.into();
    }
    format!("{}~{}", &text[..text.floor_char_boundary(50)], digest(text)).into()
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
        let (one, two) = (bounded(&("é".repeat(99) + "1")), bounded(&("é".repeat(99) + "2")));
        assert!(one.len() <= 63 && one != two);
        assert_eq!(bounded(&one), one);
    }

    #[test]
    fn names_follow_kubernetes() {
        assert!(is_dns_subdomain("web-1.example") && is_dns_label("a") && is_label_value("Zone_A.1"));
        for bad in ["", "a/b", "a..b", "-a", "A", "a b", "%2e"] {
            assert!(!is_dns_subdomain(bad), "{bad}");
        }
    }
}

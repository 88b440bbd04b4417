//! Takes a list apart as it arrives. A page has a limit in objects and none in bytes, so it is never held whole.

pub(super) const PAGE_SIZE: usize = 250;
/// etcd and the API server hold a page in memory several times over, and other calls wait meanwhile. Nothing tells the
/// size of objects in advance, so a list of the whole cluster starts small, and each page is sized by the last.
pub(super) const FIRST_PAGE_SIZE: usize = 4;
const BYTES_PER_OBJECT: usize = 8 << 10;
/// For each page, etcd counts all objects that are left. Pages of one size would thus make a long list take the square
/// of its length, so they grow with it, up to this.
const MAX_PAGE_SIZE: usize = 8000;

/// How many objects to ask for after a page of `size` had so many `bytes`, with `listed` objects in all pages so far.
pub(super) fn next_size(size: usize, bytes: usize, listed: usize) -> usize {
    let most = (listed / 2).clamp(PAGE_SIZE, MAX_PAGE_SIZE);
    (size * most * BYTES_PER_OBJECT / bytes).clamp(1, most.min(4 * size))
}

/// Splits `{..., "items": [{...}, {...}]}` into its items and the rest.
#[derive(Default)]
pub(crate) struct Page {
    /// The list without its items.
    pub rest: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    in_items: bool,
    in_string: bool,
    escaped: bool,
}

impl Page {
    /// Takes in the next bytes, and hands on each item that they complete.
    pub fn feed<E>(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let (mut start, mut at) = (0, 0);
        while at < bytes.len() {
            if self.in_string && !self.escaped {
                let Some(skipped) = memchr::memchr2(b'"', b'\\', &bytes[at..]) else { break };
                at += skipped;
            }
            let byte = bytes[at];
            at += 1;
            match byte {
                _ if std::mem::take(&mut self.escaped) => {}
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = true,
                b'{' | b'[' => {
                    self.depth += 1;
                    if self.depth == 2 && byte == b'[' {
                        self.rest.extend(&bytes[start..at]);
                        self.in_items = true;
                    } else if self.depth == 3 && self.in_items {
                        start = at - 1;
                    }
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    if self.depth == 2 && self.in_items {
                        self.item.extend(&bytes[start..at]);
                        each(&self.item)?;
                        self.item.clear();
                    } else if self.depth == 1 && std::mem::take(&mut self.in_items) {
                        start = at - 1;
                    }
                }
                _ => {}
            }
        }
        match (self.in_items, self.depth) {
            (false, _) => self.rest.extend(&bytes[start..]),
            (true, 3..) => self.item.extend(&bytes[start..]),
            (true, _) => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_long_list_takes_few_pages_and_large_objects_small_ones() {
        for (count, bytes_each, pages, largest) in
            [(500, 4000, 5, 250), (150_000, 4000, 30, 8000), (60, 1_400_000, 57, 4)]
        {
            let mut sizes = vec![FIRST_PAGE_SIZE];
            while let (listed, Some(&size)) = (sizes.iter().sum::<usize>(), sizes.last())
                && listed < count
            {
                sizes.push(next_size(size, size * bytes_each, listed));
            }
            assert_eq!((sizes.len(), sizes.iter().max()), (pages, Some(&largest)), "{count} of {bytes_each} bytes");
        }
    }

    #[test]
    fn items_come_out_whole_wherever_the_bytes_are_cut() {
        let items = json!([{"a": "}]\\", "b": [[], {"é": "\"[{"}]}, {}, {"c": "\\\""}]);
        let list = json!({"items": items, "kind": "[List", "metadata": {"continue": "x\"]"}});
        for text in [list.to_string(), format!("{list:#}")] {
            for size in 1..=text.len() {
                let (mut page, mut found) = (Page::default(), Vec::<Value>::new());
                for bytes in text.as_bytes().chunks(size) {
                    page.feed(bytes, |item| serde_json::from_slice(item).map(|item| found.push(item))).unwrap();
                }
                let mut whole: Value = serde_json::from_slice(&page.rest).unwrap();
                assert_eq!(std::mem::replace(&mut whole["items"], found.into()), json!([]));
                assert_eq!(whole, list, "in pieces of {size}");
            }
        }
    }
}

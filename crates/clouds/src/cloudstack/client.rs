//! CloudStack's list calls, with their pages, errors and rate limit.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{Credentials, Error};
use crate::Trust;
use crate::https::Https;

/// CloudStack's default for the most that it allows.
const PAGE_SIZE: usize = 500;
/// Enough for a /16, at that size.
const MAX_PAGES: usize = 200;
/// How often, and for how long each time, one call waits for a rate limit.
const MAX_WAITS: usize = 3;
const MAX_WAIT: Duration = Duration::from_secs(2);

pub struct Client {
    credentials: Credentials,
    https: Https,
    page_size: usize,
}

/// The fields of the one object in an answer, whose name differs between commands and versions.
#[derive(Default)]
struct Answer(BTreeMap<String, Box<RawValue>>);

impl Answer {
    fn read(body: &[u8]) -> Option<Self> {
        let mut outer: BTreeMap<String, _> = serde_json::from_slice(body).ok()?;
        outer.pop_first().filter(|(name, _)| name.ends_with("response")).map(|(_, fields)| Self(fields))
    }

    fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }
}

/// CloudStack states its limits only in the text of an error.
fn number_after(words: &str, text: &str) -> Option<u64> {
    text.split_once(words)?.1.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

impl Client {
    pub fn new(credentials: Credentials, trust: &Trust) -> Result<Self, Error> {
        let https = Https::new(credentials.verifies.then_some(trust));
        Ok(Self { https: https.map_err(Error::Unreachable)?, credentials, page_size: PAGE_SIZE })
    }

    /// Calls `each` with every item of every page.
    pub(super) async fn list<T: DeserializeOwned>(
        &mut self,
        command: &'static str,
        field: &str,
        filter: &[(&str, &str)],
        mut each: impl FnMut(T),
    ) -> Result<(), Error> {
        let mut seen = 0;
        for page in 1..=MAX_PAGES {
            let answer = self.page(command, filter, page).await?;
            // An empty list has neither field.
            let items = if answer.0.contains_key(field) { answer.field(field) } else { Some(Vec::new()) };
            let items: Vec<T> = items.ok_or(Error::Unreadable(command))?;
            seen += items.len();
            let is_last = items.is_empty() || answer.field("count").is_some_and(|count: usize| seen >= count);
            items.into_iter().for_each(&mut each);
            if is_last {
                return Ok(());
            }
        }
        Err(Error::Uncountable("the network's list has more than the 200 pages that Berth reads"))
    }

    async fn page(&mut self, command: &'static str, filter: &[(&str, &str)], page: usize) -> Result<Answer, Error> {
        let mut waits = 0;
        loop {
            let (number, size) = (page.to_string(), self.page_size.to_string());
            let parameters = [filter, &[("page", &number), ("pagesize", &size)]].concat();
            let url = self.credentials.sign(command, &parameters, SystemTime::now());
            let (status, body) = self.https.get(&url).await.map_err(Error::Unreachable)?;
            let answer = Answer::read(&body);
            let code = answer.as_ref().and_then(|answer| answer.field("errorcode")).unwrap_or(status.as_u16());
            let text: String = answer.as_ref().and_then(|answer| answer.field("errortext")).unwrap_or_default();
            let wait = number_after("retry after", &text).map_or(MAX_WAIT / 2, Duration::from_millis);
            let allowed = number_after("page size value", &text).map(|most| most as usize);
            match (code, allowed.filter(|most| page == 1 && (1..self.page_size).contains(most))) {
                (200, _) => return answer.ok_or(Error::Unreadable(command)),
                (401 | 432, _) => return Err(Error::Credentials(code)),
                (429, _) if waits < MAX_WAITS && wait <= MAX_WAIT => tokio::time::sleep(wait).await,
                (429, _) => return Err(Error::RateLimited),
                (431, Some(most)) if waits < MAX_WAITS => self.page_size = most,
                _ if answer.is_none() && code < 500 => return Err(Error::Unreadable(command)),
                _ => {
                    let is_shown = !text.is_empty() && !self.credentials.shows_in(&text);
                    let detail = is_shown.then(|| format!(": {:?}", text.chars().take(160).collect::<String>()));
                    return Err(Error::Refused { command, code, detail: detail.unwrap_or_default() });
                }
            }
            waits += 1;
        }
    }
}

//! An endpoint with its keys, and the signature of a request.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Uri;
use serde::Deserialize;

use super::Error;

/// For how long a signed request is good, which also allows for clocks that differ.
const VALIDITY: Duration = Duration::from_secs(600);

/// It has no `Debug`, so that nothing can log it.
pub struct Credentials {
    pub(super) url: Uri,
    pub(super) verifies: bool,
    api_key: String,
    secret_key: String,
}

/// As Java's URLEncoder does it, which CloudStack checks a signature with.
fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

impl Credentials {
    /// Reads the Secret of Cluster API's CloudStack provider.
    pub fn from_secret(json: &str) -> Result<Self, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Secret {
            data: BTreeMap<String, String>,
        }
        let Secret { data } = serde_json::from_str(json).unwrap_or_default();
        let field = |key: &str| {
            let text = data.get(key).and_then(|text| String::from_utf8(STANDARD.decode(text).ok()?).ok());
            let text = text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
            text.ok_or_else(|| Error::Secret(format!("it has no {key}")))
        };
        let is_plain = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
        let url = field("api-url")?.trim_end_matches('?').parse().ok().filter(is_plain);
        Ok(Self {
            url: url.ok_or_else(|| Error::Secret("its api-url is not like https://HOST/client/api".to_owned()))?,
            verifies: !field("verify-ssl").is_ok_and(|text| text.eq_ignore_ascii_case("false")),
            api_key: field("api-key")?,
            secret_key: field("secret-key")?,
        })
    }

    /// The URL of a request that is made at this time.
    pub fn sign(&self, command: &str, parameters: &[(&str, &str)], now: SystemTime) -> String {
        let expires = humantime::format_rfc3339_seconds(now + VALIDITY).to_string().replace('Z', "+0000");
        let common = [
            ("apiKey", &*self.api_key),
            ("command", command),
            ("response", "json"),
            ("signatureversion", "3"),
            ("expires", &expires),
        ];
        let sorted = BTreeMap::from_iter(parameters.iter().copied().chain(common));
        let query =
            Vec::from_iter(sorted.into_iter().map(|(name, value)| format!("{name}={}", encode(value)))).join("&");
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, self.secret_key.as_bytes());
        let signature = STANDARD.encode(hmac::sign(&key, query.to_lowercase().as_bytes()));
        format!("{}?{query}&signature={}", self.url, encode(&signature))
    }

    /// Whether a server's text repeats a key, or the start of one, or any signed request.
    pub(super) fn shows_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let forms = [&self.api_key, &self.secret_key].into_iter().flat_map(|key| [key.clone(), encode(key)]);
        let mut starts = forms.map(|key| key.to_lowercase().chars().take(8).collect::<String>());
        text.contains("signature") || starts.any(|start| text.contains(&start))
    }
}

//! EC2's query API: one signed call, or the pages of a list. It retries nothing, as its caller backs off.

use bytes::Bytes;
use http::{Request, Uri, header};
use parking_lot::Mutex;
use reqsign_aws_v4::{Credential, RequestSigner};
use reqsign_core::{Context, Signer};
use serde::de::DeserializeOwned;

use super::credentials::{self, Sources, describe};
use super::{Error, Refusal};
use crate::Trust;
use crate::https::Https;

const VERSION: &str = "2016-11-15";
const MAX_PAGES: usize = 200;

/// Is told of each call: its action, and `ok` or the [word](Error::word) of its error.
type Observer = Box<dyn Fn(&'static str, &'static str) + Send + Sync>;

pub struct Client {
    https: Https,
    context: Context,
    region: String,
    endpoint: Uri,
    /// It keeps the credentials until shortly before they expire.
    signer: Mutex<Signer<Credential>>,
    observer: Observer,
}

fn signer(context: &Context, region: &str) -> Signer<Credential> {
    Signer::new(context.clone(), Sources::new(region), RequestSigner::new("ec2", region))
}

impl Client {
    /// Takes its settings from where AWS' own tools do. Credentials are looked for at the first call.
    pub async fn from_environment() -> Result<Self, Error> {
        let https = Https::new(Some(&Trust::default())).map_err(Error::Unreachable)?;
        let context = credentials::context(https.clone());
        let (region, endpoint) = credentials::locate(&context).await?;
        let signer = Mutex::new(signer(&context, &region));
        Ok(Self { https, context, region, endpoint, signer, observer: Box::new(|_, _| {}) })
    }

    pub fn observed(self, observer: impl Fn(&'static str, &'static str) + Send + Sync + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        action: &'static str,
        parameters: &[(&str, &str)],
    ) -> Result<T, Error> {
        let result = self.exchange(action, parameters).await;
        (self.observer)(action, result.as_ref().map_or_else(Error::word, |_| "ok"));
        if result.as_ref().is_err_and(|error| error.is(Refusal::Credentials)) {
            // Credentials can be revoked before their time, so the next call looks for new ones.
            *self.signer.lock() = signer(&self.context, &self.region);
        }
        result
    }

    async fn exchange<T: DeserializeOwned>(
        &self,
        action: &'static str,
        parameters: &[(&str, &str)],
    ) -> Result<T, Error> {
        let all = [&[("Action", action), ("Version", VERSION)], parameters].concat();
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(all).finish();
        let unsigned = |error| Error::Credentials(describe(&error));
        let crypto = self.context.crypto_provider().map_err(unsigned)?;
        let request = Request::post(&self.endpoint)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header("x-amz-content-sha256", reqsign_core::hash::hex_sha256(crypto, body.as_bytes()).map_err(unsigned)?)
            .body(Bytes::from(body));
        let (mut head, body) = request.map_err(|error| Error::Setup(error.to_string()))?.into_parts();
        let signer = self.signer.lock().clone();
        signer.sign(&mut head, None).await.map_err(unsigned)?;
        let answer = self.https.send(Request::from_parts(head, body)).await.map_err(Error::Unreachable)?;
        if !answer.status().is_success() {
            return Err(Error::refused(action, answer.status(), answer.body()));
        }
        quick_xml::de::from_reader(&answer.body()[..]).map_err(|_| Error::Unreadable(action))
    }

    /// `each` takes a page, and returns its token for the next. A page can be empty, and still not be the last.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        action: &'static str,
        parameters: &[(&str, &str)],
        mut each: impl FnMut(T) -> Option<String>,
    ) -> Result<(), Error> {
        let mut token = None::<String>;
        for _ in 0..MAX_PAGES {
            let next = token.as_deref().map(|token| ("NextToken", token));
            token = each(self.call(action, &[parameters, next.as_slice()].concat()).await?);
            if token.as_ref().is_none_or(String::is_empty) {
                return Ok(());
            }
        }
        Err(Error::Endless(action, MAX_PAGES))
    }
}

//! One request and its answer, within limits. It follows no redirect, which would take a signed request elsewhere.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ConfigExt};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY: usize = 8 << 20;

/// The CAs to verify a server by. Berth's image has no file of them, so Mozilla's list is built in.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    more: Vec<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read a certificate in PEM from {0:?}")]
pub struct TrustError(PathBuf, #[source] pem::Error);

impl Trust {
    /// The built-in CAs, and those in this file.
    pub fn with_file(path: &Path) -> Result<Self, TrustError> {
        let read = || {
            let more =
                CertificateDer::pem_file_iter(path)?.map(|ca| Ok(ca?.to_vec())).collect::<Result<Vec<_>, _>>()?;
            if more.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(Self { more }) }
        };
        read().map_err(|error| TrustError(path.to_owned(), error))
    }
}

/// The innermost cause, which says what happened and has no URL in it.
fn cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(error.source(), |cause| cause.source()).last().unwrap_or(error).to_string()
}

#[derive(Clone)]
pub(crate) struct Https(kube::Client);

impl std::fmt::Debug for Https {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Https")
    }
}

impl Https {
    /// Without `trust`, any certificate will do.
    pub fn new(trust: Option<&Trust>) -> Result<Self, String> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|ca| ca.to_vec());
        let mut config = kube::Config::new(Uri::default());
        config.root_cert = Some(public.chain(trust.into_iter().flat_map(|trust| trust.more.clone())).collect());
        config.accept_invalid_certs = trust.is_none();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        let https = config.rustls_https_connector_with_connector(tcp).map_err(|error| cause(&error))?;
        // kube's own stack would log each URL.
        Ok(Self(kube::Client::new(Client::builder(TokioExecutor::new()).build(https), "")))
    }

    pub async fn get(&self, url: &str) -> Result<(StatusCode, Bytes), String> {
        let answer = self.send(Request::get(url).body(Bytes::new()).map_err(|error| cause(&error))?).await?;
        Ok((answer.status(), answer.into_body()))
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let exchange = async {
            let (head, body) = self.0.send(request.map(Body::from)).await.map_err(|error| cause(&error))?.into_parts();
            let body = Limited::new(body, MAX_BODY).collect().await.map_err(|error| cause(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let late = |_| Err(format!("no answer within {} s", TIMEOUT.as_secs()));
        tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(late)
    }
}

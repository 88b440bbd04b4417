//! Calls a webhook pod directly, as the API server would, or as anyone else who can reach its port.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::{Pod, TestCa, Testbed};

/// The name that the API server expects the webhook's certificate to have.
pub const WEBHOOK_HOST: &str = "berth-webhook.berth-system.svc";

const LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Caller(Arc<ClientConfig>);

impl Caller {
    /// Trusts the CAs in `roots`, and shows a certificate from `identity` if there is one.
    pub fn new(roots: &str, versions: &[&'static SupportedProtocolVersion], identity: Option<&TestCa>) -> Result<Self> {
        let mut store = RootCertStore::empty();
        for root in CertificateDer::pem_slice_iter(roots.as_bytes()) {
            store.add(root?)?;
        }
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_protocol_versions(versions)?.with_root_certificates(store);
        Ok(Self(Arc::new(match identity.map(|ca| ca.identity("client")).transpose()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
            None => builder.with_no_client_auth(),
        })))
    }

    pub async fn connect(&self, pod: &Pod) -> Result<Connection> {
        let (tcp, host) = (TcpStream::connect(pod.port("https")?).await?, ServerName::try_from(WEBHOOK_HOST)?);
        let handshake = tokio_rustls::TlsConnector::from(self.0.clone()).connect(host, tcp);
        Ok(Connection(tokio::time::timeout(LIMIT, handshake).await??))
    }

    /// The certificate that the pod serves, if this caller trusts it.
    pub async fn certificate(&self, pod: &Pod) -> Result<Vec<u8>> {
        let Connection(stream) = self.connect(pod).await?;
        Ok(stream.get_ref().1.peer_certificates().and_then(<[_]>::first).context("no certificate")?.to_vec())
    }

    /// Why the pod turns this caller away. In TLS 1.3 a caller learns that only when it reads.
    pub async fn refusal(&self, pod: &Pod) -> Result<String> {
        let read = async { Ok(self.connect(pod).await?.0.read(&mut [0]).await?) };
        let read: Result<usize> = tokio::time::timeout(LIMIT, read).await?;
        Ok(read.err().context("the caller was let in")?.to_string())
    }

    pub async fn post(&self, pod: &Pod, path: &str, body: &[u8]) -> Result<(u16, Value)> {
        self.connect(pod).await?.post(path, body).await
    }
}

pub struct Connection(TlsStream<TcpStream>);

impl Connection {
    /// Sends the start of a request that never ends.
    pub async fn stall(&mut self, stated: usize, sent: usize) -> Result<()> {
        let head = format!("POST /mutate?timeout=30s HTTP/1.1\r\nHost: berth\r\nContent-Length: {stated}\r\n\r\n");
        self.0.write_all((head + &" ".repeat(sent)).as_bytes()).await?;
        Ok(self.0.flush().await?)
    }

    /// Returns the HTTP status and the AdmissionResponse.
    pub async fn post(self, path: &str, body: &[u8]) -> Result<(u16, Value)> {
        let exchange = async {
            let (mut stream, mut reply) = (self.0, String::new());
            let head = format!(
                "POST {path} HTTP/1.1\r\nHost: berth\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            stream.write_all(&[head.as_bytes(), body].concat()).await?;
            stream.flush().await?;
            stream.read_to_string(&mut reply).await?;
            let (code, body) = crate::http::split_reply(&reply)?;
            anyhow::Ok((code, serde_json::from_str::<Value>(body)?["response"].take()))
        };
        tokio::time::timeout(LIMIT, exchange).await?
    }
}

/// The review of a create.
pub fn review_of(object: &Value) -> Vec<u8> {
    let group = object["apiVersion"].as_str().and_then(|text| text.split_once('/')).map_or("", |(group, _)| group);
    let request = json!({
        "uid": "1", "kind": {"group": group, "kind": object["kind"]}, "operation": "CREATE",
        "name": object["metadata"]["name"].as_str().unwrap_or_default(), "namespace": object["metadata"]["namespace"], "object": object,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string().into()
}

impl Testbed {
    /// What the API server trusts the webhook by, in PEM.
    pub async fn ca_bundle(&self) -> Result<String> {
        let config = self.api.get("mutators", "", "berth").await?;
        let bundle = config["webhooks"][0]["clientConfig"]["caBundle"].as_str().context("no caBundle")?;
        Ok(String::from_utf8(base64::engine::general_purpose::STANDARD.decode(bundle)?)?)
    }

    pub async fn caller(&self) -> Result<Caller> {
        Caller::new(&self.ca_bundle().await?, rustls::ALL_VERSIONS, None)
    }
}

//! The server's TLS configuration, swapped without a restart whenever a part of it changes.

mod authority;
mod bundles;
mod introduced;
mod managed;

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use berth_cluster::{ApiError, Cluster};
use parking_lot::Mutex;
use prometheus::GaugeVec;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ResolvesServerCertUsingSni, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};

/// Files are read again this often. Reading by path follows the symlink that Kubernetes swaps.
const POLL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub enum Certificate {
    Files {
        cert: PathBuf,
        key: PathBuf,
    },
    /// The same, but the replica adds the CA in `ca` to each `caBundle` before it is ready.
    Introduced {
        cert: PathBuf,
        key: PathBuf,
        ca: PathBuf,
    },
    /// Issued by a CA that the replicas share through a Secret in this namespace.
    Managed {
        namespace: String,
        validity: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

#[derive(Clone, Debug)]
pub struct TlsOptions {
    pub certificate: Certificate,
    pub min_version: TlsVersion,
    /// If set, only clients with a certificate from a CA in this file are served.
    pub client_ca: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Read(PathBuf, std::io::Error),
    #[error("the {0} is not usable: {1}")]
    Unusable(&'static str, String),
}

#[derive(Debug, thiserror::Error)]
enum StepError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

fn unusable<E: ToString>(what: &'static str) -> impl Fn(E) -> TlsError {
    move |error| TlsError::Unusable(what, error.to_string())
}

/// All in PEM.
#[derive(Clone, Default, PartialEq, Eq)]
struct Material {
    identity: Option<(Vec<u8>, Vec<u8>)>,
    client_ca: Option<Vec<u8>>,
}

pub(crate) struct Tls {
    options: TlsOptions,
    config: RustlsConfig,
    served: Mutex<Material>,
    expiry: GaugeVec,
    /// The CA that is to be introduced, and whether there is none or that is done.
    ca: bundles::Bundle,
    is_trusted: AtomicBool,
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    std::fs::read(path).map_err(|error| TlsError::Read(path.to_owned(), error))
}

fn certificates(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(unusable(what))?;
    if all.is_empty() { Err(unusable(what)("it has no PEM certificate")) } else { Ok(all) }
}

/// In seconds since 1970.
fn not_after(der: &[u8]) -> Option<i64> {
    Some(x509_parser::parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp())
}

impl Material {
    fn config(&self, min_version: TlsVersion) -> Result<ServerConfig, TlsError> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let versions =
            if min_version == TlsVersion::V1_3 { &[&rustls::version::TLS13][..] } else { rustls::ALL_VERSIONS };
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(unusable("TLS version"))?;
        let builder = match &self.client_ca {
            Some(pem) => {
                let mut roots = RootCertStore::empty();
                certificates(pem, "client CA")?
                    .into_iter()
                    .try_for_each(|root| roots.add(root))
                    .map_err(unusable("client CA"))?;
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build();
                builder.with_client_cert_verifier(verifier.map_err(unusable("client CA"))?)
            }
            None => builder.with_no_client_auth(),
        };
        let Some((cert, key)) = &self.identity else {
            return Ok(builder.with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new())));
        };
        let key = PrivateKeyDer::from_pem_slice(key).map_err(unusable("key"))?;
        builder.with_single_cert(certificates(cert, "certificate")?, key).map_err(unusable("certificate and key"))
    }
}

impl Tls {
    /// Files that are wrong at start-up are an error. Later, the last good ones stay in use.
    pub fn new(options: TlsOptions, expiry: GaugeVec) -> Result<Self, TlsError> {
        let config = RustlsConfig::from_config(Arc::new(Material::default().config(options.min_version)?));
        let mut ca = bundles::Bundle::new();
        if let Certificate::Introduced { ca: file, .. } = &options.certificate {
            let pem = read(file)?;
            ca = certificates(&pem, "CA").map(|_| bundles::split(&String::from_utf8_lossy(&pem)))?;
        }
        let tls = Self { options, config, served: Mutex::default(), expiry, is_trusted: ca.is_empty().into(), ca };
        tls.reload().map(|()| tls)
    }

    pub fn acceptor(&self) -> RustlsAcceptor {
        RustlsAcceptor::new(self.config.clone())
    }

    pub fn readiness(&self) -> Result<(), String> {
        let is_ready = self.served.lock().identity.is_some() && self.is_trusted.load(Ordering::Relaxed);
        is_ready.then_some(()).ok_or_else(|| "has no certificate that the API server trusts yet".to_owned())
    }

    fn change(&self, edit: impl FnOnce(&mut Material)) -> Result<(), TlsError> {
        let mut served = self.served.lock();
        let mut next = served.clone();
        edit(&mut next);
        if next == *served {
            return Ok(());
        }
        self.config.reload_from_config(Arc::new(next.config(self.options.min_version)?));
        if let Some(expires) =
            next.identity.as_ref().and_then(|(cert, _)| not_after(&CertificateDer::from_pem_slice(cert).ok()?))
        {
            self.expiry.with_label_values::<&str>(&[]).set(expires as f64);
            tracing::info!(expires, "serving a new certificate");
        }
        *served = next;
        Ok(())
    }

    fn reload(&self) -> Result<(), TlsError> {
        let client_ca = self.options.client_ca.as_deref().map(read).transpose()?;
        let files = match &self.options.certificate {
            Certificate::Files { cert, key } | Certificate::Introduced { cert, key, .. } => {
                Some((read(cert)?, read(key)?))
            }
            Certificate::Managed { .. } => None,
        };
        self.change(|material| *material = Material { identity: files.or(material.identity.take()), client_ca })
    }

    pub async fn run(&self, cluster: &Cluster, webhook_config: &str, listen: IpAddr) -> Infallible {
        let poll = async {
            let mut reported = None;
            loop {
                tokio::time::sleep(POLL).await;
                let error = self.reload().err().map(|error| error.to_string());
                if let Some(error) = error.as_ref().filter(|_| error != reported) {
                    tracing::warn!(error, "keeping the certificates that were loaded before");
                }
                reported = error;
            }
        };
        let bundles = bundles::Bundles::new(cluster, webhook_config);
        let publish = async {
            match &self.options.certificate {
                Certificate::Files { .. } => {}
                Certificate::Introduced { .. } => introduced::introduce(self, bundles, &self.ca).await,
                Certificate::Managed { namespace, validity } => {
                    match managed::Manager::new(self, cluster, namespace, *validity, listen).run(bundles).await {}
                }
            }
        };
        tokio::join!(poll, publish).0
    }
}

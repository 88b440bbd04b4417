//! Throwaway certificates.

use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Of the same kind as Berth's own, so that a handshake with the floor costs the same.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub struct TestCa(CertifiedIssuer<'static, KeyPair>);

impl TestCa {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::new(Vec::new())?;
        params.distinguished_name.push(DnType::CommonName, format!("test-ca-{}", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(params, new_key()?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for a host name or an address, and its key, in PEM.
    pub fn issue(&self, name: &str) -> Result<(String, String)> {
        let key = new_key()?;
        Ok((CertificateParams::new([name.to_owned()])?.signed_by(&key, &self.0)?.pem(), key.serialize_pem()))
    }

    pub fn identity(&self, name: &str) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let (cert, key) = self.issue(name)?;
        Ok((vec![CertificateDer::from_pem_slice(cert.as_bytes())?], PrivateKeyDer::from_pem_slice(key.as_bytes())?))
    }

    pub fn server(&self, name: &str) -> Result<Arc<rustls::ServerConfig>> {
        Self::serving(self.identity(name)?)
    }

    /// A server that shows the CA's own certificate.
    pub fn as_server(&self) -> Result<Arc<rustls::ServerConfig>> {
        Self::serving((
            vec![self.0.der().clone()],
            PrivateKeyDer::from_pem_slice(self.0.key().serialize_pem().as_bytes())?,
        ))
    }

    fn serving(
        (chain, key): (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>),
    ) -> Result<Arc<rustls::ServerConfig>> {
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?))
    }
}

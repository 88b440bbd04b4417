//! Berth's own certificate authority.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::not_after;

/// Certificates are valid from this long ago, for API servers whose clocks are behind.
const BACKDATE: Duration = Duration::from_secs(3600);

const NAME: &str = "berth-ca-";

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Authority {
    /// In PEM.
    pub cert: String,
    pub key: String,
    /// Since 1970.
    expires: Duration,
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// P-256. An API server makes many handshakes in a burst, and checks a P-384 signature several times more slowly.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn params(name: &str, alternatives: Vec<String>, expires: Duration) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(alternatives)?;
    params.distinguished_name.push(DnType::CommonName, name);
    let epoch = rcgen::date_time_ymd(1970, 1, 1);
    (params.not_before, params.not_after) = (epoch + now().saturating_sub(BACKDATE), epoch + expires);
    Ok(params)
}

/// Whether a certificate, in PEM, is of a CA that Berth made.
pub(super) fn is_own(cert: &str) -> bool {
    let subject = |der: CertificateDer| Some(x509_parser::parse_x509_certificate(&der).ok()?.1.subject().to_string());
    let subject = CertificateDer::from_pem_slice(cert.as_bytes()).ok().and_then(subject);
    subject.is_some_and(|subject| subject.starts_with(&format!("CN={NAME}")))
}

impl Authority {
    pub fn generate(validity: Duration) -> Result<Self, rcgen::Error> {
        let (key, expires) = (new_key()?, Duration::from_secs((now() + validity).as_secs()));
        let mut params = params(&format!("{NAME}{}", now().as_millis()), Vec::new(), expires)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem(), expires })
    }

    /// `None` unless the two are a certificate and its key.
    pub fn read(cert: &[u8], key: &[u8]) -> Option<Self> {
        let (der, key) = (CertificateDer::from_pem_slice(cert).ok()?, String::from_utf8(key.to_vec()).ok()?);
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
        let paired = *parsed.public_key().subject_public_key.data == *KeyPair::from_pem(&key).ok()?.public_key_raw();
        let expires = Duration::from_secs(not_after(&der)?.try_into().ok()?);
        (paired && parsed.is_ca()).then_some(Self { cert: String::from_utf8(cert.to_vec()).ok()?, key, expires })
    }

    pub fn remaining(&self) -> Duration {
        self.expires.saturating_sub(now())
    }

    /// A serving certificate and its key, in PEM. It lasts as long as the CA, and its key never leaves this process.
    pub fn issue(&self, names: Vec<String>) -> Result<(Vec<u8>, Vec<u8>), rcgen::Error> {
        let (key, mut params) = (new_key()?, params("berth-webhook", names, self.expires)?);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.cert, KeyPair::from_pem(&self.key)?)?;
        Ok((params.signed_by(&key, &issuer)?.pem().into(), key.serialize_pem().into()))
    }
}

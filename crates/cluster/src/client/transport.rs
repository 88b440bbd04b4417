//! The way to the API server: a proxy if there is one, TLS, and the user's credentials.
//!
//! kube's own stack would retry behind the caller's deadline, and leaves Nagle's algorithm on.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::middleware::AuthLayer;
use kube::client::{AuthError, ConfigExt};
use kube::config::AuthInfo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tower::{BoxError, ServiceBuilder};

use super::error::{ApiError, root_cause};

fn bad(error: impl std::error::Error) -> ApiError {
    ApiError::Config(root_cause(&error))
}

/// `None` for an error of another kind. A plugin's output is left out, as it may hold a token.
pub(super) fn bad_login(user: &AuthInfo, error: &kube::Error) -> Option<ApiError> {
    let error = match error {
        kube::Error::Auth(error) => error,
        kube::Error::Service(error) => error.downcast_ref()?,
        _ => return None,
    };
    let exec = user.exec.as_ref();
    let plugin = format!("the exec plugin {:?}", exec.and_then(|exec| exec.command.as_deref()).unwrap_or_default());
    Some(ApiError::Login(match error {
        AuthError::AuthExecStart(error) => {
            let hint = exec.and_then(|exec| exec.install_hint.as_deref()).map(|hint| format!("; {}", hint.trim()));
            format!("cannot run {plugin}: {error}{}", hint.unwrap_or_default())
        }
        AuthError::AuthExecRun { out, .. } => {
            format!("{plugin} ended with {}. {}", out.status, String::from_utf8_lossy(&out.stderr)).trim().to_owned()
        }
        AuthError::AuthExecParse(_) => format!("{plugin} printed no ExecCredential"),
        _ if user.auth_provider.as_ref().is_some_and(|provider| provider.name == "gcp") => {
            "the auth provider gcp gave no token; use the exec plugin gke-gcloud-auth-plugin, as kubectl must"
                .to_owned()
        }
        error => error.to_string(),
    }))
}

/// Takes the client certificate out of the user. rustls would refuse one of X.509 version 1, which `openssl x509 -req`
/// long made by default, and which the API server accepts.
fn take_certificate(user: &mut AuthInfo) -> Result<Option<CertifiedKey>, BoxError> {
    let read = |data: Option<&str>, file: Option<String>| match (
        data.filter(|data| !data.is_empty()),
        file.filter(|file| !file.is_empty()),
    ) {
        (Some(data), _) => Ok(Some(base64::engine::general_purpose::STANDARD.decode(data)?)),
        (None, Some(file)) => {
            std::fs::read(&file).map(Some).map_err(|error| BoxError::from(format!("{file}: {error}")))
        }
        (None, None) => Ok(None),
    };
    let chain = read(user.client_certificate_data.take().as_deref(), user.client_certificate.take())?;
    let key = read(user.client_key_data.take().as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let Some(chain) = chain else { return Ok(None) };
    let key = PrivateKeyDer::from_pem_slice(&key.ok_or("it has no key")?)?;
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key)?;
    Ok(Some(CertifiedKey::new(CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?, key)))
}

struct Transport<'a> {
    config: &'a kube::Config,
    auth: Option<AuthLayer>,
    tls: rustls::ClientConfig,
}

impl<'a> Transport<'a> {
    fn new(config: &'a kube::Config) -> Result<Self, ApiError> {
        let auth =
            config.auth_layer().map_err(|error| bad_login(&config.auth_info, &error).unwrap_or_else(|| bad(error)))?;
        let mut rest = config.clone();
        let certificate = take_certificate(&mut rest.auth_info)
            .map_err(|error| ApiError::Login(format!("cannot use the client certificate: {error}")))?;
        // kube would run a plugin that has given a token once more, to see whether it gives a certificate.
        if auth.is_some() {
            rest.auth_info = AuthInfo::default();
        }
        let mut tls = rest.rustls_client_config().map_err(bad)?;
        if let Some(certificate) = certificate.filter(|_| !tls.client_auth_cert_resolver.has_certs()) {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
        }
        if config.auth_info.exec.is_some() && auth.is_none() && !tls.client_auth_cert_resolver.has_certs() {
            return Err(ApiError::Login("the exec plugin gave neither a token nor a certificate".to_owned()));
        }
        Ok(Self { config, auth, tls })
    }

    fn secure<C>(&self, inner: C, name: Option<&str>) -> Result<HttpsConnector<C>, ApiError> {
        let mut builder = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
        if let Some(name) = name {
            let name = name.to_owned().try_into().map_err(bad)?;
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        Ok(builder.enable_http1().wrap_connector(inner))
    }

    fn over<C>(self, connector: C) -> Result<kube::Client, ApiError>
    where
        HttpsConnector<C>: Connect + Clone + Send + Sync + 'static,
    {
        let https = self.secure(connector, self.config.tls_server_name.as_deref())?;
        let pool = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(https);
        let service = ServiceBuilder::new()
            .layer(self.config.base_uri_layer())
            .option_layer(self.auth)
            .layer(self.config.extra_headers_layer().map_err(bad)?)
            .map_err(BoxError::from)
            .service(pool);
        Ok(kube::Client::new(service, self.config.default_namespace.clone()))
    }
}

pub(super) fn client(config: &kube::Config) -> Result<kube::Client, ApiError> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let (transport, mut tcp) = (Transport::new(config)?, HttpConnector::new());
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(15)));
    let Some(url) = &config.proxy_url else { return transport.over(tcp) };
    let unknown = || ApiError::Config("the proxy's URL must start with http://, https:// or socks5://".to_owned());
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url).ok_or_else(unknown)?;
    match proxy.uri().scheme_str() {
        Some("http" | "https") => {
            let tunnel = Tunnel::new(proxy.uri().clone(), transport.secure(tcp, None)?);
            transport.over(proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth))
        }
        Some("socks5" | "socks5h") => {
            let (host, port) = (proxy.uri().host().unwrap_or_default(), proxy.uri().port_u16().unwrap_or(1080));
            let socks = SocksV5::new(format!("socks5://{host}:{port}").parse::<Uri>().map_err(bad)?, tcp);
            let with_auth =
                |socks: SocksV5<_>, (user, password): (&str, &str)| socks.with_auth(user.into(), password.into());
            transport.over(proxy.raw_auth().into_iter().fold(socks, with_auth))
        }
        _ => Err(unknown()),
    }
}

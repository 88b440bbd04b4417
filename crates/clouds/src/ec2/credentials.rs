//! Where the keys, the region and the endpoint come from. `reqsign` reads each source, and signs.

use bytes::Bytes;
use http::Uri;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider, ECSCredentialProvider,
    IMDSv2CredentialProvider, IMDSv2RegionProvider, SharedConfig,
};
use reqsign_core::{Context, HttpSend, OsEnv, ProvideCredential, ProvideCredentialDyn};

use super::Error;
use crate::https::Https;

impl HttpSend for Https {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        self.send(request).await.map_err(reqsign_core::Error::unexpected)
    }
}

pub(super) fn context(https: Https) -> Context {
    let context = Context::new().with_env(OsEnv).with_file_read(reqsign_file_read_tokio::TokioFileRead);
    context.with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider::new()).with_http_send(https)
}

pub(super) fn describe(error: &reqsign_core::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

/// The region, and EC2's endpoint in it.
pub(super) async fn locate(context: &Context) -> Result<(String, Uri), Error> {
    let config = SharedConfig::new().with_imds(IMDSv2RegionProvider::new());
    let unknown = |why| Error::Setup(format!("cannot tell the AWS region{why}; set AWS_REGION"));
    let failed = |error| unknown(format!(": {}", describe(&error)));
    let region = config.resolve_region(context).await.map_err(failed)?.ok_or_else(|| unknown(String::new()))?;
    if region.is_empty() || !region.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Err(Error::Setup(format!("{region:?} is not an AWS region, such as eu-west-1")));
    }
    let profile = config.load(context).await.map_err(failed)?;
    let stated = context.env_var("AWS_ENDPOINT_URL_EC2").or(profile.endpoint_url().map(String::from));
    let china = if region.starts_with("cn-") { ".cn" } else { "" };
    let url = stated.unwrap_or_else(|| format!("https://ec2.{region}.amazonaws.com{china}"));
    let endpoint = url.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let bad = || Error::Setup(format!("the endpoint {url:?} is not a URL; see AWS_ENDPOINT_URL_EC2"));
    Ok((region, endpoint.ok_or_else(bad)?))
}

/// The usual sources, in the usual order. Unlike `reqsign`'s own chain, it stops at one that is set up and fails, and
/// says why. That chain would go on to the node's role, which nobody meant to be used.
#[derive(Debug)]
pub(super) struct Sources(Vec<(&'static str, Box<dyn ProvideCredentialDyn<Credential = Credential>>)>);

impl Sources {
    pub fn new(region: &str) -> Self {
        let local = DefaultCredentialProvider::builder().no_web_identity().no_process().no_ecs().no_imds().build();
        let web = AssumeRoleWithWebIdentityCredentialProvider::new().with_region(region.to_owned());
        Self(vec![
            ("the profile", Box::new(local)),
            ("web identity", Box::new(web.with_regional_sts_endpoint())),
            ("the container's endpoint", Box::new(ECSCredentialProvider::new())),
            ("the instance's role", Box::new(IMDSv2CredentialProvider::new())),
        ])
    }
}

impl ProvideCredential for Sources {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        for (name, source) in &self.0 {
            match source.provide_credential_dyn(context).await {
                Ok(None) => {}
                Err(error) => return Err(reqsign_core::Error::credential_invalid(*name).with_source(error)),
                found => return found,
            }
        }
        Err(reqsign_core::Error::credential_invalid(
            "there are none in the environment, a profile, a web identity or the instance's role",
        ))
    }
}

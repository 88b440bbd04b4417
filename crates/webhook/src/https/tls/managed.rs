//! Self-managed certificates. Every replica runs this same loop, and conditional writes settle their races.
//!
//! A new CA first joins the old one in each `caBundle`. Only then do replicas serve certificates from it, and only
//! after that does the old one leave the bundles.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use berth_api::{Meta, Resource};
use berth_cluster::{ApiError, Cache, Cluster, PatchKind, Scope};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::authority::Authority;
use super::{Tls, TlsError};

const SECRET: &str = "berth-webhook-ca";
const TICK: Duration = Duration::from_millis(250);
/// How long API servers are given to load a `caBundle` before a replica's first certificate relies on it.
const FIRST_TRUST: Duration = Duration::from_millis(500);
const MAX_OVERLAP: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
enum StepError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// A Secret's version, and the CA in it if it has a usable one.
type Stored = (String, Option<Authority>);

/// What Berth uses of a mutating or a validating webhook configuration.
#[derive(Clone, PartialEq, Deserialize)]
struct Configuration {
    metadata: Meta,
    #[serde(default)]
    webhooks: Vec<Hook>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    client_config: WebhookClientConfig,
}

fn split(bundle: &str) -> BTreeSet<String> {
    let blocks = bundle.split_inclusive("-----END CERTIFICATE-----");
    blocks.filter_map(|block| Some(format!("{}\n", &block[block.find("-----BEGIN CERTIFICATE-----")?..]))).collect()
}

impl Hook {
    fn trusted(&self) -> BTreeSet<String> {
        self.client_config
            .ca_bundle
            .as_ref()
            .map(|bundle| split(&String::from_utf8_lossy(&bundle.0)))
            .unwrap_or_default()
    }

    /// The name that the API server expects the certificate to have.
    fn host(&self) -> Option<String> {
        let url = || {
            Some(
                self.client_config
                    .url
                    .as_ref()?
                    .parse::<axum::http::Uri>()
                    .ok()?
                    .host()?
                    .trim_matches(['[', ']'])
                    .to_owned(),
            )
        };
        self.client_config
            .service
            .as_ref()
            .map(|service| format!("{}.{}.svc", service.name, service.namespace))
            .or_else(url)
    }
}

fn read_secret(json: &str) -> Option<Stored> {
    let Secret { metadata, data, .. } = serde_json::from_str(json).ok()?;
    let data = data.unwrap_or_default();
    let authority =
        data.get("tls.crt").zip(data.get("tls.key")).and_then(|(cert, key)| Authority::read(&cert.0, &key.0));
    Some((metadata.resource_version?, authority))
}

#[derive(Default)]
struct Progress {
    /// The current CA, and since when every bundle has had it.
    trusted: Option<(Authority, Instant)>,
    /// The CA and the names of the certificate being served.
    serving: Option<(Authority, BTreeSet<String>)>,
}

pub(super) struct Manager<'a> {
    tls: &'a Tls,
    cluster: &'a Cluster,
    secrets: Scope,
    validity: Duration,
    config_name: &'a str,
    listen: IpAddr,
    secret: Cache<Stored>,
    configs: [(Resource, Cache<Configuration>); 2],
}

impl<'a> Manager<'a> {
    pub fn new(
        tls: &'a Tls,
        cluster: &'a Cluster,
        namespace: &str,
        validity: Duration,
        config_name: &'a str,
        listen: IpAddr,
    ) -> Self {
        let configs = [Resource::WEBHOOKS, Resource::VALIDATORS].map(|resource| (resource, Cache::default()));
        Self {
            tls,
            cluster,
            secrets: Scope::within(Resource::SECRET, namespace),
            validity,
            config_name,
            listen,
            secret: Cache::default(),
            configs,
        }
    }

    pub async fn run(&self) -> Infallible {
        let [mutating, validating] = self.configs.each_ref().map(|(resource, cache)| {
            cache.follow(self.cluster, Scope::from(*resource).named(self.config_name), |_, json| {
                serde_json::from_str(json).ok()
            })
        });
        let steps = async {
            let (mut progress, mut reported) = (Progress::default(), None);
            let (mut secrets, mut configs) = (self.secret.changes(), self.configs[0].1.changes());
            tokio::join!(self.secret.synced(), self.configs[0].1.synced(), self.configs[1].1.synced());
            loop {
                let error = match self.step(&mut progress).await {
                    Err(StepError::Api(error)) if error.code() == Some(409) => None,
                    other => other.err().map(|error| error.to_string()),
                };
                if let Some(error) = error.as_ref().filter(|_| error != reported) {
                    tracing::warn!(error, "cannot keep the certificate current; retrying");
                }
                reported = error;
                let _ = tokio::time::timeout(
                    TICK,
                    futures::future::select(Box::pin(secrets.changed()), Box::pin(configs.changed())),
                )
                .await;
            }
        };
        tokio::select! {
            never = self.secret.follow(self.cluster, self.secrets.clone().named(SECRET), |_, json| read_secret(json)) => never,
            never = mutating => never,
            never = validating => never,
            never = steps => never,
        }
    }

    async fn step(&self, progress: &mut Progress) -> Result<(), StepError> {
        let (version, authority) = self.secret.now().items.values().next().cloned().unzip();
        let Some(current) = authority.flatten().filter(|authority| authority.remaining() > self.validity / 3) else {
            return self.renew(version).await;
        };
        let configs = self
            .configs
            .iter()
            .filter_map(|(resource, cache)| Some((*resource, cache.now().items.values().next()?.clone())));
        let configs: Vec<_> = configs.collect();
        let hooks = || configs.iter().flat_map(|(_, config)| &config.webhooks);
        let current_certs = split(&current.cert);
        let since = progress
            .trusted
            .take()
            .filter(|(known, _)| *known == current)
            .map_or_else(Instant::now, |(_, since)| since);
        progress.trusted =
            hooks().all(|hook| hook.trusted().is_superset(&current_certs)).then(|| (current.clone(), since));
        let trusted_for = |span| progress.trusted.is_some() && since.elapsed() >= span;

        let overlap = MAX_OVERLAP.min(self.validity / 6);
        let issuer = match &progress.serving {
            Some((old, _)) if !trusted_for(overlap / 4) => Some(old),
            Some(_) => Some(&current),
            None => Some(&current).filter(|_| trusted_for(FIRST_TRUST)),
        };
        let keeps_old = !trusted_for(overlap);
        if let Some(issuer) = issuer.cloned() {
            let names =
                hooks().filter_map(Hook::host).chain(["localhost".to_owned(), self.listen.to_string()]).collect();
            self.serve(progress, (issuer, names))?;
        }

        let mut wanted = current_certs.clone();
        wanted.extend(progress.serving.iter().flat_map(|(issuer, _)| split(&issuer.cert)));
        if keeps_old {
            wanted.extend(hooks().flat_map(Hook::trusted).take(64));
        }
        for (resource, config) in
            configs.iter().filter(|(_, config)| config.webhooks.iter().any(|hook| hook.trusted() != wanted))
        {
            self.publish(*resource, config, &current, &wanted).await?;
        }
        Ok(())
    }

    fn serve(&self, progress: &mut Progress, next: (Authority, BTreeSet<String>)) -> Result<(), StepError> {
        if progress.serving.as_ref() != Some(&next) {
            let identity = next.0.issue(next.1.iter().cloned().collect())?;
            self.tls.change(|material| material.identity = Some(identity))?;
            progress.serving = Some(next);
        }
        Ok(())
    }

    /// Stores a new CA in place of the Secret at `version`, or of none.
    async fn renew(&self, version: Option<String>) -> Result<(), StepError> {
        let Authority { cert, key, .. } = Authority::generate(self.validity)?;
        let secret = json!({
            "metadata": {"name": SECRET, "resourceVersion": version, "labels": {"app.kubernetes.io/name": "berth"}},
            "stringData": {"tls.crt": cert, "tls.key": key},
        });
        match version {
            Some(_) => self.cluster.replace(self.secrets.clone(), SECRET, &secret).await?,
            None => self.cluster.create(self.secrets.clone(), &secret).await?,
        };
        tracing::info!("made a new CA");
        Ok(())
    }

    async fn publish(
        &self,
        resource: Resource,
        config: &Configuration,
        current: &Authority,
        bundle: &BTreeSet<String>,
    ) -> Result<(), StepError> {
        // A replica that has yet to hear of a newer CA must not take it out of the bundle.
        let stored = self.cluster.get(self.secrets.clone(), SECRET).await?.and_then(|json| read_secret(&json)?.1);
        if stored.as_ref() != Some(current) {
            return Ok(());
        }
        let bundle = ByteString(bundle.iter().flat_map(|cert| cert.bytes()).collect());
        let set = |at| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": bundle});
        let guard =
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": config.metadata.resource_version});
        let patch: Vec<_> = [guard].into_iter().chain((0..config.webhooks.len()).map(set)).collect();
        self.cluster.patch(resource, &[self.config_name], PatchKind::Json, &patch).await?;
        Ok(())
    }
}

//! The `caBundle`s of Berth's two webhook configurations.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use berth_api::Resource;
use berth_cluster::{ApiError, Cache, Cluster, PatchKind, Scope};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use serde::Deserialize;
use serde_json::{Value, json};

const TICK: Duration = Duration::from_millis(250);
/// How long API servers are given to load a `caBundle` before a replica's first certificate relies on it.
pub(super) const FIRST_TRUST: Duration = Duration::from_millis(500);

/// Each certificate in PEM.
pub(super) type Bundle = BTreeSet<String>;

pub(super) fn split(pem: &str) -> Bundle {
    let blocks = pem.split_inclusive("-----END CERTIFICATE-----");
    blocks.filter_map(|block| Some(format!("{}\n", &block[block.find("-----BEGIN CERTIFICATE-----")?..]))).collect()
}

/// What Berth uses of a mutating or a validating webhook configuration.
#[derive(PartialEq, Deserialize)]
struct Configuration {
    metadata: Metadata,
    #[serde(default)]
    webhooks: Vec<Hook>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    resource_version: String,
    #[serde(default)]
    managed_fields: Vec<Manager>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Manager {
    #[serde(rename = "fieldsV1")]
    fields: Value,
}

impl Manager {
    /// Whether it owns a `caBundle`, and is not who installed the hooks.
    fn only_injects(&self) -> bool {
        let mut hooks = self.fields["f:webhooks"].as_object().into_iter().flat_map(|hooks| hooks.values());
        hooks.clone().any(|hook| hook["f:clientConfig"].get("f:caBundle").is_some())
            && hooks.all(|hook| hook.get("f:admissionReviewVersions").is_none())
    }
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Hook {
    client_config: WebhookClientConfig,
}

impl Hook {
    pub fn trusted(&self) -> Bundle {
        let bundle = self.client_config.ca_bundle.as_ref();
        bundle.map(|bundle| split(&String::from_utf8_lossy(&bundle.0))).unwrap_or_default()
    }

    /// The name that the API server expects the certificate to have.
    pub fn host(&self) -> Option<String> {
        let WebhookClientConfig { service, url, .. } = &self.client_config;
        let of_url =
            || Some(url.as_ref()?.parse::<axum::http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned());
        service.as_ref().map(|service| format!("{}.{}.svc", service.name, service.namespace)).or_else(of_url)
    }
}

pub(super) struct Bundles<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    configs: [(Resource, Cache<Arc<Configuration>>); 2],
}

/// Both configurations at one moment. A write is on condition that its configuration is still like this.
pub(super) struct Snapshot<'a> {
    bundles: &'a Bundles<'a>,
    configs: Vec<(Resource, Arc<Configuration>)>,
}

impl<'a> Bundles<'a> {
    pub fn new(cluster: &'a Cluster, name: &'a str) -> Self {
        let configs = [Resource::WEBHOOKS, Resource::VALIDATORS].map(|resource| (resource, Cache::default()));
        Self { cluster, name, configs }
    }

    /// Runs `step` at each change and several times a second, until it says that it is done.
    pub async fn keep(&self, mut step: impl AsyncFnMut(Snapshot<'_>) -> Result<bool, super::StepError>) {
        let [mutating, validating] = self.configs.each_ref().map(|(resource, cache)| {
            cache.follow(self.cluster, Scope::from(*resource).named(self.name), |_, json| {
                serde_json::from_str(json).ok().map(Arc::new)
            })
        });
        let steps = async {
            let (mut reported, mut changes) = (None, self.configs[0].1.changes());
            tokio::join!(self.configs[0].1.synced(), self.configs[1].1.synced());
            loop {
                let configs = self.configs.iter().filter_map(|(resource, cache)| Some((*resource, cache.all().pop()?)));
                let error = match step(Snapshot { bundles: self, configs: configs.collect() }).await {
                    Ok(true) => return,
                    Err(super::StepError::Api(error)) if error.code() == Some(409) => None,
                    other => other.err().map(|error| error.to_string()),
                };
                if let Some(error) = error.as_ref().filter(|_| error != reported) {
                    tracing::warn!(error, "cannot keep the certificate current; retrying");
                }
                reported = error;
                let _ = tokio::time::timeout(TICK, changes.changed()).await;
            }
        };
        let ended = |never: Infallible| match never {};
        tokio::select! {
            never = mutating => ended(never),
            never = validating => ended(never),
            () = steps => {}
        }
    }
}

impl Snapshot<'_> {
    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        self.configs.iter().flat_map(|(_, config)| &config.webhooks)
    }

    pub fn all_trust(&self, certs: &Bundle) -> bool {
        self.hooks().all(|hook| hook.trusted().is_superset(certs))
    }

    pub fn all_are(&self, bundle: &Bundle) -> bool {
        self.hooks().all(|hook| hook.trusted() == *bundle)
    }

    /// Gives every hook this bundle. Where they have it, it ends the ownership of whoever wrote it, since a server-side
    /// apply that sets the field, as Helm's does for `tls.source: secret`, would fail on that. Returns whether there
    /// was nothing to do.
    pub async fn publish(&self, bundle: &Bundle) -> Result<bool, ApiError> {
        let mut is_done = true;
        let pem = ByteString(bundle.iter().flat_map(|cert| cert.bytes()).collect());
        let set = |at| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": pem});
        for (resource, config) in &self.configs {
            let Configuration { metadata, webhooks } = &**config;
            let managers = &metadata.managed_fields;
            // The API server ignores a list of managers that is empty.
            let injector = managers.iter().position(Manager::only_injects).filter(|_| managers.len() > 1);
            let mut patch: Vec<Value> = match injector {
                _ if webhooks.iter().any(|hook| hook.trusted() != *bundle) => (0..webhooks.len()).map(set).collect(),
                Some(at) => vec![json!({"op": "remove", "path": format!("/metadata/managedFields/{at}")})],
                None => continue,
            };
            patch.push(
                json!({"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version}),
            );
            self.bundles.cluster.patch(*resource, &[self.bundles.name], PatchKind::Json, &patch).await?;
            is_done = false;
        }
        Ok(is_done)
    }
}

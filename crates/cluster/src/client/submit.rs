//! Writes that a person asks for: they can be tried first, and their warnings are for that person to read.

use std::time::Duration;

use berth_api::Resource;
use http::{Method, header};
use serde_json::Value;

use super::{Cluster, JSON, text};
use crate::{ApiError, Scope};

/// How often a request is made again after a 429, as Kubernetes' own clients do.
const RETRIES: usize = 30;
const PAUSE: Duration = Duration::from_millis(500);
/// Longer than any admission may take.
const LIMIT: Duration = Duration::from_secs(40);

/// The object as it was stored, or would be.
pub struct Submitted {
    pub json: String,
    pub warnings: Vec<String>,
}

impl Cluster {
    /// Settles which version of a kind is used, without reading its CRD, which a tenant may not. By default it is the
    /// one that the API server prefers.
    pub async fn choose_version(&self, resource: Resource, version: Option<&str>) -> Result<(), ApiError> {
        let version = match version.or(resource.version) {
            Some(version) => version.into(),
            None => {
                match self.call(Method::GET, &format!("/apis/{}", resource.group), (JSON, JSON), Vec::new()).await {
                    Err(error) if error.code() == Some(404) => return Err(ApiError::NotInstalled(resource.crd_name())),
                    json => serde_json::from_str::<Value>(&json?)?["preferredVersion"]["version"]
                        .as_str()
                        .unwrap_or("v1")
                        .into(),
                }
            }
        };
        self.versions.lock().insert(resource, version);
        Ok(())
    }

    /// Applies a merge patch to the object of this name. Without a name, creates the object.
    pub async fn submit(
        &self,
        scope: &Scope,
        name: Option<&str>,
        body: &Value,
        dry_run: bool,
    ) -> Result<Submitted, ApiError> {
        let (method, content) =
            if name.is_some() { (Method::PATCH, "application/merge-patch+json") } else { (Method::POST, JSON) };
        let url = self.url(scope, name.as_slice(), if dry_run { &[("dryRun", "All")] } else { &[] }).await?;
        let once = async || {
            let (head, reply) = self
                .exchange(
                    method.clone(),
                    &url,
                    (&scope.accept("PartialObjectMetadata"), content),
                    serde_json::to_vec(body)?,
                )
                .await?;
            // Each has the form: 299 - "text"
            let warnings = head.headers.get_all(header::WARNING).into_iter();
            let warnings =
                warnings.filter_map(|line| serde_json::from_slice(line.as_bytes().strip_prefix(b"299 - ")?).ok());
            Ok(Submitted { warnings: warnings.collect(), json: text(reply).await? })
        };
        let mut tries = 0;
        loop {
            match tokio::time::timeout(LIMIT, once()).await.unwrap_or(Err(ApiError::Timeout(LIMIT))) {
                Err(error) if error.code() == Some(429) && tries < RETRIES => tokio::time::sleep(PAUSE).await,
                result => return result,
            }
            tries += 1;
        }
    }
}

//! Which version of a kind Berth asks for.

use berth_api::Resource;
use berth_core::Text;
use http::Method;
use serde::Deserialize;

use super::{Cluster, JSON, unless_absent};
use crate::ApiError;

impl Cluster {
    /// The version to use for a kind. For an optional one that is its storage version, which needs no conversion.
    pub async fn version(&self, resource: Resource) -> Result<Text, ApiError> {
        let known = resource.version.map(Text::from).or_else(|| self.versions.lock().get(&resource).cloned());
        if let Some(version) = known {
            return Ok(version);
        }
        let version = self.stored_version(resource.crd_name()).await?;
        self.versions.lock().insert(resource, version.clone());
        Ok(version)
    }

    /// Whether an optional kind was installed when it was last used.
    pub(crate) fn has(&self, resource: Resource) -> bool {
        self.versions.lock().contains_key(&resource)
    }

    /// Reads an object of a kind that only a reference names. Cluster API's contract says what its CRD is called.
    pub async fn get_referenced(
        &self,
        namespace: &str,
        [group, kind, name]: &[Text; 3],
    ) -> Result<Option<String>, ApiError> {
        let plural = format!("{}s", kind.to_lowercase());
        if ![group, &*plural, name].into_iter().all(berth_core::is_dns_subdomain) {
            return Ok(None);
        }
        let read = async {
            let version = self.stored_version(format!("{plural}.{group}")).await?;
            self.call(
                Method::GET,
                &format!("/apis/{group}/{version}/namespaces/{namespace}/{plural}/{name}"),
                (JSON, JSON),
                Vec::new(),
            )
            .await
        };
        unless_absent(name, read.await)
    }

    async fn stored_version(&self, name: String) -> Result<Text, ApiError> {
        #[derive(Deserialize)]
        struct Crd {
            spec: Spec,
        }
        #[derive(Deserialize)]
        struct Spec {
            versions: Vec<Served>,
        }
        #[derive(Deserialize)]
        struct Served {
            name: Text,
            served: bool,
            storage: bool,
        }
        let path = format!("/apis/{}/v1/{}/{name}", Resource::CRD.group, Resource::CRD.plural);
        let crd = match self.call(Method::GET, &path, (JSON, JSON), Vec::new()).await {
            Err(error) if error.is_absence_of(&name) => return Err(ApiError::NotInstalled(name)),
            other => serde_json::from_str::<Crd>(&other?)?,
        };
        let version =
            crd.spec.versions.into_iter().filter(|version| version.served).max_by_key(|version| version.storage);
        Ok(version.ok_or_else(|| ApiError::Unreadable(format!("{name} serves no version")))?.name)
    }

    /// After a 404 that names nothing, the kind's CRD may be gone or may store another version.
    pub(crate) fn doubt(&self, resource: Resource, error: ApiError) -> ApiError {
        if matches!(&error, ApiError::Refused { code: 404, name, .. } if name.is_empty()) {
            self.versions.lock().remove(&resource);
        }
        error
    }
}

//! Edits of other projects' objects, each on condition that the object is still as it was seen.

use berth_api::limits::MAX_KEYS;
use berth_api::{Head, Meta, Resource};
use serde_json::{Value, json};

use crate::client::{Cluster, JSON, PatchKind};
use crate::{ApiError, Scope};

impl Cluster {
    /// Applies a merge patch to the object, or to its status if that is what it has. Returns the new metadata.
    pub async fn edit(&self, resource: Resource, seen: &Meta, mut patch: Value) -> Result<Meta, ApiError> {
        let path = if patch.get("status").is_some() { &[&*seen.name, "status"][..] } else { &[&*seen.name] };
        patch["metadata"]["resourceVersion"] = json!(seen.resource_version);
        let json = self.patch(Scope::within(resource, &seen.namespace), path, PatchKind::Merge, &patch).await?;
        Ok(serde_json::from_str::<Head>(&json)?.metadata)
    }

    /// Deletes the object at its exact UID and version.
    pub async fn remove(&self, resource: Resource, seen: &Meta) -> Result<(), ApiError> {
        let options = json!({"preconditions": {"uid": seen.uid, "resourceVersion": seen.resource_version}});
        self.write(http::Method::DELETE, Scope::within(resource, &seen.namespace), &[&seen.name], JSON, &options)
            .await
            .map(drop)
    }

    /// Fails unless an object of this kind and name could be deleted, if there were one.
    pub async fn try_delete(&self, resource: Resource, like: &Meta) -> Result<(), ApiError> {
        let (scope, options) = (Scope::within(resource, &like.namespace), json!({"dryRun": ["All"]}));
        match self.write(http::Method::DELETE, scope, &[&like.name], JSON, &options).await {
            Err(error) if !error.is_absence_of(&like.name) => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether Berth has the right to do this to an object. A 403 alone may also be a policy's or another webhook's.
    pub async fn may(&self, verb: &str, resource: Resource, object: &Meta) -> Result<bool, ApiError> {
        const REVIEW: Resource =
            Resource::v1("authorization.k8s.io", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
        let (Resource { group, plural, .. }, Meta { namespace, name, .. }) = (resource, object);
        let attributes =
            json!({"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name});
        let answer = self.create(REVIEW, &json!({"spec": {"resourceAttributes": attributes}})).await?;
        Ok(Head::status(&answer)?["allowed"] == true)
    }

    /// Makes the object have the finalizer, or not have it.
    pub async fn set_finalizer(
        &self,
        resource: Resource,
        seen: &Meta,
        name: &str,
        wanted: bool,
    ) -> Result<Meta, ApiError> {
        if seen.has_finalizer(name) == wanted {
            return Ok(seen.clone());
        }
        // Writing back a list that was read in part would drop the rest.
        if seen.finalizers.iter().flatten().count() > MAX_KEYS {
            return Err(ApiError::Unreadable(format!("the object has more than {MAX_KEYS} finalizers")));
        }
        let others = seen.finalizers.iter().flatten().map(String::as_str).filter(|other| *other != name);
        let finalizers: Vec<_> = others.chain(wanted.then_some(name)).collect();
        self.edit(resource, seen, json!({"metadata": {"finalizers": finalizers}})).await
    }
}

//! Single calls to the API server.
//!
//! Each has a deadline and no hidden retry. Objects travel as JSON text, where kube's `Api` would decode a whole page
//! and fail for one object in it.

mod edit;
pub(crate) mod error;
mod kubeconfig;
mod page;
pub(crate) mod scope;
pub(crate) mod submit;
mod transport;
mod versions;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use berth_api::kinds::ADAPTERS;
use berth_api::{Head, Resource};
use berth_core::{Text, Version};
use futures::TryStreamExt;
use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::client::error::{ApiError, root_cause};
use crate::client::page::{FIRST_PAGE_SIZE, PAGE_SIZE, Page, next_size};
use crate::{NamespaceLimit, Scope};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Reads under way at once in one namespace.
const READERS: usize = 16;
/// And in all. Each takes a connection, and a backlog in a thousand namespaces would else swamp the API server.
const ALL_READERS: usize = 48;
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
pub(crate) const JSON: &str = "application/json";

const APPLY: &str = "application/apply-patch+yaml";

#[derive(Clone, Copy, Debug)]
pub enum PatchKind {
    Merge,
    Strategic,
    Json,
    /// Server-side apply, taking over fields that others own.
    Apply,
}

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    timeout: Duration,
    /// The versions that optional kinds are stored in.
    versions: Arc<Mutex<BTreeMap<Resource, Text>>>,
    /// A tenant's objects decide how much is read in its namespace, and all calls share one queue in the API server.
    readers: Arc<NamespaceLimit>,
    /// The namespace whose turns all reads take, in place of the one that they are made in.
    tenant: Option<Text>,
    config: Arc<kube::Config>,
}

impl Cluster {
    /// Uses the usual kubeconfig, or the pod's service account.
    pub async fn connect() -> Result<Self, ApiError> {
        Self::connect_to(None, None).await
    }

    /// Uses this kubeconfig, or this context of the usual one.
    pub async fn connect_to(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Self, ApiError> {
        Self::new(kubeconfig::find(kubeconfig, context).await?)
    }

    pub fn new(config: kube::Config) -> Result<Self, ApiError> {
        Ok(Self {
            client: transport::client(&config)?,
            timeout: CALL_TIMEOUT,
            versions: Arc::default(),
            readers: Arc::new(NamespaceLimit::new(READERS).of_total(ALL_READERS)),
            tenant: None,
            config: Arc::new(config),
        })
    }

    /// The same cluster, over connections of its own that the present runtime drives.
    pub fn apart(&self) -> Result<Self, ApiError> {
        Self::new((*self.config).clone())
    }

    /// The same connection, for what a tenant's object has Berth read outside its namespace.
    pub(crate) fn for_tenant(&self, namespace: &Text) -> Self {
        Self { tenant: Some(namespace.clone()), ..self.clone() }
    }

    async fn turn_to_read(&self, scope: &Scope) -> Option<impl Sized> {
        let namespace = self.tenant.as_ref().unwrap_or(&scope.namespace);
        if namespace.is_empty() { None } else { Some(self.readers.enter(namespace).await) }
    }

    /// The pod's namespace, or the kubeconfig's.
    pub fn namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// The API server's host.
    pub fn host(&self) -> &str {
        self.config.cluster_url.host().unwrap_or_default()
    }

    /// The same connection with another deadline for each call.
    pub fn within(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub(crate) async fn url(&self, scope: &Scope, tail: &[&str], query: &[(&str, &str)]) -> Result<String, ApiError> {
        let Scope { resource, namespace, selectors, .. } = scope;
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let mut url = format!("/{root}/{}", resource.api_version(&self.version(*resource).await?));
        let within = if namespace.is_empty() { &[][..] } else { &["namespaces", namespace] };
        for segment in within.iter().chain(&[resource.plural]).chain(tail) {
            url.push('/');
            url.extend(utf8_percent_encode(segment, SEGMENT));
        }
        let query =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(selectors).extend_pairs(query).finish();
        Ok(if query.is_empty() { url } else { format!("{url}?{query}") })
    }

    pub(crate) async fn open(
        &self,
        method: Method,
        url: &str,
        types: (&str, &str),
        body: Vec<u8>,
    ) -> Result<Body, ApiError> {
        self.exchange(method, url, types, body).await.map(|(_, body)| body)
    }

    async fn exchange(
        &self,
        method: Method,
        url: &str,
        (accept, content): (&str, &str),
        body: Vec<u8>,
    ) -> Result<(http::response::Parts, Body), ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, content)
            .header(header::USER_AGENT, concat!("berth/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(body))
            .map_err(|error| ApiError::Unreachable(error.to_string()))?;
        let response = self.client.send(request).await.map_err(|error| self.unreached(error))?;
        let (head, body) = response.into_parts();
        if head.status.is_success() {
            Ok((head, body))
        } else {
            Err(ApiError::from_status(head.status.as_u16(), &text(body).await?))
        }
    }

    /// Names the proxy, without its password, since the failure may be the proxy's.
    fn unreached(&self, error: kube::Error) -> ApiError {
        let proxy = self.config.proxy_url.as_ref().and_then(|url| url.authority()?.as_str().rsplit('@').next());
        let through = proxy.map(|proxy| format!(" (through the proxy {proxy})"));
        // rustls has only a name for this.
        let cause = root_cause(&error)
            .replace("Other(OtherError(CaUsedAsEndEntity))", "it is a CA's own; issue the server one");
        let unreachable = || ApiError::Unreachable(cause + &through.unwrap_or_default());
        transport::bad_login(&self.config.auth_info, &error).unwrap_or_else(unreachable)
    }

    async fn call(&self, method: Method, url: &str, types: (&str, &str), body: Vec<u8>) -> Result<String, ApiError> {
        let call = async { text(self.open(method, url, types, body).await?).await };
        tokio::time::timeout(self.timeout, call).await.unwrap_or(Err(ApiError::Timeout(self.timeout)))
    }

    /// A consistent read. `None` means that the object, or its CRD, is confirmed absent.
    pub async fn get(&self, scope: impl Into<Scope>, name: &str) -> Result<Option<String>, ApiError> {
        let scope = scope.into();
        let _turn = self.turn_to_read(&scope).await;
        let types = (&*scope.accept("PartialObjectMetadata"), JSON);
        let read = async { self.call(Method::GET, &self.url(&scope, &[name], &[]).await?, types, Vec::new()).await };
        unless_absent(name, read.await).map_err(|error| self.doubt(scope.resource, error))
    }

    /// The same for a name that a user has stated. One that no object can have costs no call.
    pub async fn get_stated(&self, scope: impl Into<Scope>, name: &str) -> Result<Option<String>, ApiError> {
        if berth_core::is_dns_subdomain(name) { self.get(scope, name).await } else { Ok(None) }
    }

    /// The version that a consistent list would be of.
    pub async fn present_version(&self, scope: &Scope) -> Result<Version, ApiError> {
        // Even for one object, etcd counts all that the list is of. Asking for a name spares it that.
        let is_workload =
            scope.namespace.is_empty() && ADAPTERS.iter().any(|adapter| adapter.resource == scope.resource);
        let one = Scope::within(scope.resource, "default").named("-").metadata_only();
        let scope = if is_workload { &one } else { scope };
        let _turn = self.turn_to_read(scope).await;
        let (url, accept) = (self.url(scope, &[], &[("limit", "1")]).await?, scope.accept("PartialObjectMetadataList"));
        let json = self.call(Method::GET, &url, (&accept, JSON), Vec::new()).await;
        Ok(serde_json::from_str::<Head>(&json.map_err(|error| self.doubt(scope.resource, error))?)?.metadata.version())
    }

    /// A consistent list, an object at a time. Returns the version that it is of, or `None` if the CRD is absent.
    pub async fn list(&self, scope: &Scope, mut each: impl FnMut(&str)) -> Result<Option<Version>, ApiError> {
        #[derive(Deserialize)]
        struct List {
            metadata: PageMeta,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct PageMeta {
            resource_version: String,
            #[serde(default, rename = "continue")]
            next: String,
        }
        let (accept, mut next) = (scope.accept("PartialObjectMetadataList"), String::new());
        let _turn = self.turn_to_read(scope).await;
        let mut size = if scope.namespace.is_empty() { FIRST_PAGE_SIZE } else { PAGE_SIZE };
        let mut listed = 0;
        loop {
            let mut received = 1;
            let url = match self.url(scope, &[], &[("limit", &size.to_string()), ("continue", &next)]).await {
                Err(ApiError::NotInstalled(_)) if next.is_empty() => return Ok(None),
                other => other?,
            };
            let read = async {
                let (mut body, mut page) = (
                    self.open(Method::GET, &url, (&accept, JSON), Vec::new()).await?.into_data_stream(),
                    Page::default(),
                );
                while let Some(bytes) = body.try_next().await.map_err(unreachable)? {
                    received += bytes.len();
                    page.feed(&bytes, |item| str::from_utf8(item).map(&mut each)).map_err(unreadable)?;
                }
                Ok(serde_json::from_slice(&page.rest)?)
            };
            let list = tokio::time::timeout(PAGE_TIMEOUT, read).await.unwrap_or(Err(ApiError::Timeout(PAGE_TIMEOUT)));
            let List { metadata } = list.map_err(|error| self.doubt(scope.resource, error))?;
            if metadata.next.is_empty() {
                let version = metadata
                    .resource_version
                    .parse()
                    .map_err(|_| ApiError::Unreadable("a list without a version".into()))?;
                return Ok(Some(Version(version)));
            }
            listed += size;
            (next, size) = (metadata.next, next_size(size, received, listed));
        }
    }

    pub(crate) async fn write(
        &self,
        method: Method,
        scope: Scope,
        tail: &[&str],
        content: &str,
        body: &impl Serialize,
    ) -> Result<String, ApiError> {
        // The server is told the deadline too, so that it does not go on long after the caller has given up.
        let timeout = format!("{}ms", self.timeout.as_millis().max(1));
        let force = if content == APPLY { &[("force", "true"), ("fieldManager", "berth")][..] } else { &[] };
        let url = self.url(&scope, tail, &[&[("timeout", timeout.as_str())], force].concat()).await?;
        let types = (&*scope.accept("PartialObjectMetadata"), content);
        self.call(method, &url, types, serde_json::to_vec(body)?)
            .await
            .map_err(|error| self.doubt(scope.resource, error))
    }

    pub async fn create(&self, scope: impl Into<Scope>, object: &impl Serialize) -> Result<String, ApiError> {
        self.write(Method::POST, scope.into(), &[], JSON, object).await
    }

    pub async fn replace(
        &self,
        scope: impl Into<Scope>,
        name: &str,
        object: &impl Serialize,
    ) -> Result<String, ApiError> {
        self.write(Method::PUT, scope.into(), &[name], JSON, object).await
    }

    /// `path` is the object's name, and then its subresource if any.
    pub async fn patch(
        &self,
        scope: impl Into<Scope>,
        path: &[&str],
        kind: PatchKind,
        patch: &impl Serialize,
    ) -> Result<String, ApiError> {
        let content = match kind {
            PatchKind::Merge => "application/merge-patch+json",
            PatchKind::Strategic => "application/strategic-merge-patch+json",
            PatchKind::Json => "application/json-patch+json",
            PatchKind::Apply => APPLY,
        };
        self.write(Method::PATCH, scope.into(), path, content, patch).await
    }

    /// Deletes the object only if it is still at this version, which no namesake of it can be.
    pub async fn delete(&self, scope: impl Into<Scope>, name: &str, version: Version) -> Result<(), ApiError> {
        let options = serde_json::json!({"preconditions": {"resourceVersion": version.0.to_string()}});
        self.write(Method::DELETE, scope.into(), &[name], JSON, &options).await.map(drop)
    }
}

fn unless_absent(name: &str, read: Result<String, ApiError>) -> Result<Option<String>, ApiError> {
    match read {
        Err(error) if error.is_absence_of(name) || matches!(error, ApiError::NotInstalled(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn unreadable(error: impl ToString) -> ApiError {
    ApiError::Unreadable(error.to_string())
}

fn unreachable(error: kube::Error) -> ApiError {
    ApiError::Unreachable(root_cause(&error))
}

async fn text(body: Body) -> Result<String, ApiError> {
    String::from_utf8(body.collect_bytes().await.map_err(unreachable)?.into()).map_err(unreadable)
}

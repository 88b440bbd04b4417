//! Where Blocks are kept: the API server, or a model of it.

use std::time::Duration;

use berth_api::crds::block::{self, Stored};
use berth_api::{Head, Resource};
use berth_cluster::{ApiError, Cluster, Scope};
use berth_core::{Block, BlockId, Index, Uptime, Version};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The Block is not at the version that the write assumed, and nothing was written.
    #[error("the Block was changed by another writer")]
    Conflict,
    #[error("the ledger was not written in time")]
    TooSlow,
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// Every write is conditional. That is the only lock that Berth has.
pub trait Store: Sync {
    /// A consistent read.
    fn read(&self, id: &BlockId, limit: Duration) -> impl Future<Output = Result<Option<Stored>, StoreError>> + Send;

    /// Replaces the Block if it is at `version`. With `None`, creates it if it does not exist.
    fn write(
        &self,
        id: &BlockId,
        block: &Block,
        version: Option<Version>,
        limit: Duration,
    ) -> impl Future<Output = Result<Version, StoreError>> + Send;

    fn delete(&self, id: &BlockId, version: Version) -> impl Future<Output = Result<(), StoreError>> + Send;
}

fn conflict_or(name: &str, error: ApiError) -> StoreError {
    if error.is_conflict_on(name) { StoreError::Conflict } else { error.into() }
}

impl Store for Cluster {
    async fn read(&self, id: &BlockId, limit: Duration) -> Result<Option<Stored>, StoreError> {
        Ok(self.within(limit).get(Resource::BLOCK, &id.name()).await?.map(|json| block::decode_as(id, &json)))
    }

    async fn write(
        &self,
        id: &BlockId,
        block: &Block,
        version: Option<Version>,
        limit: Duration,
    ) -> Result<Version, StoreError> {
        let (cluster, name, object) = (self.within(limit), id.name(), block::encode(id, block, version));
        let scope = Scope::from(Resource::BLOCK).metadata_only();
        let stored = match version {
            Some(_) => cluster.replace(scope, &name, &object).await,
            None => cluster.create(scope, &object).await,
        };
        let head: Head =
            serde_json::from_str(&stored.map_err(|error| conflict_or(&name, error))?).map_err(ApiError::from)?;
        Ok(head.metadata.version())
    }

    async fn delete(&self, id: &BlockId, version: Version) -> Result<(), StoreError> {
        let name = id.name();
        Cluster::delete(self, Resource::BLOCK, &name, version).await.map_err(|error| conflict_or(&name, error))
    }
}

/// The whole ledger at one time, for a reader that does not stay.
pub async fn read_all(cluster: &Cluster) -> Result<Index, ApiError> {
    let mut index = Index::default();
    let each = |json: &str| {
        if let Some(Stored { id, version, block }) = block::decode(json) {
            index.put(&id, version, block, Uptime(0));
        }
    };
    cluster.list(&Resource::BLOCK.into(), each).await?;
    Ok(index)
}

/// A store that takes every write at once.
#[cfg(test)]
pub(crate) struct Prompt;

#[cfg(test)]
impl Store for Prompt {
    async fn read(&self, _: &BlockId, _: Duration) -> Result<Option<Stored>, StoreError> {
        Ok(None)
    }

    async fn write(&self, _: &BlockId, _: &Block, _: Option<Version>, _: Duration) -> Result<Version, StoreError> {
        Ok(Version(1))
    }

    async fn delete(&self, _: &BlockId, _: Version) -> Result<(), StoreError> {
        Ok(())
    }
}

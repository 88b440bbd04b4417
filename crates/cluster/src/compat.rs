//! Released names and functions that Berth itself no longer uses.

use berth_api::kinds::cni::definition::Undeliverable;
use berth_core::{Labels, NetworkPattern, Workload};

use crate::{ApiError, Cluster};
pub use crate::{Cache as Mirror, CacheState as Mirrored, Caches as Directory, Triggers as Wakeups};

impl Directory {
    pub fn obstacle(&self, patterns: &[NetworkPattern]) -> Option<Result<(), (String, Undeliverable)>> {
        Some(self.definitions(patterns)?.into_iter().try_for_each(|(network, definition)| {
            definition
                .map_or(Err(Undeliverable::Missing), |definition| definition.delivery)
                .map_err(|why| (network.to_string(), why))
        }))
    }

    pub async fn survey(&self, cluster: &Cluster, workload: &mut Workload, namespace: &Labels) -> Result<(), ApiError> {
        self.complete_placement(cluster, workload, namespace).await
    }
}

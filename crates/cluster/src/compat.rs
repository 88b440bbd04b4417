//! Released names and functions that Berth itself no longer uses.

use berth_api::kinds::cni::definition::Undeliverable;
use berth_core::{Labels, NetworkPattern, Workload};

use crate::{ApiError, Cluster};
pub use crate::{Cache as Mirror, CacheState as Mirrored, Caches as Directory, Triggers as Wakeups};

impl Directory {
    pub fn obstacle(&self, patterns: &[NetworkPattern]) -> Option<Result<(), (String, Undeliverable)>> {
        self.undeliverable(patterns)
    }

    pub async fn survey(&self, cluster: &Cluster, workload: &mut Workload, namespace: &Labels) -> Result<(), ApiError> {
        self.complete_placement(cluster, workload, namespace).await
    }
}

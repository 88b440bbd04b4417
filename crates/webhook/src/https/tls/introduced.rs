//! Adds the CA of a certificate from files to each `caBundle`, where another program's ownership keeps Helm from that.

use std::sync::atomic::Ordering;

use tokio::time::Instant;

use super::Tls;
use super::bundles::{Bundle, Bundles, FIRST_TRUST, Hook};

/// The CAs that are there stay, for the replicas that this one is replacing.
pub(super) async fn introduce(tls: &Tls, bundles: Bundles<'_>, ca: &Bundle) {
    let mut since = None;
    let step = async |now: super::bundles::Snapshot<'_>| {
        let wanted = now.hooks().flat_map(Hook::trusted).chain(ca.iter().cloned()).collect();
        since = now.all_trust(ca).then(|| since.unwrap_or_else(Instant::now));
        Ok(now.publish(&wanted).await? && since.is_some_and(|since| since.elapsed() >= FIRST_TRUST))
    };
    bundles.keep(step).await;
    tls.is_trusted.store(true, Ordering::Relaxed);
}

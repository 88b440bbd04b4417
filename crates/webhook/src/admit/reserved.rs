//! Finds the reservations that are for a workload. The ledger names them, so a workload without any costs no read.

use std::time::Duration;

use berth_api::kinds::Review;
use berth_api::kinds::reservation::{RESERVATION, Reservation};
use berth_cluster::Scope;
use berth_core::{Entry, HolderKey, Index, IpWant, MAX_INTERFACES, MacWant, Refusal, StoredEntry, Workload};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::read_by;
use crate::Webhook;

/// How long a reservation that has just been admitted is given to be stored. Terraform creates both at once.
const STORE_LAG: Duration = Duration::from_secs(1);

/// A holder's reservations, and its own entries.
fn in_ledger(index: &Index, key: &HolderKey) -> (Vec<HolderKey>, Vec<Entry>) {
    let reservations: Vec<_> = index.reservations_for(key).take(MAX_INTERFACES).collect();
    let entries =
        reservations.first().into_iter().flat_map(|_| index.lines_of(key)).map(|line| line.entry.clone()).collect();
    (reservations, entries)
}

impl Webhook {
    pub(super) async fn find_reservations(&self, new: &mut Workload, deadline: Instant) -> Result<(), Refusal> {
        let (key, patience) = (new.holder.key(), Instant::now() + STORE_LAG);
        if new.interfaces.iter().all(|one| one.mac_want == MacWant::Never && one.ip_want == IpWant::Never) {
            return Ok(());
        }
        let read = async |reservation: &HolderKey| {
            let scope = Scope::within(RESERVATION.resource, &key.namespace);
            let json = self.cluster.get(scope, &reservation.name.to_string()).await?;
            Ok(json.map(|json| RESERVATION.review(&json, None, &key.namespace)).transpose()?.map(|review| review.new))
        };
        // A deleted namesake's values may pass from its entries to a reservation between the read and the plan.
        loop {
            let before = self.ledger.read(|index| in_ledger(index, &key));
            let found = read_by(deadline, "the reservations", try_join_all(before.0.iter().map(&read))).await?;
            let is_coming = |(reservation, found): (&HolderKey, &Option<Workload>)| {
                let is_new =
                    |line: StoredEntry<'_>| !line.entry.is_bound() && self.ledger.now() < line.stamp.since + STORE_LAG;
                found.is_none() && self.ledger.read(|index| index.lines_of(reservation).any(is_new))
            };
            let waits = before.0.iter().zip(&found).any(is_coming) && Instant::now() < patience;
            new.reservations = found.into_iter().flatten().collect();
            if waits {
                tokio::time::sleep(STORE_LAG / 10).await;
            } else if before == self.ledger.read(|index| in_ledger(index, &key)) {
                return Ok(());
            }
        }
    }

    pub(super) fn expiry_warning(&self, review: &Review, json: &str) -> Option<String> {
        let reservation: Reservation =
            review.new.holder.kind.is_reservation().then(|| serde_json::from_str(json).ok())??;
        let has_passed = reservation.expires()? <= self.ledger.time();
        has_passed.then(|| "spec.expires has passed, so Berth will delete this reservation at once".to_owned())
    }
}

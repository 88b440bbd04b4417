//! Reports guests that use an address that is not theirs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use berth_cluster::{Subject, Triggers};
use berth_core::{Holder, Reported, UnexpectedAddress, quote};

use super::Addresses;

/// A guest can report many addresses, and others at every moment. This many are told of at a time.
const PER_GUEST: usize = 4;

fn message(holder: &Holder, Reported { ip, slot, .. }: &Reported, unexpected: &UnexpectedAddress) -> String {
    let why = match unexpected {
        UnexpectedAddress::Unassigned => "is not the address that it was given".to_owned(),
        UnexpectedAddress::Held(other) => format!("{} holds", other.told_to(&holder.namespace)),
    };
    format!("on interface {} the guest reports {ip}, which {why}", quote(slot))
}

impl Addresses<'_> {
    pub(super) async fn report_unexpected(&self) -> Infallible {
        let triggers =
            Triggers::paced(Duration::from_secs(1)).on(self.guests.reports.changes()).on(self.ledger.changes());
        let mut known = BTreeSet::new();
        let pass = || {
            let (catalog, before) = (self.caches.pools().catalog.clone(), std::mem::take(&mut known));
            let (mut unassigned, mut held) = (0, 0);
            for report in self.guests.reports.all() {
                let reported = report.own_addresses(self.shared(&report.holder.namespace));
                let found: Vec<_> = self.ledger.read(|index| {
                    reported
                        .filter_map(|reported| Some((reported, report.unexpected(reported, &catalog, index)?)))
                        .collect()
                });
                unassigned +=
                    found.iter().filter(|(_, unexpected)| *unexpected == UnexpectedAddress::Unassigned).count();
                held += found.iter().filter(|(_, unexpected)| *unexpected != UnexpectedAddress::Unassigned).count();
                for (nth, (address, unexpected)) in found.iter().take(PER_GUEST).enumerate() {
                    let told = (report.vmi.clone(), message(&report.holder, address, unexpected));
                    if let Some(subject) = Subject::holder(&report.holder).filter(|_| !before.contains(&told)) {
                        self.report.events.warn(
                            subject,
                            "UnexpectedAddress",
                            &format!("{nth} {}", *unexpected == UnexpectedAddress::Unassigned),
                            told.1.clone(),
                        );
                    }
                    known.insert(told);
                }
            }
            for (cause, count) in [("unassigned", unassigned), ("held", held)] {
                self.report.metrics.unexpected.with_label_values(&[cause]).set(count as f64);
            }
        };
        triggers.on(self.clusters.changes()).on(self.caches.pool_edits()).each(pass).await
    }
}

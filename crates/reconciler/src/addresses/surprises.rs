//! Reports guests that use an address that is not theirs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use berth_cluster::{Subject, Wakeups};
use berth_core::{Holder, Reported, Surprise, quote};

use super::shared;
use crate::Term;

/// A guest can report many addresses, and others at every moment. This many are told of at a time.
const PER_GUEST: usize = 4;

fn message(own: &Holder, Reported { ip, slot, .. }: &Reported, surprise: &Surprise) -> String {
    let why = match surprise {
        Surprise::Unassigned => "is not the address that it was given".to_owned(),
        Surprise::Held(other) => format!("{} holds", other.told_to(&own.namespace)),
    };
    format!("on interface {} the guest reports {ip}, which {why}", quote(slot))
}

pub(super) async fn run(term: &Term<'_>) -> Infallible {
    let wakeups = Wakeups::paced(Duration::from_secs(1)).on(term.guests.reports.changes()).on(term.ledger.changes());
    let (mut wakeups, mut known) =
        (wakeups.on(term.clusters.changes()).on(term.directory.pool_changes()), BTreeSet::new());
    loop {
        let (catalog, before) = (term.directory.pools().catalog.clone(), std::mem::take(&mut known));
        let (mut unassigned, mut held) = (0, 0);
        for report in term.guests.reports.all() {
            let own = report.own(shared(term, &report.holder.namespace));
            let found: Vec<_> = term
                .ledger
                .read(|index| own.filter_map(|own| Some((own, report.surprise(own, &catalog, index)?))).collect());
            unassigned += found.iter().filter(|(_, surprise)| *surprise == Surprise::Unassigned).count();
            held += found.iter().filter(|(_, surprise)| *surprise != Surprise::Unassigned).count();
            for (nth, (address, surprise)) in found.iter().take(PER_GUEST).enumerate() {
                let told = (report.vmi.clone(), message(&report.holder, address, surprise));
                if let Some(subject) = Subject::holder(&report.holder).filter(|_| !before.contains(&told)) {
                    term.events.warn(
                        subject,
                        "UnexpectedAddress",
                        &format!("{nth} {}", *surprise == Surprise::Unassigned),
                        told.1.clone(),
                    );
                }
                known.insert(told);
            }
        }
        for (cause, count) in [("unassigned", unassigned), ("held", held)] {
            term.metrics.unexpected.with_label_values(&[cause]).set(count as f64);
        }
        wakeups.wait(false, term.options.resync).await;
    }
}

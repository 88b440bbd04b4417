//! What an edit cannot change on a workload that is running.

use std::net::IpAddr;

use super::ips::has;
use super::{MAX_WARNINGS, Planner, place};
use crate::IpWant;

impl Planner<'_> {
    /// Tells of each address that a running workload cannot take up, as its interface is set up already or it has it
    /// elsewhere.
    pub(super) fn tell_deferred(&mut self) {
        if self.old.is_none() || !self.new.ips_are_record {
            return;
        }
        let mut deferred = Vec::new();
        for (interface, given) in self.new.interfaces.iter().zip(&self.plan.assignment.interfaces) {
            let before = self
                .before_on_link(interface)
                .filter(|old| old.ip_want != IpWant::Never || old.is_stated() || old.refuses_ips);
            let elsewhere = |ip| self.had(ip).any(|other| other.slot != interface.slot && other.link == interface.link);
            let waits = |ip: &IpAddr| before.map_or_else(|| elsewhere(*ip), |before| !has(&before.ips, *ip));
            for ip in given.ips.iter().map(|address| address.value.ip).filter(waits) {
                let place = place(interface);
                deferred.push(format!("{place}: {ip} takes effect at the next start; restart the VM"));
            }
        }
        deferred.truncate(MAX_WARNINGS);
        self.plan.deferred = deferred;
    }
}

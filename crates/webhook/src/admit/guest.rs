//! Gives a new VMI its network, and warns on a VM of what its next start will lack.

use berth_api::kinds::Review;
use berth_api::kinds::kubevirt::boot::{Boot, Prepared};
use berth_api::kinds::kubevirt::{VM, VMI};
use berth_api::names;
use berth_cluster::Subject;
use berth_core::{Advice, Cause, GuestNetwork, Labels, Plan, Refusal, Workload};
use json_patch::PatchOperation;

use crate::Webhook;
use crate::review::Request;

fn unreadable(error: serde_json::Error) -> Refusal {
    Refusal::new(Cause::Malformed, format!("the guest's volumes and disks cannot be read: {error}"))
}

#[derive(Default)]
pub(super) struct Told {
    pub patch: Vec<PatchOperation>,
    pub by_cloud_init: bool,
}

impl Webhook {
    /// Until a pool describes its subnet, only a guest that asks has anything to be told.
    pub(super) fn may_tell(&self, guest: &Workload) -> bool {
        guest.cloud_init.is_some() || self.caches.pools().catalog.describes_any()
    }

    /// Those of its namespace.
    pub(super) fn labels_of(&self, guest: &Workload) -> Labels {
        self.caches.namespace(&guest.holder.namespace).unwrap_or_default()
    }

    fn network_of(&self, guest: &Workload) -> Option<GuestNetwork> {
        self.may_tell(guest).then(|| GuestNetwork::plan(guest, &self.labels_of(guest), &self.caches.pools().catalog))
    }

    pub(super) fn is_told_by_cloud_init(&self, guest: &Workload) -> bool {
        guest.ips_are_record && self.network_of(guest).is_some_and(|network| network.cloud_init)
    }

    /// Tells a VM that is starting of each address that no pool says anything about any longer.
    pub(super) fn tell_undescribed(&self, request: &Request<'_>, guest: &Workload) {
        let network = GuestNetwork::plan(guest, &self.labels_of(guest), &self.caches.pools().catalog);
        let subject = Subject::holder(&guest.holder).filter(|_| !request.is_dry_run() && !network.cloud_init);
        for (subject, ip) in subject.iter().flat_map(|subject| network.undescribed.iter().map(move |ip| (subject, ip)))
        {
            let message = format!(
                "{ip} is in no IpPool, so it keeps the prefix length that it was given, and Berth tells the guest no \
                 gateway, routes or DNS; bring the pool back, or run berth renumber"
            );
            self.events.warn(subject.clone(), "OutsidePools", &ip.to_string(), message);
        }
    }

    /// For a VMI that is being created, with the values that it is to have.
    pub(super) fn prepare_boot(
        &self,
        request: &Request<'_>,
        json: &str,
        guest: &Workload,
        warnings: &mut Vec<String>,
    ) -> Result<Told, Refusal> {
        let Some(network) = self.network_of(guest).filter(GuestNetwork::has_more) else { return Ok(Told::default()) };
        let Prepared { patch, advice, by_cloud_init } = Boot::of_vmi(json).map_err(unreadable)?.prepare(&network);
        // Nobody reads the warnings that KubeVirt's controller gets.
        if self.is_kubevirt(request)
            && !request.is_dry_run()
            && let Some(subject) = Subject::holder(&guest.holder)
        {
            for advice in &advice {
                self.events.warn(subject.clone(), advice.reason(), &advice.to_string(), advice.to_string());
            }
        }
        warnings.extend(advice.iter().map(Advice::to_string));
        Ok(Told { patch, by_cloud_init })
    }

    /// For any workload that a user creates or edits. Only VMs and VMIs have a guest to tell.
    pub(super) fn tell_guest(&self, request: &Request<'_>, review: &Review, plan: &mut Plan) -> Result<Told, Refusal> {
        let Some((json, stored)) = request.objects()? else { return Ok(Told::default()) };
        let (is_vm, is_vmi) = (review.new.holder.kind == VM.holder, review.new.holder.kind == VMI.holder);
        match stored {
            _ if is_vm => self.advise_vm(review, json, stored, plan),
            None if is_vmi => {
                let (catalog, labels) = (&self.caches.pools().catalog, self.labels_of(&review.new));
                let interfaces = review.new.interfaces.iter().zip(&mut plan.assignment.interfaces);
                for (interface, given) in interfaces.filter(|(interface, _)| !interface.is_stated()) {
                    catalog.refresh(&review.new, &labels, &interface.link, &mut given.ips);
                }
                self.prepare_boot(request, json, &review.new.clone().assigned(&plan.assignment), &mut plan.warnings)
            }
            Some(stored) if is_vmi && review.meta.annotation(names::NETWORK_DATA).is_some() => {
                let patch = Boot::of_vmi(json).and_then(|new| Ok(new.restore(&Boot::of_vmi(stored)?)));
                Ok(Told { patch: patch.map_err(unreadable)?, by_cloud_init: true })
            }
            _ => Ok(Told::default()),
        }
    }

    /// Warns now of what the VM's next start would find.
    fn advise_vm(&self, vm: &Review, json: &str, stored: Option<&str>, plan: &mut Plan) -> Result<Told, Refusal> {
        let before = vm.old.as_ref().and_then(|old| self.network_of(old)).unwrap_or_default();
        // Every VM's create comes here, so it is copied only if there can be something to tell.
        let assigned = self.may_tell(&vm.new).then(|| vm.new.clone().assigned(&plan.assignment));
        let after = assigned.and_then(|new| self.network_of(&new)).unwrap_or_default();
        if !after.cloud_init && !before.cloud_init {
            return Ok(Told::default());
        }
        let boot = Boot::of_vm(json).map_err(unreadable)?;
        let seed_before = stored.map(|stored| Boot::of_vm(stored).unwrap_or_default().seed());
        let edit = seed_before.and_then(|seed_before| after.after_edit(boot.seed(), &before, seed_before));
        let Prepared { advice, by_cloud_init, .. } = boot.prepare(&after);
        for advice in advice.into_iter().chain(edit) {
            let list = if advice == Advice::NeedsRestart { &mut plan.deferred } else { &mut plan.warnings };
            list.push(advice.to_string());
        }
        Ok(Told { patch: Vec::new(), by_cloud_init })
    }
}

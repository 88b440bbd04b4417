//! The VMIs and launcher pods that KubeVirt makes. Their values are their VM's, so they wait for the ledger only
//! if an instancetype or a preference has added some.

use berth_api::kinds::Review;
use berth_api::kinds::kubevirt::launcher::{Guest, owning_vm, owning_vmi};
use berth_api::kinds::kubevirt::{VM, VMI, has_presets};
use berth_api::kinds::pod::POD;
use berth_api::{Meta, Owner};
use berth_cluster::{ApiError, Scope};
use berth_core::{Cause, Holder, Lineage, Plan, Refusal, Role, Workload};
use tokio::time::Instant;

use super::read_by;
use crate::Webhook;
use crate::review::{Allowed, Answer, Request, malformed};

/// The likely causes, if the object is refused a value that another holds.
pub(super) fn hints_if_held(review: &Review) -> impl Iterator<Item = &'static str> {
    let launcher = ". If KubeVirt made this pod, its user is missing from Berth's --kubevirt-user";
    let clone = ". To leave an annotation out of a clone, use its template.annotationFilters";
    owning_vmi(&review.meta)
        .map(|_| launcher)
        .into_iter()
        .chain((review.new.lineage == Lineage::Clone).then_some(clone))
}

impl Webhook {
    pub(crate) fn is_kubevirt(&self, request: &Request<'_>) -> bool {
        self.options.kubevirt_users.iter().any(|user| *user == request.user_info.username)
    }

    /// Whether the stored guest runs, or is about to. In doubt it does, as only a warning rests on this.
    pub(crate) async fn is_running(&self, review: &Review, old: &str, deadline: Instant) -> bool {
        let Meta { namespace, name, .. } = &review.meta;
        let vmi = self.cluster.get(Scope::within(VMI.resource, namespace).metadata_only(), name);
        VM.parse(old).is_ok_and(|seen| seen.sighting.is_some_and(|vm| vm.role == Role::Guest))
            || !matches!(read_by(deadline, "the VMI", vmi).await, Ok(None))
    }

    /// `None` for any other object, and for one that merely looks the part.
    pub(crate) async fn serve_kubevirt(
        &self,
        request: &Request<'_>,
        review: &Review,
        json: &str,
        deadline: Instant,
    ) -> Option<Answer> {
        if !self.is_kubevirt(request) {
            return None;
        }
        if review.new.holder.kind == VMI.holder {
            let owner = owning_vm(&review.meta)?;
            let Some(old) = &review.old else {
                return Some(self.serve_start(request, review, json, owner, deadline).await);
            };
            let patch = async { Ok(self.with_plugged(Guest::read(json)?.updated_from(old)).await?.patch_vmi()) };
            let patch = read_by(deadline, "the VM", patch).await;
            return Some(patch.map(|patch| Allowed { patch, warnings: Vec::new() }));
        }
        let owner = owning_vmi(&review.meta).filter(|_| review.new.holder.kind == POD.holder)?;
        Some(self.serve_launcher(&review.meta, owner, deadline).await)
    }

    /// Tells the guest its network as the pools have it now. An instancetype or a preference can also give a VMI values that its VM lacks.
    async fn serve_start(
        &self,
        request: &Request<'_>,
        vmi: &Review,
        json: &str,
        owner: &Owner,
        deadline: Instant,
    ) -> Answer {
        let needs_check = has_presets(&vmi.meta) || self.may_tell(&vmi.new);
        if !needs_check && vmi.new.interfaces.iter().all(|interface| interface.ips.is_empty()) {
            return Ok(Allowed::default());
        }
        let read = async {
            let json = self.cluster.get(Scope::within(VM.resource, &vmi.meta.namespace), &owner.name).await?;
            Ok(json.map(|json| VM.review(&json, None, &vmi.meta.namespace)).transpose()?)
        };
        let vm = read_by(deadline, "the VM", read).await?.filter(|vm| vm.meta.uid == owner.uid);
        let holder = Holder { uid: Some(owner.uid.clone()), ..vmi.meta.holder(VM.holder.clone()) };
        let mut vm = Workload { holder: holder.clone(), ..vm.map_or_else(|| Workload::new(holder), |vm| vm.new) };
        let mut plan = match needs_check {
            true => self.assign(request, &mut vmi.new.clone().as_update_of(&vm), Some(&mut vm), deadline).await?,
            false => Plan::default(),
        };
        // Pools select the VM, and the guest boots with what the VMI has.
        let guest = Workload { interfaces: vmi.new.interfaces.clone(), cloud_init: vmi.new.cloud_init, ..vm };
        let told = self.prepare_boot(request, json, &guest, &mut plan.warnings)?;
        self.tell_undescribed(request, &guest);
        let started = Guest::read(json).map_err(malformed)?;
        let record = started.refreshed(&guest, &self.labels_of(&guest), &self.caches.pools().catalog).patch_vmi();
        Ok(Allowed { patch: [told.patch, record].concat(), warnings: plan.warnings })
    }

    async fn serve_launcher(&self, pod: &Meta, owner: &Owner, deadline: Instant) -> Answer {
        let read = async {
            let vmi = self.cluster.get(Scope::within(VMI.resource, &pod.namespace), &owner.name).await?;
            match vmi.map(|json| Guest::read(&json)).transpose()?.filter(|guest| guest.meta().uid == owner.uid) {
                Some(guest) => self.with_plugged(guest).await.map(Some),
                None => Ok(None),
            }
        };
        let Some(guest) = read_by(deadline, "the VMI", read).await? else {
            return Ok(Allowed {
                patch: Vec::new(),
                warnings: vec!["the pod's VMI does not exist, so it gets no address".to_owned()],
            });
        };
        let patch = guest
            .patch_launcher(pod, &self.caches.pools().catalog)
            .map_err(|why| Refusal::new(Cause::Malformed, why))?;
        Ok(Allowed { patch, warnings: Vec::new() })
    }

    /// Adds the addresses of interfaces that were plugged in, or changed network, since the guest started.
    async fn with_plugged(&self, mut guest: Guest) -> Result<Guest, ApiError> {
        if guest.may_inherit()
            && let Some(vm) =
                self.cluster.get(Scope::within(VM.resource, &guest.meta().namespace), &guest.meta().name).await?
        {
            guest.inherit_within(&vm, &self.caches.pools().catalog)?;
        }
        Ok(guest)
    }
}

//! All that a tenant can do to hurt another, at once. Each act checks that Berth answers it as it should.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::Tally;
use crate::fixtures::{ZONE, annotated, doomed, labelled, owned_by, plain_pod, pod, vm, within};
use crate::tenant::{CALICO, Tenant, addresses, bulky, crammed, oversized, replica_set, scattered};
use crate::{Testbed, merge, review_of};

const BULKY: u32 = 60;
/// Edits of pools in one spell.
const EDITS: u32 = 3;

pub(super) struct Noise<'a> {
    bed: &'a Testbed,
    tenant: Tenant,
    /// Its second namespace, in which a ResourceQuota refuses every pod.
    barred: Tenant,
    crammed: Value,
    set: Value,
    pub tally: RefCell<Tally>,
}

impl<'a> Noise<'a> {
    /// It comes before the pools. Once there is one for its addresses, the crammed pod would be refused.
    pub async fn new(bed: &'a Testbed) -> Result<Self> {
        let (tenant, barred) = (bed.tenant("noisy").await?, bed.tenant("barred").await?);
        bed.forbid_pods(&barred).await?;
        let crammed = tenant.create(&crammed("crammed")).await?;
        for _ in 0..BULKY {
            tenant.create(&bulky("bulky-")).await?;
        }
        let set = tenant.create(&merge(replica_set("db", 0, "blue"), json!({"kind": "StatefulSet"}))).await?;
        Ok(Self { bed, tenant, barred, crammed, set, tally: RefCell::default() })
    }

    /// Acts once in each period until the end, or more seldom if it takes longer.
    async fn repeat(
        &self,
        what: &'static str,
        (period, end): (Duration, Instant),
        act: impl AsyncFn(u64) -> Result<()>,
    ) -> Result<()> {
        // Acts that began in step would always fall together.
        let mut next = Instant::now() + period.mul_f32(fastrand::f32());
        while next < end {
            sleep_until(next).await;
            let nth = self.tally.borrow().get(what).copied().unwrap_or(0);
            act(nth).await.context(what)?;
            self.tally.borrow_mut().insert(what, nth + 1);
            next = Instant::now().max(next + period);
        }
        Ok(())
    }

    /// One of so many spells of noise. Meanwhile an administrator edits the pools. Near the end of the last, the second
    /// pool gets another network, so that the reconciler lists every object.
    pub async fn make(&self, length: Duration, spells: u32, pools: &[Value]) -> Result<()> {
        let Self { bed, tenant, barred, .. } = self;
        let (large, turn) = (oversized(), |nth: u64| labelled(json!({}), "turn", &nth.to_string()));
        let zoned = json!({"spec": {"template": {"spec": {"nodeSelector": {ZONE: "a\u{1b}[2J\u{9b}\u{202e}"}}}}});
        let restless = tenant.create(&merge(labelled(vm("restless-", &["n1"]), "placed", ""), zoned)).await?;
        let (webhooks, caller) = (bed.pods("webhook"), bed.caller().await?);
        let reviews =
            Vec::from_iter(large.iter().map(|(object, why)| (review_of(&within(tenant.name, object.clone())), *why)));
        let _crowds = try_join_all(webhooks.iter().map(|webhook| bed.crowd(webhook))).await?;
        let end = Instant::now() + length;
        let every = |millis| (Duration::from_millis(millis), end);
        tokio::try_join!(
            self.repeat("oversized dry runs", (length / large.len() as u32, end), async |nth| {
                let (object, reason) = &large[nth as usize % large.len()];
                tenant.dry_run(object).await?.refused(400, reason)
            }),
            // These cost the API server far more than Berth, so more of them go straight to the webhooks.
            self.repeat("oversized reviews", every(500), async |nth| {
                let ((review, reason), webhook) =
                    (&reviews[nth as usize % reviews.len()], &webhooks[nth as usize % webhooks.len()]);
                let (_, answer) = caller.post(webhook, "/mutate", review).await?;
                ensure!(
                    answer["status"]["message"].as_str().is_some_and(|message| message.contains(reason)),
                    "{answer}"
                );
                Ok(())
            }),
            self.repeat("edits of a pod with 22,000 addresses", every(2000), async |nth| {
                tenant.api.patch(&self.crammed, &turn(nth)).await.map(drop)
            }),
            self.repeat("pods that list a Calico pool", every(500), async |nth| {
                let (count, code, why) = [(254, 400, "are more than"), (16, 403, "does not serve")][nth as usize % 2];
                let listing = annotated(plain_pod("all"), CALICO, &json!(addresses(1, count)).to_string());
                tenant.post(&listing).await?.refused(code, why)
            }),
            self.repeat("ReplicaSets whose pods are refused", (length / 3, end), async |nth| {
                barred.create(&replica_set(&format!("set-{nth}"), 1, "small")).await.map(drop)
            }),
            self.repeat("VMs with 256 scattered MACs", every(2000), async |nth| {
                tenant.post(&doomed(scattered("wide", nth as u16))).await?.refused(403, "values outside the pools")
            }),
            self.repeat("pods with a forged owner", every(2000), async |nth| {
                tenant.api.delete(&tenant.create(&owned_by(&self.set, pod(&format!("db-{nth}"), "blue"))).await?).await
            }),
            self.repeat("relabellings of a VM", every(200), async |nth| {
                tenant.api.patch(&restless, &turn(nth)).await.map(drop)
            }),
            self.repeat("pool edits that became Ready", (length / EDITS, end), async |nth| {
                let (pool, edit) = match nth + 2 == u64::from(spells * EDITS) {
                    true => (&pools[1], json!({"networks": ["*/blue", "*/spare"]})),
                    false => (&pools[nth as usize % pools.len()], json!({"priority": nth + 1})),
                };
                bed.edit_pool(pool, edit).await.map(drop)
            }),
        )?;
        for set in barred.api.list("replicasets", barred.name).await? {
            barred.api.delete(&set).await?;
        }
        tenant.api.delete(&restless).await
    }
}

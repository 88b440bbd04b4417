//! `berth adopt`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_api::kinds::kubevirt::{VM, VMI, report};
use berth_api::{Head, Resource, names};
use berth_cluster::{ApiError, Cluster, Scope};
use berth_core::{Adoptable, Disposition, GuestValues, Mac, Workload, adoptable, quote};

use serde_json::json;

use crate::flags::AdoptFlags;
use crate::orders::{self, Answer, VMS};
use crate::snapshot::Snapshot;
use crate::{output, progress};

const WRITERS: usize = 8;

struct Vm {
    workload: Workload,
    found: Vec<Adoptable>,
    warnings: Vec<String>,
}

impl Vm {
    /// Orders these values written. Fails with the reason if they are not.
    async fn order(
        &self,
        cluster: &Cluster,
        values: &[&Adoptable],
        dry_run: bool,
    ) -> Result<Result<Vec<String>, String>> {
        let mut order = BTreeMap::<_, Vec<_>>::new();
        values.iter().for_each(|one| order.entry(&one.slot).or_default().push(&one.value));
        let annotations = json!({names::ADOPT: json!(order).to_string()});
        Ok(match orders::give(cluster, &self.workload, names::ADOPT, &annotations, dry_run).await? {
            Answer::Refused(why) => Err(why),
            Answer::Done(_, mut warnings) => {
                // The guest has these addresses already, and a pool may admit duplicates.
                warnings.retain(|warning| !warning.contains("takes effect at the next start"));
                warnings.iter().find(|warning| warning.contains(" is held by ")).cloned().map_or(Ok(warnings), Err)
            }
        })
    }

    /// Berth sees a migration's target pod only if the VMI has the annotation, and then gives it the VM's addresses.
    async fn mark_guest(&self, cluster: &Cluster) -> Result<(), ApiError> {
        if self.wanted().iter().all(|one| one.value.parse::<Mac>().is_ok()) {
            return Ok(());
        }
        let (holder, vmis) = (&self.workload.holder, Resource { version: VMS.version, ..VMI.resource });
        let (scope, name) = (Scope::within(vmis, &holder.namespace).metadata_only(), holder.name.to_string());
        let Some(json) = cluster.get(scope.clone(), &name).await? else { return Ok(()) };
        if serde_json::from_str::<Head>(&json)?.metadata.annotation(names::IPS).is_none() {
            cluster
                .submit(&scope, Some(&name), &json!({"metadata": {"annotations": {names::IPS: "{}"}}}), false)
                .await?;
        }
        Ok(())
    }

    fn wanted(&self) -> Vec<&Adoptable> {
        self.found.iter().filter(|one| one.disposition == Disposition::Adopt).collect()
    }

    /// Asks the webhook, and makes a conflict of each value that it would refuse.
    async fn check(&mut self, cluster: &Cluster) -> Result<()> {
        if self.wanted().is_empty() {
            return Ok(());
        }
        if let Ok(warnings) = self.order(cluster, &self.wanted(), true).await? {
            self.warnings = warnings;
            return Ok(());
        }
        for at in 0..self.found.len() {
            if self.found[at].disposition == Disposition::Adopt {
                match self.order(cluster, &[&self.found[at]], true).await? {
                    Ok(warnings) => self.warnings.extend(warnings),
                    Err(why) => self.found[at].disposition = Disposition::Conflict(brief(&why)),
                }
            }
        }
        Ok(())
    }
}

/// A refusal without its place, which the table shows, and without advice that is for a manifest.
fn brief(refusal: &str) -> String {
    let why = refusal.strip_prefix("interface ").and_then(|rest| rest.split_once(": ")).map_or(refusal, |(_, why)| why);
    why.split("; choose another").next().unwrap_or(why).to_owned()
}

/// Every guest counts, in whichever namespace, since any can have the same value as one that is adopted.
async fn guests(cluster: &Cluster) -> Result<Vec<GuestValues>> {
    let mut all = Vec::new();
    let each =
        |json: &str| all.extend(report::read(json).map(|report| GuestValues { report, macs: report::macs(json) }));
    cluster.list(&VMI.resource.into(), each).await.context("cannot list VMIs")?;
    Ok(all)
}

pub async fn adopt(cluster: &Cluster, namespace: Option<&str>, flags: AdoptFlags) -> Result<ExitCode> {
    let AdoptFlags { vm: name, all_namespaces, selector, change } = flags;
    let namespace = if all_namespaces { "" } else { namespace.unwrap_or(cluster.namespace()) };
    let scope =
        name.iter().fold(Scope::within(VMS, namespace).selected(selector.as_deref()), |scope, name| scope.named(name));
    let mut workloads = Vec::new();
    let each = |json: &str| {
        let stored =
            VM.parse(json).and_then(|parsed| Ok((VM.review(json, None, &parsed.meta.namespace)?.new, parsed.meta)));
        workloads.extend(stored.map(|(new, meta)| Workload { holder: meta.holder(VM.holder.clone()), ..new }));
    };
    cluster.list(&scope, each).await.context("cannot list VMs")?;
    if let Some(name) = &name {
        ensure!(!workloads.is_empty(), "there is no VM {} in the namespace {}", quote(name), quote(namespace));
    }
    let found = adoptable(&workloads, &guests(cluster).await?, &Snapshot::read(cluster).await?.catalog);
    let mut vms: Vec<_> = workloads
        .into_iter()
        .zip(found)
        .map(|(workload, found)| Vm { workload, found, warnings: Vec::new() })
        .collect();
    progress::each("Checking VMs", vms.iter_mut().map(|vm| vm.check(cluster)).collect(), WRITERS)
        .await
        .into_iter()
        .collect::<Result<()>>()?;

    let all = || vms.iter().flat_map(|vm| vm.found.iter().map(move |one| (&vm.workload.holder, one)));
    let row = |(holder, one): (&berth_core::Holder, &Adoptable)| {
        let (action, why) = match &one.disposition {
            Disposition::Adopt => ("adopt", ""),
            Disposition::Skip(why) => ("skip", why.as_str()),
            Disposition::Conflict(why) => ("conflict", why.as_str()),
        };
        [
            format!("{}/{}", holder.namespace, holder.name),
            one.slot.to_string(),
            one.value.clone(),
            action.to_owned(),
            why.to_owned(),
        ]
    };
    if all().next().is_some() {
        output::print(&output::table(["VM", "INTERFACE", "VALUE", "ACTION", "WHY"], all().map(row)))?;
    }
    for vm in &vms {
        let holder = &vm.workload.holder;
        vm.warnings
            .iter()
            .for_each(|text| output::note(&format!("Warning: {}/{}: {text}", holder.namespace, holder.name)));
    }
    let conflicts = all().filter(|(_, one)| matches!(one.disposition, Disposition::Conflict(_))).count();
    let (mut count, mut failed) = (vms.iter().map(|vm| vm.wanted().len()).sum::<usize>(), false);
    if count > 0 {
        eprintln!(
            "Note: no guest is restarted, but KubeVirt may mark its VM RestartRequired, and then puts off hot-plugs."
        );
    }
    if !change.apply {
        let advice = if count == 0 { "" } else { " Add --apply to do this." };
        output::print(&format!("{count} to adopt, {conflicts} in conflict.{advice}\n"))?;
        return Ok(ExitCode::from(u8::from(conflicts > 0)));
    }
    let write = async |vm| {
        let result = Vm::order(vm, cluster, &Vm::wanted(vm), false).await?;
        let marked = if result.is_ok() { vm.mark_guest(cluster).await } else { Ok(()) };
        anyhow::Ok((vm, result, marked))
    };
    let needed = vms.iter().filter(|vm| !vm.wanted().is_empty()).map(write).collect();
    let written = progress::each("Writing VMs", needed, WRITERS).await;
    for (vm, result, marked) in written.into_iter().collect::<Result<Vec<_>>>()? {
        let holder = &vm.workload.holder;
        if let Err(why) = result {
            output::note(&format!("berth: {holder}: {why}"));
            (count, failed) = (count - vm.wanted().len(), true);
        }
        if let Err(error) = marked {
            let remedy = format!("kubectl annotate -n {} vmi {} {}={{}}", holder.namespace, holder.name, names::IPS);
            output::note(&format!("berth: {holder}: cannot mark its VMI: {error}; before it migrates, run: {remedy}"));
            failed = true;
        }
    }
    output::print(&format!("{count} adopted, {conflicts} in conflict.\n"))?;
    Ok(ExitCode::from(u8::from(conflicts > 0 || failed)))
}

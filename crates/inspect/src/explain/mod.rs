//! `berth explain`. The webhook decides and explains. This only asks it, and sets out the answer.

mod manifests;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_api::inquiry::{self, Explanation, PartRow};
use berth_api::kinds::{Adapter, capi, cloudstack, kubevirt, pod, reservation};
use berth_api::{Head, names};
use berth_cluster::{Cluster, Scope};
use berth_core::{PoolKind, is_dns_subdomain, quote};
use serde::Serialize;
use serde_json::json;

use self::manifests::Manifest;
use crate::ask::ask;
use crate::flags::{ClusterFlags, ExplainFlags};
use crate::object::Object;
use crate::output;
use crate::snapshot::connect;

/// The kinds that the webhook admits.
fn can_explain(adapter: &Adapter) -> bool {
    let kinds =
        [&kubevirt::VM, &kubevirt::VMI, &pod::POD, &capi::MACHINE, &cloudstack::MACHINE, &reservation::RESERVATION];
    kinds.iter().any(|kind| kind.resource == adapter.resource)
}

#[derive(Serialize)]
struct Answer {
    object: String,
    namespace: String,
    /// `has`, `would have` after an edit, or `would get`.
    #[serde(skip)]
    verb: &'static str,
    exists: bool,
    #[serde(flatten)]
    explanation: Explanation,
}

async fn of_object(cluster: &Cluster, namespace: &str, mut object: Object) -> Result<Answer> {
    ensure!(
        can_explain(object.adapter),
        "the webhook does not admit a {object}; see berth who, and its claim's status"
    );
    while let Some(source) = object.source(&object.get(cluster, namespace).await?) {
        output::note(&format!("{object} has the values of {source}."));
        object = source;
    }
    let scope = Scope::within(object.adapter.resource, namespace);
    let explanation = ask(cluster, (&scope, Some(&object.name)), json!({"metadata": {}}), inquiry::OBJECT).await?;
    Ok(Answer { object: object.to_string(), namespace: namespace.to_owned(), verb: "has", exists: true, explanation })
}

/// As an edit if the object exists, as `kubectl apply` would have it.
async fn of_manifest(cluster: &Cluster, chosen: Option<&str>, manifest: Manifest) -> Result<Answer> {
    let Manifest { adapter, version, mut object, title, is_template } = manifest;
    let stated = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty());
    let namespace = stated.or(chosen).unwrap_or(cluster.namespace()).to_owned();
    ensure!(
        chosen.is_none_or(|chosen| chosen == namespace),
        "it is in the namespace {}; leave out --namespace",
        quote(&namespace)
    );
    cluster.choose_version(adapter.resource, Some(&version)).await?;
    let scope = Scope::within(adapter.resource, &namespace);
    let name =
        object["metadata"]["name"].as_str().filter(|name| is_dns_subdomain(name) && !is_template).map(String::from);
    let stored = match &name {
        Some(name) => cluster.get(scope.clone().metadata_only(), name).await?,
        None => None,
    };
    let stored = stored.map(|json| serde_json::from_str::<Head>(&json)).transpose()?;
    let last = stored.as_ref().and_then(|head| head.metadata.annotation(names::LAST_APPLIED));
    manifests::remove_dropped(&mut object, &last.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default());
    let exists = stored.is_some();
    let explanation = ask(cluster, (&scope, name.as_deref().filter(|_| exists)), object, inquiry::OBJECT).await?;
    Ok(Answer { object: title, namespace, verb: if exists { "would have" } else { "would get" }, exists, explanation })
}

fn lines(part: &PartRow, is_refused: bool) -> Vec<String> {
    let kind = &part.kind;
    let values = part.values.iter().map(|row| {
        let pool = row.pool.as_ref().map_or("in no pool".to_owned(), |pool| format!("from {kind} {}", quote(pool)));
        format!("{} {pool}: {}", row.value, row.how.message)
    });
    let none = part.why_none.as_ref().map(|why| format!("none: {}", why.message));
    let none = none.or((part.values.is_empty() && !is_refused).then(|| "none".to_owned()));
    let others =
        part.other_pools.iter().map(|other| format!("not {kind} {}: {}", quote(&other.pool), other.why.message));
    let unlisted = (part.unlisted_pools > 0).then(|| format!("{kind}s not listed: {}", part.unlisted_pools));
    values.chain(none).chain(others).chain(unlisted).collect()
}

impl Answer {
    fn text(&self) -> String {
        let Explanation { refusal, parts, warnings } = &self.explanation;
        let verb =
            refusal.as_ref().map_or(format!("{}:", self.verb), |why| format!("would be refused: {}", why.message));
        let (mut all, mut heading) =
            (vec![format!("{} in the namespace {} {verb}", self.object, quote(&self.namespace))], None);
        for part in parts {
            let network = part.network.as_deref().unwrap_or("the pod network");
            let place = match part.interface.as_deref() {
                Some("") => format!("On {network}"),
                Some(name) => format!("Interface {}, on {network}", quote(name)),
                None if part.kind == PoolKind::Domain.as_str() => "Placement".to_owned(),
                None => "No interface".to_owned(),
            };
            if heading.replace(place.clone()).as_ref() != Some(&place) {
                all.extend([String::new(), place]);
            }
            let label = match berth_api::crds::pools::kind_named(&part.kind) {
                Some(PoolKind::Mac) => "MAC",
                Some(PoolKind::Ip) => "Address",
                _ => "Zone",
            };
            let labels = [label].into_iter().chain(std::iter::repeat(""));
            all.extend(labels.zip(lines(part, refusal.is_some())).map(|(label, line)| format!("  {label:<8} {line}")));
        }
        all.extend((parts.is_empty() && refusal.is_none()).then(|| "  nothing, since it has no interface".to_owned()));
        let picks = !self.exists && parts.iter().flat_map(|part| &part.values).any(|row| row.how.reason == "Picked");
        all.extend((picks || !warnings.is_empty()).then(String::new));
        all.extend(picks.then(|| "Nothing is held yet, so the create may pick others.".to_owned()));
        all.extend(warnings.iter().map(|warning| format!("Warning: {warning}")));
        all.iter().map(|line| berth_core::escape(line) + "\n").collect()
    }
}

pub async fn explain(
    flags: &ClusterFlags,
    ExplainFlags { object, filename, output }: ExplainFlags,
) -> Result<ExitCode> {
    let read = |file: &std::path::PathBuf| {
        manifests::read(file).with_context(|| format!("cannot read {}", quote(&file.to_string_lossy())))
    };
    let files = filename.iter().map(|path| manifests::files(path)).collect::<Result<Vec<_>>>()?.concat();
    let manifests = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let has_any = !object.is_empty() || manifests.iter().any(|all| !all.is_empty());
    ensure!(has_any, "there is no VM, pod, Machine or reservation to explain, nor anything that makes one");
    let object = (!object.is_empty()).then(|| Object::parse(&object)).transpose()?;
    let (cluster, namespace, mut answers) = (&connect(flags).await?, flags.namespace.as_deref(), Vec::new());
    if let Some(object) = object {
        answers.push(of_object(cluster, namespace.unwrap_or(cluster.namespace()), object).await?);
    }
    let mut failed = false;
    for manifest in manifests.into_iter().flatten() {
        let title = manifest.title.clone();
        match of_manifest(cluster, namespace, manifest).await {
            Ok(answer) => answers.push(answer),
            Err(error) => {
                output::note(&format!("berth: cannot explain {title}: {error:#}"));
                failed = true;
            }
        }
    }
    if !output.flags().print_document(&json!({"explanations": answers}))? {
        output::print(&Vec::from_iter(answers.iter().map(Answer::text)).join("\n"))?;
    }
    let is_refused = answers.iter().any(|answer| answer.explanation.refusal.is_some());
    Ok(ExitCode::from(if failed { 2 } else { is_refused.into() }))
}

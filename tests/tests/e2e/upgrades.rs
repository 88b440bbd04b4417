//! `helm upgrade` under load: from one source of certificates to another, and from the release.

use std::process::Command;

use crate::certificates::{issue_and_inject, secret};
use crate::harness::*;

/// Replaces each pod as a Deployment would. Every webhook must be trusted for as long as it runs.
async fn roll(bed: &Testbed) -> Result<()> {
    for old in bed.pods("webhook") {
        bed.start_pod("webhook").await?;
        let caller = bed.caller().await?;
        for pod in bed.pods("webhook") {
            caller.certificate(&pod).await.with_context(|| format!("the webhook {} is not trusted", pod.ip))?;
        }
        old.process.terminate().await?;
    }
    Ok(())
}

async fn may_patch(bed: &Testbed) -> bool {
    let user = format!("--as=system:serviceaccount:{NAMESPACE}:berth-webhook");
    bed.kubectl(&["auth", "can-i", "patch", "mutatingwebhookconfigurations/berth", &user], "").await.is_ok()
}

/// Changes `tls.source` and rolls the webhook. A Secret is of a new CA each time.
async fn change_source(bed: &Testbed, source: &str) -> Result<()> {
    let ca = TestCa::new()?;
    let name = format!("own-{}", fastrand::u32(..));
    let values = quick(json!({"tls": {"source": source, "secret": {"name": name, "caBundle": ca.pem()}}}));
    bed.api.create(&secret(&name, ca.issue(WEBHOOK_HOST)?)).await?;
    let notes = bed.release("upgrade", &values).await?;
    if source == "certManager" {
        issue_and_inject(bed, &ca).await?;
    }
    roll(bed).await?;
    if source == "secret" {
        ensure!(notes.contains("run this upgrade again"), "{notes}");
        let notes = bed.release("upgrade", &values).await?;
        ensure!(bed.ca_bundle().await? == ca.pem(), "another CA is still trusted");
        ensure!(!notes.contains("run this upgrade again") && !may_patch(bed).await, "{notes}");
    }
    Ok(())
}

fn no_create_fails_on_the_way_through(sources: [&str; 3]) -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10_000)).await?;
        let changes = async {
            for source in sources {
                change_source(bed, source).await.with_context(|| format!("on the way to {source}"))?;
            }
            Ok(())
        };
        bed.await_bound(&values_of(&under_creates(bed, changes).await?)).await
    })
}

#[test]
fn no_create_fails_from_self_managed_to_a_secret_to_cert_manager_and_back() -> Result<()> {
    no_create_fails_on_the_way_through(["secret", "certManager", "selfManaged"])
}

#[test]
fn no_create_fails_from_self_managed_to_cert_manager_to_a_secret_and_back() -> Result<()> {
    no_create_fails_on_the_way_through(["certManager", "secret", "selfManaged"])
}

#[test]
fn a_secret_from_cert_managers_own_ca_ends_in_the_charts_hands() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let ca = TestCa::new()?;
        bed.release("upgrade", &quick(json!({"tls": {"source": "certManager"}}))).await?;
        issue_and_inject(bed, &ca).await?;
        bed.api.create(&secret("own", ca.issue(WEBHOOK_HOST)?)).await?;
        let values = quick(json!({"tls": {"source": "secret", "secret": {"name": "own", "caBundle": ca.pem()}}}));
        bed.release("upgrade", &values).await?;
        bed.start_webhook().await?;

        // The old CA stays for as long as the rollout lasts.
        let deployment = bed.api.get("deployments", NAMESPACE, "berth-webhook").await?;
        for (replicas, trusted) in [(2, 2), (1, 1)] {
            bed.api.set_status(&deployment, json!({"replicas": replicas, "updatedReplicas": 1})).await?;
            bed.release("upgrade", &values).await?;
            assert_eq!((bed.ca_bundle().await?.matches("BEGIN").count(), may_patch(bed).await), (trusted, false));
        }
        Ok(())
    })
}

/// Helm 3 merges like this.
#[test]
fn a_client_side_upgrade_after_a_change_of_source_leaves_the_bundle_alone() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let (chart, ca) = (bed.chart.to_string_lossy(), TestCa::new()?);
        let release = async |values: Value| {
            let arguments = ["upgrade", "-i", "berth", &chart, "-n", NAMESPACE, "--server-side=false", "-f", "-"];
            bed.helm(&arguments, &quick(values).to_string()).await
        };
        bed.uninstall().await?;
        release(json!({"tls": {"source": "secret", "secret": {"name": "own", "caBundle": ca.pem()}}})).await?;
        release(json!({})).await?;
        bed.kill_pod(&bed.start_webhook().await?);
        let both = bed.ca_bundle().await?;
        assert_eq!(both.matches("BEGIN").count(), 2);
        release(json!({})).await?;
        assert_eq!(bed.ca_bundle().await?, both);
        Ok(())
    })
}

/// Installs the released chart, and runs `upgrade` under load, with today's chart and program at hand.
///
/// The pods run the program that `BERTH_RELEASED` names, and else today's.
fn from_the_release(upgrade: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    let archive = Command::new("git").args(["archive", RELEASE, "charts/berth"]).current_dir(root()).output()?;
    needing_release(archive.status.success(), || {
        on_own_cluster(Setup::default(), async |bed| {
            std::fs::write(bed.directory().join("released.tar"), archive.stdout)?;
            bed.shell("tar -xf released.tar").await?;
            let (chart, binary) = (bed.chart.clone(), bed.binary.clone());
            bed.chart = bed.directory().join("charts/berth");
            bed.binary = std::env::var_os("BERTH_RELEASED").map_or(binary.clone(), Into::into);
            bed.install(&quick(json!({"webhook": {"replicas": 2}}))).await?;
            bed.add_pools([macs(10_000), blue_pool()]).await?;
            let before = bed.api.create(&vm("before", &["default", "n1"])).await?;
            (bed.chart, bed.binary) = (chart, binary);

            let work = async {
                upgrade(bed).await?;
                let old = bed.leader().await?;
                bed.start_pod("reconciler").await?;
                old.process.terminate().await
            };
            let mut stored = under_creates(bed, work).await?;
            stored.push(bed.api.create(&vm("after", &["default", "n1"])).await?);
            assert_eq!(bed.api.reread(&before).await?.object()?, before);
            bed.await_bound(&values_of(stored.iter().chain([&before]))).await?;
            audit(bed).await
        })
    })
}

#[test]
fn no_create_fails_in_an_upgrade_from_the_release_with_its_values() -> Result<()> {
    from_the_release(async |bed| {
        let chart = bed.chart.to_string_lossy();
        bed.helm(&["upgrade", "berth", &chart, "-n", NAMESPACE, "--reuse-values"], "").await?;
        roll(bed).await
    })
}

#[test]
fn no_create_fails_in_an_upgrade_from_the_release_to_a_secret() -> Result<()> {
    from_the_release(async |bed| change_source(bed, "secret").await)
}

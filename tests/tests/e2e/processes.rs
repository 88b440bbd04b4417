//! The two processes: their flags, probes, leadership and replacement.

use crate::harness::*;

#[test]
fn a_leader_that_lost_its_lease_stops_until_it_has_it_again() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        let leader = bed.leader().await?;
        let lease = bed.api.get("leases", NAMESPACE, "berth-reconciler").await?;
        bed.api.patch(&lease, &json!({"spec": {"holderIdentity": "another"}})).await?;
        await_metric(&leader, "berth_leader", 0.0).await?;
        let web = values_of([&bed.api.create(&vm("web", &["default"])).await?]);
        never_within(2, "a former leader went on", async || bed.check_ledger("pending", &web).await).await?;
        bed.api.patch(&lease, &json!({"spec": {"holderIdentity": ""}})).await?;
        bed.await_bound(&web).await
    })
}

#[test]
fn no_create_fails_while_webhook_replicas_are_replaced() -> Result<()> {
    with_values(json!({"webhook": {"replicas": 2, "drainSeconds": 2}}), async |bed| {
        bed.add_pool(&macs(10_000)).await?;
        let roll = async {
            for old in bed.pods("webhook") {
                bed.start_pod("webhook").await?;
                old.process.terminate().await?;
            }
            Ok(())
        };
        bed.await_bound(&values_of(&under_creates(bed, roll).await?)).await
    })
}

#[test]
fn without_an_api_server_both_are_alive_and_not_ready() -> Result<()> {
    with_chart(json!({}), async |bed| {
        for (component, why) in [("webhook", "has yet to list"), ("reconciler", "Lease")] {
            let pod = bed.spawn_pod(component, &format!("https://{}:26443", bed.net.next())).await?;
            eventually("it is alive", async || pod.probe("livenessProbe").await).await?;
            let unready = pod.probe("readinessProbe").await.unwrap_err().to_string();
            assert!(unready.starts_with("503") && unready.contains(why), "{unready}");
            assert!(pod.process.logged()?.lines().any(|line| line.contains("not ready: ") && line.contains(why)));
            pod.process.terminate().await?;
        }
        Ok(())
    })
}

#[test]
fn each_line_of_the_log_is_json() -> Result<()> {
    with_chart(json!({}), async |bed| {
        for component in ["webhook", "reconciler"] {
            // With no API server to reach, it has errors to log.
            let pod = bed.spawn_pod(component, &format!("https://{}:26443", bed.net.next())).await?;
            let warned = async || {
                ensure!(pod.process.logged()?.contains("WARN"));
                Ok(())
            };
            eventually("it has logged a warning", warned).await?;
            pod.process.terminate().await?;
            for line in pod.process.logged()?.lines() {
                assert!(serde_json::from_str::<Value>(line)?["message"].is_string(), "{line}");
            }
        }
        Ok(())
    })
}

#[test]
fn the_commands_work_with_their_basic_flags_and_no_chart() -> Result<()> {
    let test = async |bed: &mut Testbed| {
        bed.apply_crds().await?;
        let (host, certs) = (bed.net.next(), bed.directory().join("certs"));
        let mut script = std::process::Command::new(root().join("certs/dev.sh"));
        script.arg(host.to_string()).arg(&certs);
        let configuration = output(script, "").await?;
        let start = |arguments: String, name: &str| {
            let mut command = bed.command(&bed.binary, &arguments.split(' ').collect::<Vec<_>>());
            Process::start(command.env("BERTH_HOLD", "5s"), bed.directory().join(format!("berth-{name}.log")))
        };
        let files = "--tls-cert certs/tls.crt --tls-key certs/tls.key";
        let _webhook = start(format!("webhook --listen {host}:9443 --admin-listen {host}:9464 {files}"), "webhook")?;
        let reconciler = start(format!("reconciler --admin-listen {host}:9465 --namespace default"), "reconciler")?;

        bed.kubectl(&["apply", "-f", "-"], &configuration).await?;
        bed.add_pool(&macs(1)).await?;
        await_dry_run(bed, &vm("web", &["default"]), "the webhook is called", |tried| macs_of(tried) == [mac(0)])
            .await?;
        bed.api.create(&vm("web", &["default"])).await?;
        bed.await_bound(&[mac(0)]).await?;
        assert!(reconciler.logged()?.contains("a hold under 40 s is for tests only"));
        Ok(())
    };
    needing(&["openssl"], || on_own_cluster(Setup::default(), test))
}

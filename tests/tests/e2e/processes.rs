//! The two processes: their flags, probes and leadership.

use crate::harness::*;

#[test]
fn a_leader_is_replaced_promptly_and_one_that_lost_its_lease_stops() -> Result<()> {
    on_berth(Setup::default(), json!({"reconciler": {"replicas": 2}}), async |bed| {
        bed.add_pool(&macs(10)).await?;
        for (signal, limit) in [(Signal::SIGTERM, 3), (Signal::SIGKILL, 20)] {
            let leader = bed.leader().await?;
            let standby = bed.pods("reconciler").into_iter().find(|pod| pod.ip != leader.ip).unwrap();
            assert_eq!(standby.metric("berth_leader").await?, 0.0);
            leader.process.signal(signal);
            let since = Instant::now();
            await_metric(&standby, "berth_leader", 1.0).await?;
            assert!(since.elapsed() < Duration::from_secs(limit), "{signal}: {:?}", since.elapsed());
            bed.start_pod("reconciler").await?;
        }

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
fn without_an_api_server_both_are_alive_and_not_ready() -> Result<()> {
    on_cluster(Setup { crds: &[], ..Setup::default() }, async |bed| {
        bed.release("install", &quick(json!({}))).await?;
        for (component, why) in [("webhook", "has yet to list"), ("reconciler", "Lease")] {
            let pod = bed.spawn_pod(component, &format!("https://{}:26443", bed.net.next())).await?;
            eventually("it is alive", async || pod.probe("livenessProbe").await).await?;
            let unready = pod.probe("readinessProbe").await.unwrap_err().to_string();
            assert!(unready.starts_with("503") && unready.contains(why), "{unready}");
            pod.process.terminate().await?;
            for line in std::fs::read_to_string(&pod.process.log)?.lines() {
                assert!(serde_json::from_str::<Value>(line)?["message"].is_string(), "{line}");
            }
        }
        Ok(())
    })
}

#[test]
fn the_commands_work_with_their_basic_flags_and_no_chart() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        if let Err(missing) = tools::path("openssl") {
            return skip(&missing.to_string());
        }
        bed.kubectl(&["create", "-f", "-"], &bed.berth(&["crds"]).await?).await?;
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
        bed.kubectl(&["wait", "--for=condition=Established", "crd", "--all"], "").await?;
        bed.add_pool(&macs(1)).await?;
        let served = async || {
            ensure!(macs_of(&bed.api.post(&vm("web", &["default"]), "?dryRun=All").await?.object()?) == [mac(0)]);
            Ok(())
        };
        eventually("the webhook is called", served).await?;
        bed.api.create(&vm("web", &["default"])).await?;
        bed.await_bound(&[mac(0)]).await?;
        assert!(std::fs::read_to_string(&reconciler.log)?.contains("a hold under 40 s is for tests only"));
        Ok(())
    })
}

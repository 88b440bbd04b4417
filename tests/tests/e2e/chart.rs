//! The chart, through the life of a release.

use crate::harness::*;

fn ranging(last: u16) -> Value {
    json!({"ranges": [format!("{}-{}", mac(0), mac(last))]})
}

#[test]
fn nothing_is_lost_or_blocked_from_install_through_upgrade_and_uninstall_to_install() -> Result<()> {
    let spare = json!({"spare": {"ranges": ["10.0.0.0/24"]}});
    on_berth(Setup::default(), json!({"pools": {"mac": {"default": ranging(0)}, "ip": spare}}), async |bed| {
        let (pool, spare) =
            (bed.await_ready(&macs(1)).await?, bed.await_ready(&ip_pool("spare", "", json!({}))).await?);
        let (first, bundle) = (bed.api.create(&vm("first", &["default"])).await?, bed.ca_bundle().await?);
        bed.await_bound(&[mac(0)]).await?;

        let bad = json!({"mac": {"default": ranging(2)}, "ip": {"bad": {"ranges": ["10.0.0.9-10.0.0.1"]}}});
        bed.release("upgrade", &quick(json!({"pools": bad}))).await?;
        let explained = async || {
            ensure!(bed.api.events("PoolNotApplied", "berth-pools").await?.concat().contains("is reversed"));
            Ok(())
        };
        eventually("an Event says what is wrong with the pool", explained).await?;
        bed.api.reread(&spare).await?.object()?;
        let values = quick(json!({"pools": {"mac": {"default": ranging(2)}}}));
        bed.release("upgrade", &values).await?;
        await_gone(bed, &spare).await?;
        bed.await_status(&pool, json!({"size": "3", "bound": 1})).await?;
        assert_eq!(bed.ca_bundle().await?, bundle);

        // The pods outlive their release for a moment, as real ones do.
        bed.helm(&["uninstall", "berth", "-n", NAMESPACE], "").await?;
        let unmutated = async || {
            ensure!(macs_of(&bed.api.post(&vm("free", &["default"]), "?dryRun=All").await?.object()?).is_empty());
            Ok(())
        };
        eventually("the webhook is out of the way", unmutated).await?;
        bed.kill_all("webhook");
        bed.kill_all("reconciler");
        bed.api.create(&vm_with_mac("between", &mac(1))).await?;
        bed.check_ledger("bound", &[mac(0)]).await?;

        bed.release("install", &values).await?;
        bed.start_pod("webhook").await?;
        bed.await_admission().await?;
        bed.api.post(&vm("early", &["default"]), "").await?.refused(429, "is not Ready")?;
        bed.start_pods().await?;
        assert_eq!(macs_of(&bed.api.create(&vm("last", &["default"])).await?), [mac(2)]);
        bed.await_bound(&[mac(0), mac(1), mac(2)]).await?;
        assert_eq!(bed.api.reread(&first).await?.object()?, first);
        assert_eq!(bed.api.reread(&pool).await?.object()?["metadata"]["uid"], pool["metadata"]["uid"]);

        bed.api.delete(&pool).await?;
        let back = bed.await_ready(&pool).await?;
        assert_ne!(back["metadata"]["uid"], pool["metadata"]["uid"]);
        Ok(())
    })
}

#[test]
fn the_default_install_is_redundant_restricted_and_narrow_in_its_rights() -> Result<()> {
    on_cluster(Setup { controllers: true, ..Setup::default() }, async |bed| {
        let chart = &*bed.chart.to_string_lossy();
        bed.helm(&["lint", "--strict", chart], "").await?;
        for (value, reason) in [
            ("webhook.replica=3", "replica"),
            ("reconciler.hold=60", "hold"),
            ("tls.source=secret", "is required when tls.source is secret"),
            ("networkPolicy.enabled=true", "apiServerCIDRs is required"),
        ] {
            let error = bed.helm(&["template", chart, "--set", value], "").await.unwrap_err().to_string();
            assert!(error.split_once('\n').unwrap().1.contains(reason), "{error}");
        }

        for (request, limits) in [("128Mi", r#"{"memory":"512Mi"}"#), ("0.6G", "{}"), ("1Gi", "{}")] {
            let value = format!("reconciler.resources.requests.memory={request}");
            let rendered =
                bed.helm(&["template", chart, "-s", "templates/reconciler.yaml", "--set", &value], "").await?;
            assert!(rendered.contains(&format!(r#"resources: {{"limits":{limits},"#)), "{rendered}");
        }

        bed.api.create(&namespace(NAMESPACE, json!({"pod-security.kubernetes.io/enforce": "restricted"}))).await?;
        let notes = bed
            .release("install", &json!({"networkPolicy": {"enabled": true, "apiServerCIDRs": ["192.0.2.0/24"]}}))
            .await?;
        let admitted = async || {
            let pods = bed.api.list("pods", NAMESPACE).await?;
            ensure!(
                pods.iter().filter(|pod| pod["spec"]["priority"] == 1_000_000_000).count() == 4,
                "there are {}",
                pods.len()
            );
            Ok(())
        };
        eventually("the Deployments' four pods pass Pod Security, with Berth down", admitted).await?;
        assert_eq!(
            bed.kubectl(&["get", "pdb,networkpolicy", "-n", NAMESPACE, "-o", "name"], "").await?.lines().count(),
            3
        );

        bed.start_pods().await?;
        let pool = notes.split("EOF").nth(1).context("the notes have no pool")?;
        bed.kubectl(&["apply", "-f", "-"], pool).await?;
        bed.await_ready(&macs(1)).await?;
        bed.await_bound(&values_of([&bed.api.create(&vm("web", &["default"])).await?])).await?;
        let metrics = bed.api.call("GET", "/metrics", None).await?;
        assert!(metrics.message().contains(r#"dispatched_requests_total{flow_schema="berth",priority_level="berth"}"#));
        assert!(metrics.message().contains(r#"dispatched_requests_total{flow_schema="berth-lease""#));

        for (component, request, allowed) in [
            ("webhook", "get secrets/berth-webhook-ca -n berth-system", true),
            ("webhook", "list secrets -n berth-system", false),
            ("webhook", "get secrets/berth-webhook-ca -n default", false),
            ("webhook", "create secrets -n default", false),
            ("webhook", "patch mutatingwebhookconfigurations/other", false),
            ("reconciler", "get secrets/berth-webhook-ca -n berth-system", false),
            ("reconciler", "delete pods -n default", false),
            ("reconciler", "delete virtualmachines -n default", false),
        ] {
            let question = format!("auth can-i {request} --as=system:serviceaccount:{NAMESPACE}:berth-{component}");
            let answer = bed
                .kubectl(&question.split(' ').collect::<Vec<_>>(), "")
                .await
                .unwrap_or_else(|error| error.to_string());
            assert!(answer.lines().any(|line| line == if allowed { "yes" } else { "no" }), "{question}: {answer}");
        }
        Ok(())
    })
}

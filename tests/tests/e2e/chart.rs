//! The chart, through the life of a release.

use crate::harness::*;

/// Chart values that declare the MacPool `default` of this many MACs, and these IpPools.
fn declaring(count: u16, ip_pools: Value) -> Value {
    json!({"pools": {"mac": {"default": macs(count)["spec"]}, "ip": ip_pools}})
}

fn spare() -> Value {
    json!({"spare": {"ranges": ["10.0.0.0/24"]}})
}

#[test]
fn an_upgrade_applies_the_declared_pools_and_keeps_the_ca_and_the_ledger() -> Result<()> {
    with_values(declaring(1, spare()), async |bed| {
        let pool = bed.await_ready(&macs(1)).await?;
        let spare = bed.await_ready(&ip_pool("spare", "", json!({}))).await?;
        let (_, bundle) = (bed.api.create(&vm("first", &["default"])).await?, bed.ca_bundle().await?);
        bed.release("upgrade", &quick(declaring(3, json!({})))).await?;
        await_gone(bed, &spare).await?;
        bed.await_status(&pool, json!({"size": "3", "bound": 1})).await?;
        assert_eq!(bed.ca_bundle().await?, bundle);
        Ok(())
    })
}

#[test]
fn a_bad_declared_pool_is_explained_and_no_pool_is_deleted_until_it_is_corrected() -> Result<()> {
    with_values(declaring(1, spare()), async |bed| {
        let spare = bed.await_ready(&ip_pool("spare", "", json!({}))).await?;
        bed.release("upgrade", &quick(declaring(1, json!({"bad": {"ranges": ["10.0.0.9-10.0.0.1"]}})))).await?;
        await_saying(bed, "PoolNotApplied", "berth-pools", "is reversed").await?;
        never_within(1, "a pool was deleted", async || bed.api.reread(&spare).await?.object().map(drop)).await?;
        bed.release("upgrade", &quick(declaring(1, json!({"bad": {"ranges": ["10.1.0.1-10.1.0.9"]}})))).await?;
        bed.await_ready(&ip_pool("bad", "", json!({}))).await?;
        await_gone(bed, &spare).await
    })
}

#[test]
fn a_declared_pool_that_is_deleted_comes_back() -> Result<()> {
    with_values(declaring(1, json!({})), async |bed| {
        let pool = bed.await_ready(&macs(1)).await?;
        bed.api.delete(&pool).await?;
        assert_ne!(bed.await_ready(&pool).await?["metadata"]["uid"], pool["metadata"]["uid"]);
        Ok(())
    })
}

#[test]
fn a_new_install_loses_nothing_and_adopts_what_came_while_there_was_none() -> Result<()> {
    with_values(declaring(3, json!({})), async |bed| {
        let pool = bed.await_ready(&macs(3)).await?;
        let first = bed.api.create(&vm_with_mac("first", &mac(0))).await?;
        bed.await_bound(&[mac(0)]).await?;

        // The pods outlive their release for a moment, as real ones do.
        bed.uninstall().await?;
        bed.kill_all("webhook");
        bed.kill_all("reconciler");
        bed.api.create(&vm_with_mac("between", &mac(1))).await?;
        bed.check_ledger("bound", &[mac(0)]).await?;

        bed.release("install", &quick(declaring(3, json!({})))).await?;
        bed.start_webhook().await?;
        bed.api.post(&vm("early", &["default"]), "").await?.refused(429, "is not Ready")?;
        bed.start_pods().await?;
        assert_eq!(macs_of(&bed.api.create(&vm("last", &["default"])).await?), [mac(2)]);
        bed.await_bound(&[mac(0), mac(1), mac(2)]).await?;
        assert_eq!(bed.api.reread(&first).await?.object()?, first);
        assert_eq!(bed.api.reread(&pool).await?.object()?["metadata"]["uid"], pool["metadata"]["uid"]);
        Ok(())
    })
}

#[test]
fn the_default_installs_four_pods_pass_pod_security_with_berth_down() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let restricted = labelled(json!({}), "pod-security.kubernetes.io/enforce", "restricted");
        bed.api.patch(&namespace(NAMESPACE, json!({})), &restricted).await?;
        await_refusal(bed, &within(NAMESPACE, plain_pod("careless")), 403, "violates PodSecurity").await?;
        // These are the defaults. Given no value at all, helm would keep the earlier ones.
        bed.release("upgrade", &json!({"crds": {"install": true}})).await?;
        bed.start_controllers()?;
        let admitted = async || {
            let pods = bed.api.list("pods", NAMESPACE).await?;
            let count = pods.iter().filter(|pod| pod["spec"]["priority"] == 1_000_000_000).count();
            ensure!(count == 4, "there are {count}");
            Ok(())
        };
        eventually("the Deployments have four pods", admitted).await
    })
}

#[test]
fn the_chart_makes_two_disruption_budgets_and_on_request_a_network_policy() -> Result<()> {
    with_chart(json!({}), async |bed| {
        bed.release("upgrade", &json!({"networkPolicy": {"enabled": true, "apiServerCIDRs": ["192.0.2.0/24"]}}))
            .await?;
        let guards = bed.kubectl(&["get", "pdb,networkpolicy", "-n", NAMESPACE, "-o", "name"], "").await?;
        assert_eq!(guards.lines().count(), 3);
        Ok(())
    })
}

#[test]
fn the_pool_in_the_install_notes_serves_a_vm() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let notes = bed.reinstall(&json!({})).await?;
        bed.start_pods().await?;
        bed.kubectl(&["apply", "-f", "-"], notes.split("EOF").nth(1).context("the notes have no pool")?).await?;
        bed.await_ready(&macs(1)).await?;
        bed.await_bound(&values_of([&bed.api.create(&vm("web", &["default"])).await?])).await
    })
}

#[test]
fn berths_calls_have_flow_schemas_of_their_own() -> Result<()> {
    with_berth(async |bed| {
        bed.leader().await?;
        let page = bed.api.call("GET", "/metrics", None).await?;
        for labels in [r#"flow_schema="berth",priority_level="berth""#, r#"flow_schema="berth-lease""#] {
            let selector = format!("apiserver_flowcontrol_dispatched_requests_total{{{labels}");
            assert!(metrics::metric(page.message(), &selector)? > 0.0, "{labels}");
        }
        Ok(())
    })
}

#[test]
fn each_component_has_only_the_rights_that_it_needs() -> Result<()> {
    with_chart(json!({}), async |bed| {
        for (component, request, allowed) in [
            ("webhook", "get secrets/berth-webhook-ca -n berth-system", true),
            ("webhook", "list secrets -n berth-system", false),
            ("webhook", "get secrets/berth-webhook-ca -n default", false),
            ("webhook", "create secrets -n default", false),
            ("webhook", "patch mutatingwebhookconfigurations/berth", true),
            ("webhook", "patch mutatingwebhookconfigurations/other", false),
            ("reconciler", "get secrets/berth-webhook-ca -n berth-system", false),
            ("reconciler", "list pods -n default", true),
            ("reconciler", "delete pods -n default", false),
            ("reconciler", "list virtualmachines.kubevirt.io -n default", true),
            ("reconciler", "delete virtualmachines.kubevirt.io -n default", false),
        ] {
            let question = format!("auth can-i {request} --as=system:serviceaccount:{NAMESPACE}:berth-{component}");
            let answer = bed.kubectl(&Vec::from_iter(question.split(' ')), "").await;
            let answer = answer.unwrap_or_else(|error| error.to_string());
            assert!(answer.lines().any(|line| line == if allowed { "yes" } else { "no" }), "{question}: {answer}");
        }
        Ok(())
    })
}

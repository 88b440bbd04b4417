//! What helm makes of the chart, with no cluster.

use std::process::Command;

use crate::harness::*;

/// Runs a helm command on the chart. An error is what helm said, without the command line.
fn helm(verb: &str, arguments: &[&str]) -> Result<String> {
    let output =
        Command::new(tools::path("helm")?).arg(verb).arg(root().join("charts/berth")).args(arguments).output()?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{stdout}{stderr}");
    Ok(stdout.into_owned())
}

#[test]
fn the_chart_passes_helms_lint() -> Result<()> {
    needing(&["helm"], || helm("lint", &["--strict"]).map(drop))
}

#[test]
fn a_bad_value_is_refused_by_name() -> Result<()> {
    needing(&["helm"], || {
        for (value, reason) in [
            ("webhook.replica=3", "'replica'"),
            ("reconciler.hold=60", "/reconciler/hold"),
            ("tls.source=secret", "is required when tls.source is secret"),
            ("networkPolicy.enabled=true", "apiServerCIDRs is required"),
            ("cloudRoutes.enabled=true,cloudRoutes.clusterCIDRs={10.0.0.0/8}", "cloudRoutes.clusterName is required"),
        ] {
            let error = helm("template", &["--set", value]).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }
        Ok(())
    })
}

#[test]
fn a_memory_limit_below_its_request_is_left_out() -> Result<()> {
    needing(&["helm"], || {
        for (request, limits) in [("128Mi", r#"{"memory":"512Mi"}"#), ("0.6G", "{}"), ("1Gi", "{}")] {
            let value = format!("reconciler.resources.requests.memory={request}");
            let rendered = helm("template", &["-s", "templates/reconciler.yaml", "--set", &value])?;
            assert!(rendered.contains(&format!(r#"resources: {{"limits":{limits},"#)), "{rendered}");
        }
        Ok(())
    })
}

/// The objects of one template, with these arguments.
fn rendered(template: &str, arguments: &[&str]) -> Result<Vec<Value>> {
    let yaml = helm("template", &[&["-s", &format!("templates/{template}.yaml")], arguments].concat())?;
    Ok(serde_saphyr::from_multiple(&yaml)?)
}

#[test]
fn argo_cd_is_told_to_keep_the_crds_and_aks_to_leave_the_selectors() -> Result<()> {
    needing(&["helm"], || {
        for (template, key, value, count) in [
            ("crds", "argocd.argoproj.io/sync-options", "Prune=false,Delete=false", 5),
            ("admission", "admissions.enforcer/disabled", "true", 2),
        ] {
            let objects = rendered(template, &[])?;
            let values = Vec::from_iter(objects.iter().map(|object| &object["metadata"]["annotations"][key]));
            assert_eq!(values, vec![value; count]);
        }
        Ok(())
    })
}

#[test]
fn the_network_policy_names_the_api_servers_by_address_or_peer_or_not_at_all() -> Result<()> {
    needing(&["helm"], || {
        let pods = json!({"podSelector": {"matchLabels": {"app": "agent"}}});
        let both = json!({"apiServerCIDRs": ["192.0.2.0/24"], "apiServerPeers": [pods]});
        for (values, callers) in
            [(both, json!([{"ipBlock": {"cidr": "192.0.2.0/24"}}, pods])), (json!({"anyCaller": true}), Value::Null)]
        {
            let value = format!("networkPolicy={}", merge(values, json!({"enabled": true})));
            let rule = &rendered("networkpolicy", &["--set-json", &value])?[0]["spec"]["ingress"][0];
            assert_eq!((&rule["ports"][0]["port"], &rule["from"]), (&json!(9443), &callers));
        }
        Ok(())
    })
}

#[test]
fn on_openshift_only_the_pods_on_the_hosts_network_get_constraints_of_their_own() -> Result<()> {
    needing(&["helm"], || {
        let cloud = json!({"enabled": true, "clusterName": "a", "clusterCIDRs": ["10.0.0.0/8"]});
        let values = format!(r#"cloudRoutes={cloud},routes={{"enabled":true,"clusterCIDRs":["10.0.0.0/8"]}}"#);
        for (api, expected) in [
            ("security.openshift.io/v1", &["berth-cloud-routes hostnetwork-v2", "berth-routes privileged"][..]),
            ("other.example/v1", &[]),
        ] {
            let granted = |role: &Value| {
                let rule = role["rules"].as_array()?.iter().find(|rule| rule["verbs"] == json!(["use"]))?;
                Some(format!("{} {}", name_of(role), rule["resourceNames"][0].as_str()?))
            };
            let roles = rendered("rbac", &["--set-json", &values, "--api-versions", api])?;
            assert_eq!(sorted(roles.iter().filter_map(granted)), expected);
        }
        Ok(())
    })
}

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

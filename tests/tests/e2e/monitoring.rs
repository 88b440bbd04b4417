//! The metrics, alerts and dashboard, under the real Prometheus and promtool.

use std::net::SocketAddr;

use crate::harness::*;

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

async fn query(prometheus: SocketAddr, expression: &str) -> Result<Vec<Value>> {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
    let (code, body) = http_get(prometheus, &format!("/api/v1/query?{query}")).await?;
    ensure!(code == 200, "{expression}: {body}");
    Ok(list(&serde_json::from_str::<Value>(&body)?["data"]["result"]).cloned().collect())
}

#[test]
fn prometheus_scrapes_every_metric_that_a_query_names() -> Result<()> {
    let on = json!({"enabled": true, "labels": {"release": "monitoring"}});
    let values =
        merge(Nodes::values(), json!({"metrics": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on}}));
    let setup = Setup { crds: &["virtualmachines", "servicemonitors", "prometheusrules"], ..Setup::default() };
    let test = async |bed: &Testbed| {
        bed.add_pool(&macs(10)).await?;
        bed.add_pool(&pool("DomainPool", "zones", json!({"kinds": ["Pod"], "domains": [{"name": "zone-a"}]}))).await?;
        bed.await_bound(&values_of([&bed.api.create(&vm("web", &["default"])).await?])).await?;
        let promtool = async |arguments: &[&str], input: &str| {
            output(bed.command(&tools::path("promtool")?, arguments), input).await
        };

        // Its node does not exist, so it leaves this machine's routes alone.
        let agent = bed.spawn_pod("routes", bed.url()).await?;
        eventually("the route agent is up", async || agent.probe("livenessProbe").await).await?;

        // The test plays the Prometheus Operator: from the ServiceMonitor to Services, and on to pods.
        let monitor = bed.api.get("servicemonitors", NAMESPACE, "berth").await?;
        assert_eq!(monitor["metadata"]["labels"]["release"], "monitoring");
        let (endpoint, mut targets) = (&monitor["spec"]["endpoints"][0], Vec::new());
        for service in bed.api.list("services", NAMESPACE).await? {
            let labels = &service["metadata"]["labels"];
            assert_eq!(merge(labels.clone(), monitor["spec"]["selector"]["matchLabels"].clone()), *labels);
            let port = list(&service["spec"]["ports"]).find(|port| port["name"] == endpoint["port"]).unwrap();
            for pod in bed.pods(service["spec"]["selector"]["app.kubernetes.io/component"].as_str().unwrap()) {
                targets.push(pod.port(port["targetPort"].as_str().unwrap())?.to_string());
                promtool(&["check", "metrics"], &pod.metrics().await?).await?;
            }
        }
        let rules = bed.api.get("prometheusrules", NAMESPACE, "berth").await?["spec"].take();
        let job =
            json!({"job_name": "berth", "metrics_path": endpoint["path"], "static_configs": [{"targets": targets}]});
        let config =
            json!({"global": {"scrape_interval": "1s"}, "rule_files": ["rules.json"], "scrape_configs": [job]});
        std::fs::write(bed.directory().join("rules.json"), rules.to_string())?;
        std::fs::write(bed.directory().join("prometheus.yml"), config.to_string())?;
        let address = SocketAddr::from((bed.net.next(), 29090));
        let mut command = bed.command(&tools::path("prometheus")?, &[&format!("--web.listen-address={address}")]);
        let _prometheus = Process::start(&mut command, bed.directory().join("berth-prometheus.log"))?;
        let scraped = async || {
            ensure!(
                query(address, "up == 1").await?.len() == 3
                    && query(address, "berth_pool_bound == 1").await?.len() == 1
            );
            Ok(())
        };
        eventually("every component is scraped", scraped).await?;

        let dashboard = bed.api.get("configmaps", NAMESPACE, "berth-dashboard").await?;
        let dashboard: Value = serde_json::from_str(dashboard["data"]["berth.json"].as_str().unwrap())?;
        let alerts: Vec<_> = list(&rules["groups"][0]["rules"]).collect();
        for source in list(&dashboard["panels"]).flat_map(|panel| list(&panel["targets"])).chain(alerts.iter().copied())
        {
            let expression = source["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
            query(address, &expression).await?;
            // A word with an underscore is a metric, unless it is called.
            let words = expression.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
            let names: Vec<_> = words.filter(|word| word.contains('_') && !word.ends_with('(')).collect();
            assert!(!names.is_empty(), "{expression}");
            for name in names.iter().map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric())) {
                assert!(!query(address, name).await?.is_empty(), "{name} does not exist");
            }
        }

        let cases = root().join("tests/alerts.yaml");
        promtool(&["test", "rules", &cases.to_string_lossy()], "").await?;
        for alert in alerts {
            assert!(
                std::fs::read_to_string(&cases)?.contains(&format!("alertname={}", alert["alert"])),
                "{alert} is untested"
            );
            assert!(alert["annotations"]["description"].is_string(), "{alert} does not say what to do");
        }
        Ok(())
    };
    needing(&["prometheus", "promtool"], || on_berth(setup, values, test))
}

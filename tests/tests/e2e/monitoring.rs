//! The metrics, alerts and dashboard, under the real Prometheus and promtool.

use std::net::SocketAddr;
use std::process::Command;

use berth_testbed::cloudstack::failure_domain;

use crate::harness::*;

async fn promtool(arguments: &[&str], input: &str) -> Result<String> {
    let mut command = Command::new(tools::path("promtool")?);
    command.args(arguments);
    output(command, input).await
}

async fn query(prometheus: SocketAddr, expression: &str) -> Result<Vec<Value>> {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
    let (code, body) = http_get(prometheus, &format!("/api/v1/query?{query}")).await?;
    ensure!(code == 200, "{expression}: {body}");
    Ok(items(&serde_json::from_str::<Value>(&body)?["data"]["result"])?.to_vec())
}

/// Runs a test with all of the chart's monitoring, and all four components with something to report.
fn with_monitoring(test: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    let on = json!({"enabled": true, "labels": {"release": "monitoring"}});
    let values = json!({"metrics": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on}});
    // Nothing listens on that port.
    let env = [("AWS_ENDPOINT_URL", "http://127.0.0.1:1"), ("AWS_EC2_METADATA_DISABLED", "true")];
    let env = env.map(|(name, value)| json!({"name": name, "value": value}));
    let cloud =
        json!({"enabled": true, "clusterName": "a", "clusterCIDRs": ["10.0.0.0/8"], "region": "eu-west-1", "env": env});
    let values = merge(values, json!({"routes": {"nodeCondition": false}, "cloudRoutes": cloud}));
    with_values(merge(Nodes::values(), values), async |bed| {
        let zones = pool("DomainPool", "zones", json!({"kinds": ["Pod"], "domains": [{"name": "zone-a"}]}));
        let counted = json!({"kinds": ["Machine"], "strategy": "MostFreeAddresses", "freeAddressesFrom": "CloudStack"});
        // No Secret may be read, so the count of this domain is an error.
        bed.api
            .create(&failure_domain("prod", "zone-a", json!({"id": "net", "name": "net", "type": "Shared"}))?)
            .await?;
        bed.add_cluster("v1beta2", "prod", &ZONES[..1]).await?;
        let [.., workers] = bed.add_pools([macs(10), zones, pool("DomainPool", "workers", counted)]).await?;
        await_object(bed, &workers, "it is counted", |now| now["status"]["freeAddresses"].is_array()).await?;
        bed.await_bound(&values_of([&bed.api.create(&vm("web", &["default"])).await?])).await?;
        // Its node does not exist, so it leaves this machine's routes alone.
        let agent = bed.spawn_pod("routes", bed.url()).await?;
        eventually("the route agent is up", async || agent.probe("livenessProbe").await).await?;
        let cloud = bed.spawn_pod("cloud-routes", bed.url()).await?;
        eventually("it has called the cloud", async || cloud.metric("berth_cloud_calls_total").await).await?;
        test(bed).await
    })
}

/// Plays the Prometheus Operator: from the ServiceMonitor to Services, and on to pods.
async fn scrape_job(bed: &Testbed) -> Result<Value> {
    let monitor = bed.api.get("servicemonitors", NAMESPACE, "berth").await?;
    assert_eq!(monitor["metadata"]["labels"]["release"], "monitoring");
    let (endpoint, mut targets) = (&monitor["spec"]["endpoints"][0], Vec::new());
    for service in bed.api.list("services", NAMESPACE).await? {
        let labels = &service["metadata"]["labels"];
        assert_eq!(merge(labels.clone(), monitor["spec"]["selector"]["matchLabels"].clone()), *labels);
        let port = items(&service["spec"]["ports"])?.iter().find(|port| port["name"] == endpoint["port"]).unwrap();
        for pod in bed.pods(text(&service["spec"]["selector"]["app.kubernetes.io/component"])?) {
            targets.push(pod.port(text(&port["targetPort"])?)?.to_string());
        }
    }
    Ok(json!({"job_name": "berth", "metrics_path": endpoint["path"], "static_configs": [{"targets": targets}]}))
}

/// Starts Prometheus with these rules, and waits until it has scraped every component.
async fn start_prometheus(bed: &Testbed, rules: &Value) -> Result<(Process, SocketAddr)> {
    let jobs = [scrape_job(bed).await?];
    let config = json!({"global": {"scrape_interval": "1s"}, "rule_files": ["rules.json"], "scrape_configs": jobs});
    std::fs::write(bed.directory().join("rules.json"), rules.to_string())?;
    std::fs::write(bed.directory().join("prometheus.yml"), config.to_string())?;
    let address = SocketAddr::from((bed.net.next(), 29090));
    let mut command = bed.command(&tools::path("prometheus")?, &[&format!("--web.listen-address={address}")]);
    let prometheus = Process::start(&mut command, bed.directory().join("berth-prometheus.log"))?;
    let scraped = async || {
        let found = (query(address, "up == 1").await?.len(), query(address, "berth_pool_bound == 1").await?.len());
        ensure!(found == (4, 1), "it has {found:?}");
        Ok(())
    };
    eventually("every component is scraped", scraped).await.map(|()| (prometheus, address))
}

/// A word with an underscore is a metric, unless it is called or is among the labels after `by`.
fn metrics_in(expression: &str) -> Vec<&str> {
    let mut parts = expression.split(" by (");
    let parts = parts.next().into_iter().chain(parts.filter_map(|part| Some(part.split_once(')')?.1)));
    let words = parts.flat_map(|part| part.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_'));
    let names = words.filter(|word| word.contains('_') && !word.ends_with('('));
    names.map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric())).collect()
}

#[test]
fn prometheus_scrapes_every_metric_that_a_query_names() -> Result<()> {
    let test = async |bed: &Testbed| {
        let rules = bed.api.get("prometheusrules", NAMESPACE, "berth").await?["spec"].take();
        let (_prometheus, address) = start_prometheus(bed, &rules).await?;
        let dashboard = bed.api.get("configmaps", NAMESPACE, "berth-dashboard").await?;
        let dashboard: Value = serde_json::from_str(text(&dashboard["data"]["berth.json"])?)?;
        let panels = items(&dashboard["panels"])?.iter().filter(|panel| panel["type"] != "row");
        let mut lists = Vec::from_iter(panels.map(|panel| &panel["targets"]));
        assert!(!lists.is_empty());
        lists.push(&rules["groups"][0]["rules"]);
        for source in lists.into_iter().map(items).collect::<Result<Vec<_>>>()?.concat() {
            let expression = text(&source["expr"])?.replace("$__rate_interval", "1m");
            query(address, &expression).await?;
            assert!(!metrics_in(&expression).is_empty(), "{expression}");
            for name in metrics_in(&expression) {
                assert!(!query(address, name).await?.is_empty(), "{name} does not exist");
            }
        }
        Ok(())
    };
    needing(&["prometheus"], || with_monitoring(test))
}

#[test]
fn each_components_metrics_pass_promtools_lint() -> Result<()> {
    let test = async |bed: &Testbed| {
        for component in ["webhook", "reconciler", "routes", "cloud-routes"] {
            let page = bed.pods(component)[0].metrics().await?;
            assert!(page.contains("berth_"), "{page}");
            promtool(&["check", "metrics"], &page).await?;
        }
        Ok(())
    };
    needing(&["promtool"], || with_monitoring(test))
}

#[test]
fn each_alert_fires_when_it_should() -> Result<()> {
    let cases = root().join("tests/alerts.yaml");
    needing(&["promtool"], || {
        block_on(async { promtool(&["test", "rules", &cases.to_string_lossy()], "").await.map(drop) })
    })
}

#[test]
fn each_alert_has_a_test_and_says_what_to_do() -> Result<()> {
    let cases = std::fs::read_to_string(root().join("tests/alerts.yaml"))?;
    let rules: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(root().join("charts/berth/files/alerts.yaml"))?)?;
    let alerts =
        items(&rules["groups"])?.iter().map(|group| items(&group["rules"])).collect::<Result<Vec<_>>>()?.concat();
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert!(cases.contains(&format!("alertname={}", alert["alert"])), "{alert} is untested");
        assert!(alert["annotations"]["description"].is_string(), "{alert} does not say what to do");
    }
    Ok(())
}

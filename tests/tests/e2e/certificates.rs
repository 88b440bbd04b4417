//! The three sources of a certificate, and replacing it under load.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::version::{TLS12, TLS13};

use crate::harness::*;

/// Waits until the bundle has one CA that it did not have before, and both replicas serve a certificate from it.
async fn await_new_ca(bed: &Testbed, before: &str) -> Result<()> {
    let rotated = async || {
        let bundle = bed.ca_bundle().await?;
        ensure!(bundle.matches("BEGIN").count() == 1 && !before.contains(&bundle), "the old CA is still trusted");
        Ok(())
    };
    eventually("the CA is replaced", rotated).await?;
    let (caller, pods) = (bed.caller().await?, bed.pods("webhook"));
    tokio::try_join!(caller.certificate(&pods[0]), caller.certificate(&pods[1])).map(drop)
}

/// Runs a test on two replicas that have made a CA of 45 s.
fn with_short_lived_ca(test: impl AsyncFnOnce(&Testbed) -> Result<()>) -> Result<()> {
    with_chart(json!({}), async |bed| {
        // A reused cluster has the CA of its first webhook.
        bed.api.delete(&bed.api.get("secrets", NAMESPACE, "berth-webhook-ca").await?).await?;
        bed.reinstall(&quick(json!({"webhook": {"replicas": 2}, "tls": {"selfManaged": {"validity": "45s"}}}))).await?;
        bed.start_pods().await?;
        bed.add_pool(&macs(10_000)).await?;
        test(bed).await
    })
}

#[test]
fn no_create_fails_while_the_ca_rotates() -> Result<()> {
    with_short_lived_ca(async |bed| {
        let stored = under_creates(bed, await_new_ca(bed, &bed.ca_bundle().await?)).await?;
        bed.await_bound(&values_of(&stored)).await
    })
}

#[test]
fn no_create_fails_while_a_deleted_ca_is_replaced() -> Result<()> {
    with_short_lived_ca(async |bed| {
        let first = bed.ca_bundle().await?;
        let replace = async {
            bed.api.delete(&bed.api.get("secrets", NAMESPACE, "berth-webhook-ca").await?).await?;
            await_new_ca(bed, &first).await
        };
        bed.await_bound(&values_of(&under_creates(bed, replace).await?)).await
    })
}

#[test]
fn a_ca_bundle_that_is_wiped_is_put_back() -> Result<()> {
    with_berth(async |bed| {
        for kind in ["mutators", "validators"] {
            let wipe = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
            let wiped = bed.api.patch(&bed.api.get(kind, "", "berth").await?, &wipe).await?;
            let is_back = |now: &Value| now["webhooks"][0]["clientConfig"]["caBundle"].is_string();
            await_object(bed, &wiped, "the caBundle is back", is_back).await?;
        }
        eventually("a create passes", async || bed.api.create(&vm("after", &["default"])).await).await.map(drop)
    })
}

pub fn secret(name: &str, (cert, key): (String, String)) -> Value {
    let data = json!({"tls.crt": cert, "tls.key": key});
    within(NAMESPACE, json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}))
}

/// Has the chart take a Secret with a certificate from this CA, with more of its values for `tls`. Returns the Secret.
async fn use_own_secret(bed: &Testbed, ca: &TestCa, more: Value) -> Result<Value> {
    let tls = json!({"source": "secret", "secret": {"name": "own", "caBundle": ca.pem()}});
    bed.reinstall(&quick(json!({"tls": merge(tls, more)}))).await?;
    bed.api.create(&secret("own", ca.issue(WEBHOOK_HOST)?)).await
}

#[test]
fn your_own_secret_is_reloaded_unless_its_key_does_not_match() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let ca = TestCa::new()?;
        let tls_secret = use_own_secret(bed, &ca, json!({})).await?;
        let (pod, caller) = (&bed.start_webhook().await?, bed.caller().await?);
        let first = caller.certificate(pod).await?;

        bed.api.patch(&tls_secret, &secret("own", (ca.issue(WEBHOOK_HOST)?.0, ca.issue(WEBHOOK_HOST)?.1))).await?;
        bed.sync_volumes(pod).await?;
        let noticed = async || {
            ensure!(pod.process.logged()?.contains("keeping the certificates that were loaded before"));
            Ok(())
        };
        eventually("a key that does not match is noticed", noticed).await?;
        assert_eq!(caller.certificate(pod).await?, first);

        bed.api.patch(&tls_secret, &secret("own", ca.issue(WEBHOOK_HOST)?)).await?;
        bed.sync_volumes(pod).await?;
        let reloaded = async || {
            ensure!(caller.certificate(pod).await? != first);
            Ok(())
        };
        eventually("the new certificate is served", reloaded).await
    })
}

#[test]
fn tls_1_2_is_served_by_default() -> Result<()> {
    with_berth(async |bed| {
        Caller::new(&bed.ca_bundle().await?, &[&TLS12], None)?.certificate(&bed.pods("webhook")[0]).await.map(drop)
    })
}

#[test]
fn callers_can_be_held_to_a_ca_and_a_tls_version() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let (ca, clients) = (TestCa::new()?, TestCa::new()?);
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "clients"}});
        bed.api.create(&within(NAMESPACE, merge(map, json!({"data": {"ca.crt": clients.pem()}})))).await?;
        use_own_secret(bed, &ca, json!({"minVersion": "1.3", "clientCAConfigMap": "clients"})).await?;
        let strict = bed.start_pod("webhook").await?;
        let caller = |version, identity| Caller::new(&ca.pem(), &[version], identity);
        let (code, _) = caller(&TLS13, Some(&clients))?.post(&strict, "/mutate", &review_of(&vm("web", &[]))).await?;
        assert_eq!(code, 200);
        for (version, identity, alert) in [
            (&TLS12, Some(&clients), "ProtocolVersion"),
            (&TLS13, Some(&ca), "UnknownCA"),
            (&TLS13, None, "CertificateRequired"),
        ] {
            assert_eq!(caller(version, identity)?.refusal(&strict).await?, format!("received fatal alert: {alert}"));
        }
        Ok(())
    })
}

/// Plays cert-manager, and its CA injector, which adds to a bundle since 1.19.
pub async fn issue_and_inject(bed: &Testbed, ca: &TestCa) -> Result<()> {
    let bundle = STANDARD.encode(bed.ca_bundle().await.unwrap_or_default() + &ca.pem());
    for kind in ["mutators", "validators"] {
        let config = bed.api.get(kind, "", "berth").await?;
        let source = text(&config["metadata"]["annotations"]["cert-manager.io/inject-ca-from"])?;
        let (namespace, name) = source.split_once('/').unwrap();
        let spec = bed.api.get("certificates", namespace, name).await?["spec"].take();
        bed.api.get("issuers", namespace, text(&spec["issuerRef"]["name"])?).await?;
        if kind == "mutators" {
            bed.api.create(&secret(text(&spec["secretName"])?, ca.issue(text(&spec["dnsNames"][0])?)?)).await?;
        }
        let inject =
            |at| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": bundle});
        bed.api.patch(&config, &(0..items(&config["webhooks"])?.len()).map(inject).collect()).await?;
    }
    Ok(())
}

/// Installs the chart for cert-manager, which issues a certificate. Returns its CA.
async fn use_cert_manager(bed: &Testbed) -> Result<TestCa> {
    let ca = TestCa::new()?;
    bed.reinstall(&quick(json!({"tls": {"source": "certManager"}}))).await?;
    issue_and_inject(bed, &ca).await.map(|()| ca)
}

#[test]
fn what_the_chart_asks_of_cert_manager_is_what_the_webhook_needs() -> Result<()> {
    with_chart(json!({}), async |bed| {
        use_cert_manager(bed).await?;
        bed.start_webhook().await.map(drop)
    })
}

#[test]
fn an_upgrade_to_your_own_issuer_keeps_the_injected_ca() -> Result<()> {
    with_chart(json!({}), async |bed| {
        let ca = use_cert_manager(bed).await?;
        bed.start_webhook().await?;
        let values = std::fs::read_to_string(root().join("certs/cert-manager.yaml"))?;
        bed.release("upgrade", &serde_saphyr::from_str(&values)?).await?;
        let certificate = bed.api.get("certificates", NAMESPACE, "berth-webhook").await?;
        assert_eq!(certificate["spec"]["issuerRef"]["kind"], "ClusterIssuer");
        assert_eq!(bed.ca_bundle().await?, ca.pem());
        Ok(())
    })
}

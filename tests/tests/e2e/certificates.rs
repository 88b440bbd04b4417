//! The three sources of a certificate, and replacing it or its server under load.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::version::{TLS12, TLS13};

use crate::harness::*;

/// Waits until the bundle has one CA that it did not have before, and every replica serves a certificate from it.
async fn await_new_ca(bed: &Testbed, before: &str) -> Result<()> {
    let rotated = async || {
        let bundle = bed.ca_bundle().await?;
        ensure!(bundle.matches("BEGIN").count() == 1 && !before.contains(&bundle), "the old CA is still trusted");
        Ok(())
    };
    eventually("the CA is replaced", rotated).await?;
    for pod in bed.pods("webhook") {
        bed.caller().await?.certificate(&pod).await?;
    }
    Ok(())
}

#[test]
fn no_create_fails_while_replicas_are_replaced_and_the_ca_rotates() -> Result<()> {
    let values = json!({"webhook": {"replicas": 2, "drainSeconds": 2}, "tls": {"selfManaged": {"validity": "45s"}}});
    on_berth(Setup::default(), values, async |bed| {
        bed.add_pool(&macs(10_000)).await?;
        let first = bed.ca_bundle().await?;
        let stored = under_creates(bed, async {
            for old in bed.pods("webhook") {
                bed.start_pod("webhook").await?;
                old.process.terminate().await?;
            }
            await_new_ca(bed, &first).await?;
            let second = bed.ca_bundle().await?;
            bed.api.delete(&bed.api.get("secrets", NAMESPACE, "berth-webhook-ca").await?).await?;
            await_new_ca(bed, &second).await
        })
        .await?;
        assert!(stored.len() > 50);
        bed.await_bound(&values_of(&stored)).await?;

        for kind in ["mutators", "validators"] {
            let wipe = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
            let wiped = bed.api.patch(&bed.api.get(kind, "", "berth").await?, &wipe).await?;
            await_object(bed, &wiped, "the caBundle is back", |now| {
                now["webhooks"][0]["clientConfig"]["caBundle"].is_string()
            })
            .await?;
        }
        eventually("a create passes", async || bed.api.create(&vm("after", &["default"])).await).await.map(drop)
    })
}

fn secret(name: &str, (cert, key): (String, String)) -> Value {
    within(
        NAMESPACE,
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"tls.crt": cert, "tls.key": key}}),
    )
}

#[test]
fn your_own_secret_is_reloaded_and_callers_can_be_held_to_a_ca_and_a_version() -> Result<()> {
    on_cluster(Setup::default(), async |bed| {
        let (ca, clients) = (TestCa::new()?, TestCa::new()?);
        bed.api.create(&namespace(NAMESPACE, json!({}))).await?;
        let own = bed.api.create(&secret("own", ca.issue(WEBHOOK_HOST)?)).await?;
        let values = quick(json!({"tls": {"source": "secret", "secret": {"name": "own", "caBundle": ca.pem()}}}));
        bed.install(&values).await?;
        let (caller, pod) = (bed.caller().await?, &bed.pods("webhook")[0]);
        let first = caller.certificate(pod).await?;
        assert_eq!(Caller::new(&ca.pem(), &[&TLS12], None)?.certificate(pod).await?, first);

        bed.api.patch(&own, &secret("own", (ca.issue(WEBHOOK_HOST)?.0, ca.issue(WEBHOOK_HOST)?.1))).await?;
        bed.sync_volumes(pod).await?;
        let noticed = async || {
            ensure!(
                std::fs::read_to_string(&pod.process.log)?.contains("keeping the certificates that were loaded before")
            );
            Ok(())
        };
        eventually("a key that does not match is noticed", noticed).await?;
        assert_eq!(caller.certificate(pod).await?, first);
        bed.api.patch(&own, &secret("own", ca.issue(WEBHOOK_HOST)?)).await?;
        bed.sync_volumes(pod).await?;
        let reloaded = async || {
            ensure!(caller.certificate(pod).await? != first);
            Ok(())
        };
        eventually("the new certificate is served", reloaded).await?;

        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "clients"}, "data": {"ca.crt": clients.pem()}});
        bed.api.create(&within(NAMESPACE, map)).await?;
        bed.release("upgrade", &merge(values, json!({"tls": {"minVersion": "1.3", "clientCAConfigMap": "clients"}})))
            .await?;
        let strict = bed.start_pod("webhook").await?;
        for (version, identity, served) in [
            (&TLS13, Some(&clients), true),
            (&TLS12, Some(&clients), false),
            (&TLS13, Some(&ca), false),
            (&TLS13, None, false),
        ] {
            let reply = Caller::new(&ca.pem(), &[version], identity)?
                .post(&strict, "/mutate", &review_of(&vm("web", &[])))
                .await;
            assert_eq!(reply.is_ok(), served, "{version:?}: {reply:?}");
        }
        Ok(())
    })
}

#[test]
fn what_the_chart_asks_of_cert_manager_is_what_the_webhook_needs() -> Result<()> {
    on_cluster(Setup { crds: &["certificates", "issuers"], ..Setup::default() }, async |bed| {
        bed.release("install", &quick(json!({"tls": {"source": "certManager"}}))).await?;
        // The test plays cert-manager and its CA injector.
        let (ca, mut issued) = (TestCa::new()?, false);
        for kind in ["mutators", "validators"] {
            let config = bed.api.get(kind, "", "berth").await?;
            let source = config["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].as_str().unwrap();
            let (namespace, name) = source.split_once('/').unwrap();
            let spec = bed.api.get("certificates", namespace, name).await?["spec"].take();
            bed.api.get("issuers", namespace, spec["issuerRef"]["name"].as_str().unwrap()).await?;
            if !std::mem::replace(&mut issued, true) {
                bed.api
                    .create(&secret(
                        spec["secretName"].as_str().unwrap(),
                        ca.issue(spec["dnsNames"][0].as_str().unwrap())?,
                    ))
                    .await?;
            }
            let inject = |at| json!({"op": "add", "path": format!("/webhooks/{at}/clientConfig/caBundle"), "value": STANDARD.encode(ca.pem())});
            bed.api.patch(&config, &(0..config["webhooks"].as_array().unwrap().len()).map(inject).collect()).await?;
        }
        bed.start_pods().await?;

        let values = std::fs::read_to_string(root().join("certs/cert-manager.yaml"))?;
        bed.release("upgrade", &serde_saphyr::from_str(&values)?).await?;
        assert_eq!(
            bed.api.get("certificates", NAMESPACE, "berth-webhook").await?["spec"]["issuerRef"]["kind"],
            "ClusterIssuer"
        );
        assert_eq!(bed.ca_bundle().await?, ca.pem());
        Ok(())
    })
}

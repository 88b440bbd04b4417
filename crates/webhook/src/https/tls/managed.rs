//! Self-managed certificates. Every replica runs this same loop, and conditional writes settle their races.
//!
//! A new CA first joins the old one in each `caBundle`. Only then do replicas serve certificates from it, and only
//! after that does the old one leave the bundles.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use berth_api::Resource;
use berth_cluster::{Cache, Cluster, Scope};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tokio::time::Instant;

use super::authority::{self, Authority};
use super::bundles::{Bundle, Bundles, FIRST_TRUST, Hook, Snapshot, split};
use super::{StepError, Tls};

const SECRET: &str = "berth-webhook-ca";
const MAX_OVERLAP: Duration = Duration::from_secs(60);
/// A CA that Berth did not make is of another `tls.source`, whose replicas serve beside these during a rollout.
const MAX_ROLLOUT: Duration = Duration::from_secs(30 * 60);

/// A Secret's version, and the CA in it if it has a usable one.
type Stored = (String, Option<Authority>);

fn read_secret(json: &str) -> Option<Stored> {
    let Secret { metadata, data, .. } = serde_json::from_str(json).ok()?;
    let data = data.unwrap_or_default();
    let authority =
        data.get("tls.crt").zip(data.get("tls.key")).and_then(|(cert, key)| Authority::read(&cert.0, &key.0));
    Some((metadata.resource_version?, authority))
}

#[derive(Default)]
struct Progress {
    /// The current CA, and since when every bundle has had it.
    trusted: Option<(Authority, Instant)>,
    /// The CA and the names of the certificate being served.
    serving: Option<(Authority, BTreeSet<String>)>,
    /// The CAs in the bundles that Berth did not make, and since when.
    foreign: BTreeMap<String, Instant>,
}

impl Progress {
    /// Those of the CAs that Berth did not make that have been trusted for less than `span`.
    fn recent_foreign(&mut self, trusted: &Bundle, span: Duration) -> Bundle {
        let since = |cert: &String| (cert.clone(), self.foreign.get(cert).copied().unwrap_or_else(Instant::now));
        self.foreign = trusted.iter().filter(|cert| !authority::is_own(cert)).map(since).collect();
        self.foreign.iter().filter(|(_, since)| since.elapsed() < span).map(|(cert, _)| cert.clone()).collect()
    }
}

pub(super) struct Manager<'a> {
    tls: &'a Tls,
    cluster: &'a Cluster,
    secrets: Scope,
    validity: Duration,
    listen: IpAddr,
    secret: Cache<Stored>,
}

impl<'a> Manager<'a> {
    pub fn new(tls: &'a Tls, cluster: &'a Cluster, namespace: &str, validity: Duration, listen: IpAddr) -> Self {
        let secrets = Scope::within(Resource::SECRET, namespace);
        Self { tls, cluster, secrets, validity, listen, secret: Cache::default() }
    }

    pub async fn run(&self, bundles: Bundles<'_>) -> Infallible {
        let steps = async {
            self.secret.synced().await;
            let mut progress = Progress::default();
            bundles.keep(async |now| self.step(&mut progress, now).await.map(|()| false)).await;
            std::future::pending().await
        };
        tokio::select! {
            never = self.secret.follow(self.cluster, self.secrets.clone().named(SECRET), |_, json| read_secret(json)) => never,
            never = steps => never,
        }
    }

    async fn step(&self, progress: &mut Progress, now: Snapshot<'_>) -> Result<(), StepError> {
        let (version, authority) = self.secret.now().items.values().next().cloned().unzip();
        let Some(current) = authority.flatten().filter(|authority| authority.remaining() > self.validity / 3) else {
            return self.renew(version).await;
        };
        let current_certs = split(&current.cert);
        let since = progress
            .trusted
            .take()
            .filter(|(known, _)| *known == current)
            .map_or_else(Instant::now, |(_, since)| since);
        progress.trusted = now.all_trust(&current_certs).then(|| (current.clone(), since));
        let trusted_for = |span| progress.trusted.is_some() && since.elapsed() >= span;

        let overlap = MAX_OVERLAP.min(self.validity / 6);
        let issuer = match &progress.serving {
            Some((old, _)) if !trusted_for(overlap / 4) => Some(old),
            Some(_) => Some(&current),
            None => Some(&current).filter(|_| trusted_for(FIRST_TRUST)),
        };
        let keeps_old = !trusted_for(overlap);
        if let Some(issuer) = issuer.cloned() {
            let names =
                now.hooks().filter_map(Hook::host).chain(["localhost".to_owned(), self.listen.to_string()]).collect();
            self.serve(progress, (issuer, names))?;
        }

        let mut wanted = current_certs.clone();
        wanted.extend(progress.serving.iter().flat_map(|(issuer, _)| split(&issuer.cert)));
        let trusted = now.hooks().flat_map(Hook::trusted).collect::<Bundle>().into_iter().take(64).collect();
        wanted.extend(progress.recent_foreign(&trusted, MAX_ROLLOUT.min(self.validity / 6)));
        if keeps_old {
            wanted.extend(trusted);
        }
        // A replica that has yet to hear of a newer CA must not take it out of the bundle.
        if now.all_are(&wanted) || self.is_stored(&current).await? {
            now.publish(&wanted).await?;
        }
        Ok(())
    }

    async fn is_stored(&self, authority: &Authority) -> Result<bool, StepError> {
        let stored = self.cluster.get(self.secrets.clone(), SECRET).await?.and_then(|json| read_secret(&json)?.1);
        Ok(stored.as_ref() == Some(authority))
    }

    fn serve(&self, progress: &mut Progress, next: (Authority, BTreeSet<String>)) -> Result<(), StepError> {
        if progress.serving.as_ref() != Some(&next) {
            let identity = next.0.issue(next.1.iter().cloned().collect())?;
            self.tls.change(|material| material.identity = Some(identity))?;
            progress.serving = Some(next);
        }
        Ok(())
    }

    /// Stores a new CA in place of the Secret at `version`, or of none.
    async fn renew(&self, version: Option<String>) -> Result<(), StepError> {
        let Authority { cert, key, .. } = Authority::generate(self.validity)?;
        let secret = json!({
            "metadata": {"name": SECRET, "resourceVersion": version, "labels": {"app.kubernetes.io/name": "berth"}},
            "stringData": {"tls.crt": cert, "tls.key": key},
        });
        match version {
            Some(_) => self.cluster.replace(self.secrets.clone(), SECRET, &secret).await?,
            None => self.cluster.create(self.secrets.clone(), &secret).await?,
        };
        tracing::info!("made a new CA");
        Ok(())
    }
}

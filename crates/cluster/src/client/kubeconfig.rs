//! Finds the cluster as kubectl does. kube reads the files, and this has the cases in which the two differ.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::Engine;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::Deserialize;

use crate::ApiError;

/// kubectl refreshes a token this many seconds before it expires.
const OIDC_MARGIN: f64 = 10.0;

/// Keeps the first line, which has the place and the cause. The rest quotes the file, which may hold a token.
fn bad(error: impl ToString) -> ApiError {
    ApiError::Config(error.to_string().lines().take(1).collect())
}

/// Of the files that KUBECONFIG lists, those that do not exist are passed over.
fn read(stated: Option<&Path>) -> Result<Kubeconfig, ApiError> {
    let mut files = match stated {
        Some(file) => vec![file.to_owned()],
        None => std::env::split_paths(&std::env::var_os("KUBECONFIG").unwrap_or_default()).collect(),
    };
    files.retain(|file| !file.as_os_str().is_empty());
    if files.is_empty() {
        files.extend(std::env::home_dir().map(|home| home.join(".kube").join("config")));
    }
    let (present, missing): (Vec<PathBuf>, _) = files.into_iter().partition(|file| file.exists());
    if present.is_empty() {
        let missing = Vec::from_iter(missing.iter().map(|file| format!(" {}", file.display()))).join(" or");
        return Err(bad(format!("there is no kubeconfig{missing}; see --kubeconfig")));
    }
    present.iter().try_fold(Kubeconfig::default(), |all, file| {
        let merged = Kubeconfig::read_from(file).and_then(|mut one| {
            // kubectl writes an empty one for none, and then takes the next file's.
            one.current_context.take_if(|name| name.is_empty());
            all.merge(one)
        });
        merged.map_err(|error| bad(format!("{}: {error}", file.display())))
    })
}

/// Whether NO_PROXY covers the server. Go also takes ports, `*.example`, and `*` for addresses.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries = no_proxy.split(',').map(str::trim).map(|entry| match entry.strip_suffix(&port) {
        Some(host) if !host.ends_with(':') => host.trim_matches(['[', ']']),
        _ => entry,
    });
    let hosts =
        Vec::from_iter(entries.clone().map(|entry| entry.trim_start_matches('*')).filter(|host| !host.is_empty()));
    let matcher = Matcher::builder().all("proxy").no(hosts.join(",")).build();
    entries.clone().any(|entry| entry == "*") || matcher.intercept(server).is_none()
}

/// The environment's proxy, which is never one for this machine itself.
fn proxy_for(server: &Uri) -> Option<Uri> {
    let host = server.host()?.trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let variable = |name: &str| {
        [name.to_uppercase(), name.to_owned()]
            .into_iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|text| !text.is_empty())
    };
    let proxy = variable(&format!("{}_proxy", server.scheme_str()?)).filter(|_| !is_local)?;
    proxy.parse().ok().filter(|_| !is_exempt(server, &variable("no_proxy").unwrap_or_default()))
}

async fn select(mut file: Kubeconfig, context: Option<String>) -> Result<kube::Config, ApiError> {
    let wanted = context.as_ref().or(file.current_context.as_ref());
    let chosen = file.contexts.iter().find(|one| Some(&one.name) == wanted).and_then(|one| one.context.clone());
    let cluster = file.clusters.iter_mut().find(|one| chosen.as_ref().is_some_and(|chosen| chosen.cluster == one.name));
    let mut has_own_proxy = false;
    if let Some(cluster) = cluster.and_then(|one| one.cluster.as_mut()) {
        has_own_proxy = cluster.proxy_url.as_ref().is_some_and(|url| !url.is_empty());
        cluster.server.iter_mut().filter(|url| !url.contains("://")).for_each(|url| url.insert_str(0, "https://"));
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.map_err(bad)?;
    if !has_own_proxy {
        config.proxy_url = proxy_for(&config.cluster_url);
    }
    Ok(config)
}

/// Whether the user is of the auth provider `oidc`, and its token is missing or has expired.
fn needs_oidc_token(config: &kube::Config) -> bool {
    #[derive(Deserialize)]
    struct Claims {
        exp: f64,
    }
    let Some(provider) = config.auth_info.auth_provider.as_ref().filter(|provider| provider.name == "oidc") else {
        return false;
    };
    let claims = provider.config.get("id-token").and_then(|token| {
        let json = base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        serde_json::from_slice::<Claims>(&json).ok()
    });
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    claims.is_none_or(|claims| claims.exp < now + OIDC_MARGIN)
}

/// An issuer may take each refresh token only once, so whoever uses one must save the next. kube would not, and would
/// lock kubectl out. kubectl does, at any call.
fn have_kubectl_refresh(stated: Option<&Path>, context: Option<&str>) -> Result<(), ApiError> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["get", "--raw=/version", "--request-timeout=30s"]).stdin(Stdio::null());
    kubectl.args(context.map(|name| format!("--context={name}")));
    if let Some(file) = stated {
        kubectl.arg("--kubeconfig").arg(file);
    }
    let why = match kubectl.output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => format!("cannot run it: {error}"),
    };
    Err(ApiError::Login(format!("the OIDC id-token has expired, and kubectl did not refresh it: {why}")))
}

/// With neither a file nor a context stated, a pod's service account stands in for a kubeconfig.
pub(super) async fn find(stated: Option<&Path>, context: Option<String>) -> Result<kube::Config, ApiError> {
    let load = async || select(read(stated)?, context.clone()).await;
    match load().await {
        Ok(config) if needs_oidc_token(&config) => {
            have_kubectl_refresh(stated, context.as_deref())?;
            load().await
        }
        Err(error) if stated.is_none() && context.is_none() => kube::Config::incluster().map_err(|_| error),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, no_proxy, expected) in [
            ("192.0.2.1:6443", "*", true),
            ("192.0.2.1:6443", "a, 192.0.2.0/24,", true),
            ("192.0.2.1:6443", "192.0.2.1:6443", true),
            ("192.0.2.1:6443", "192.0.2.1:443", false),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("api.corp.example", "*.corp.example", true),
            ("api.corp.example", "corp.example:443", true),
            ("api.corp.example", "*.other.example,", false),
            ("api.corp.example", "", false),
        ] {
            let server = format!("https://{server}").parse().unwrap();
            assert_eq!(super::is_exempt(&server, no_proxy), expected, "{server} and {no_proxy}");
        }
    }
}

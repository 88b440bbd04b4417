//! CloudStack's API on loopback, as far as Berth uses it. It checks every signature, with no code of Berth's.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use base64::Engine;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

use crate::harness::*;

pub const API_KEY: &str = "Kq7-api_key-Zx91";
pub const SECRET_KEY: &str = "Sv3-secret_key-Pw28";

type Parameters = BTreeMap<String, String>;
type Failure = (u16, String);

#[derive(Default)]
pub struct Cloud {
    /// Each has `id` and `type`. A shared one has `addresses`, which is a list of states. Another has `cidr`, `gateway`
    /// and `instances`. One of a project has `project`.
    pub networks: Vec<Value>,
    /// Default: 500.
    pub max_page_size: Option<usize>,
    /// What the next calls get in place of an answer, the last first.
    pub failures: Vec<Failure>,
    pub is_silent: bool,
    pub calls: usize,
}

impl Cloud {
    pub fn shared(id: &str, free: usize, allocated: usize) -> Value {
        json!({"id": id, "type": "Shared", "addresses": ([vec!["Allocated"; allocated], vec!["Free"; free]].concat())})
    }

    fn list(&self, command: &str, get: impl Fn(&str) -> Option<String>) -> Result<(&'static str, Vec<Value>), Failure> {
        let is = |name, value| get(name).as_deref() == Some(value);
        let id = get("networkid").or(get("id"));
        let network = self.networks.iter().find(|network| network["id"].as_str() == id.as_deref());
        let network = network.ok_or((431, "Unable to execute API command due to invalid value".to_owned()))?;
        let is_visible = is("listall", "true") && (network["project"].is_null() || is("projectid", "-1"));
        let all = |field: &str| network[field].as_array().cloned().filter(|_| is_visible).unwrap_or_default();
        let is_listed =
            |state: &Value| is("forvirtualnetwork", "false") && (is("allocatedonly", "false") || state != "Free");
        match command {
            "listNetworks" => Ok(("network", Vec::from_iter(is_visible.then(|| network.clone())))),
            "listVirtualMachines" => Ok(("virtualmachine", all("instances"))),
            "listPublicIpAddresses" => Ok((
                "publicipaddress",
                all("addresses").into_iter().filter(is_listed).map(|state| json!({"state": state})).collect(),
            )),
            _ => Err((432, "The given command does not exist".to_owned())),
        }
    }

    fn answer(&mut self, command: &str, parameters: &Parameters) -> Result<Value, Failure> {
        let get = |name: &str| {
            parameters.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, text)| text.clone())
        };
        let expires = get("expires").and_then(|text| text.parse::<Timestamp>().ok());
        let is_current = get("signatureversion").as_deref() == Some("3") && expires > Some(Timestamp::now());
        if get("apikey").as_deref() != Some(API_KEY) || get("signature") != Some(signature(parameters)) || !is_current {
            return Err((401, "unable to verify user credentials and/or request signature".to_owned()));
        }
        self.failures.pop().map_or(Ok(()), Err)?;
        let (number, most) =
            (|name| get(name).and_then(|text| text.parse::<usize>().ok()), self.max_page_size.unwrap_or(500));
        let (page, size) = match (number("page"), number("pagesize")) {
            (_, Some(size)) if size > most => {
                return Err((431, format!("Page size can't exceed max allowed page size value: {most}")));
            }
            (Some(page @ 1..), Some(size)) => (page, size),
            (None, None) => (1, most),
            _ => return Err((431, "page and pagesize go together".to_owned())),
        };
        let (field, all) = self.list(command, get)?;
        let items = Vec::from_iter(all.iter().skip((page - 1) * size).take(size));
        Ok(if items.is_empty() { json!({}) } else { json!({"count": all.len(), field: items}) })
    }
}

fn signature(parameters: &Parameters) -> String {
    let escaped = |text: &str| {
        let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.*".contains(byte);
        String::from_iter(
            text.bytes().map(|byte| if plain(&byte) { char::from(byte).into() } else { format!("%{byte:02x}") }),
        )
    };
    let signed = parameters.iter().filter(|(name, _)| *name != "signature");
    let text =
        Vec::from_iter(signed.map(|(name, value)| format!("{name}={}", escaped(value)))).join("&").to_lowercase();
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, SECRET_KEY.as_bytes());
    base64::engine::general_purpose::STANDARD.encode(hmac::sign(&key, text.as_bytes()))
}

async fn serve(State(cloud): State<Arc<Mutex<Cloud>>>, RawQuery(query): RawQuery) -> (StatusCode, Json<Value>) {
    let parameters: Parameters = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
    cloud.lock().calls += 1;
    if cloud.lock().is_silent {
        std::future::pending::<()>().await;
    }
    let command = parameters.get("command").cloned().unwrap_or_default();
    let (code, body) = match cloud.lock().answer(&command, &parameters) {
        Ok(body) => (200, body),
        Err((code, text)) => (code, json!({"errorcode": code, "cserrorcode": 9999, "errortext": text})),
    };
    (StatusCode::from_u16(code).unwrap_or_default(), Json(json!({format!("{}response", command.to_lowercase()): body})))
}

/// It stops when it is dropped.
pub struct Server {
    pub url: String,
    pub cloud: Arc<Mutex<Cloud>>,
    task: tokio::task::JoinHandle<std::io::Result<()>>,
}

impl Server {
    /// With a CA, it serves HTTPS.
    pub fn start(networks: Vec<Value>, ca: Option<&TestCa>) -> Result<Self> {
        let (listener, cloud) =
            (std::net::TcpListener::bind("127.0.0.1:0")?, Arc::new(Mutex::new(Cloud { networks, ..Cloud::default() })));
        listener.set_nonblocking(true)?;
        let url = format!("{}://{}/client/api", if ca.is_some() { "https" } else { "http" }, listener.local_addr()?);
        let service =
            Router::new().route("/client/api", axum::routing::get(serve)).with_state(cloud.clone()).into_make_service();
        let task = match ca.map(|ca| ca.server("127.0.0.1")).transpose()? {
            Some(tls) => {
                tokio::spawn(axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(tls))?.serve(service))
            }
            None => tokio::spawn(axum_server::from_tcp(listener)?.serve(service)),
        };
        Ok(Self { url, cloud, task })
    }

    /// The Secret `default/cloud` for it, with these fields changed.
    pub fn secret(&self, more: Value) -> Value {
        let fields = merge(json!({"api-url": self.url, "api-key": API_KEY, "secret-key": SECRET_KEY}), more);
        let encoded = |(key, text): (&String, &Value)| {
            Some((key.clone(), base64::engine::general_purpose::STANDARD.encode(text.as_str()?)))
        };
        let data = BTreeMap::from_iter(fields.as_object().into_iter().flatten().filter_map(encoded));
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("cloud"), "data": data})
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

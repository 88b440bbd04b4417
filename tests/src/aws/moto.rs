//! moto, which serves AWS' APIs on loopback.

use std::process::Command;
use std::sync::Arc;

use kube::client::Body;

use crate::harness::*;

pub const REGION: &str = "eu-west-1";

pub struct Moto {
    url: String,
    /// moto serves each call on a thread, and fails one now and then if two meet.
    turn: tokio::sync::Mutex<()>,
    _process: Process,
    _net: Net,
    _directory: Scratch,
}

/// The text of each element with this name. None of those that tests read has another of its name inside.
pub fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    xml.split(&open).skip(1).filter_map(|rest| Some(rest.split_once(&close)?.0)).collect()
}

impl Moto {
    pub async fn start() -> Result<Arc<Self>> {
        let (net, directory) = (Net::reserve()?, Scratch::new()?);
        let (ip, mut command) = (net.next(), Command::new(tools::path("moto_server")?));
        command.args(["--host", &ip.to_string(), "--port", "25000"]).env_clear();
        command.envs([("AWS_EC2_METADATA_DISABLED", "true"), ("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")]);
        let process = Process::start_lasting(command, directory.path().join("moto.log"))?;
        let listens = async || Ok(tokio::net::TcpStream::connect((ip, 25000)).await?);
        eventually("moto listens", listens).await.or_else(|error| process.check_running().and(Err(error)))?;
        let (url, turn) = (format!("http://{ip}:25000"), Default::default());
        Ok(Arc::new(Self { url, turn, _process: process, _net: net, _directory: directory }))
    }

    /// One for all tests, each of which has a VPC and a tag of its own.
    pub async fn shared() -> Result<Arc<Self>> {
        static SHARED: tokio::sync::OnceCell<Arc<Moto>> = tokio::sync::OnceCell::const_new();
        SHARED.get_or_try_init(Self::start).await.cloned()
    }

    pub(super) async fn send(&self, path: &str, headers: ::http::HeaderMap, body: String) -> Result<(u16, String)> {
        let _turn = self.turn.lock().await;
        let mut request = ::http::Request::post(path).body(Body::from(body.into_bytes()))?;
        *request.headers_mut() = headers;
        let (head, body) = Api::at(&self.url)?.client().send(request).await?.into_parts();
        Ok((head.status.as_u16(), String::from_utf8(body.collect_bytes().await?.into())?))
    }

    /// An action of a service, with its parameters as a query. moto tells the service by the signature's scope.
    pub async fn call(&self, service: &str, action: &str) -> Result<String> {
        let signature =
            format!("AWS4-HMAC-SHA256 Credential=test/20260101/{REGION}/{service}/aws4_request, Signature=0");
        let headers = [("authorization", &*signature), ("content-type", "application/x-www-form-urlencoded")];
        let headers = headers.into_iter().map(|(name, value)| Ok((name.parse()?, value.parse()?)));
        let (code, xml) = self.send("/", headers.collect::<Result<_>>()?, format!("Action={action}")).await?;
        ensure!(code == 200, "{action}: {xml}");
        Ok(xml)
    }

    /// An action of EC2. Returns the first element of the answer that has this name.
    pub async fn make(&self, action: &str, name: &str) -> Result<String> {
        let xml = self.call("ec2", action).await?;
        Ok(elements(&xml, name).first().with_context(|| format!("no {name} in {xml}"))?.to_string())
    }

    /// From now on it checks each call's signature, and what the caller's policies allow.
    pub async fn enforce_iam(&self) -> Result<()> {
        let (code, answer) = self.send("/moto-api/reset-auth", Default::default(), "0".to_owned()).await?;
        ensure!(code == 200, "{answer}");
        Ok(())
    }
}

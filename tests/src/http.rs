//! Plain HTTP, for probes, metrics and etcd.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Returns the status and the body.
pub async fn http_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    exchange(address, format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n")).await
}

pub(crate) async fn http_post(address: SocketAddr, path: &str, body: &str) -> Result<(u16, String)> {
    exchange(address, format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())).await
}

/// The status and the body.
pub(crate) fn split_reply(reply: &str) -> Result<(u16, &str)> {
    let (head, body) = reply.split_once("\r\n\r\n").context("a reply without a body")?;
    Ok((head.split(' ').nth(1).context("a reply without a status")?.parse()?, body))
}

async fn exchange(address: SocketAddr, request: String) -> Result<(u16, String)> {
    let exchange = async {
        let (mut stream, mut reply) = (tokio::net::TcpStream::connect(address).await?, String::new());
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_string(&mut reply).await?;
        split_reply(&reply).map(|(code, body)| (code, body.to_owned()))
    };
    tokio::time::timeout(Duration::from_secs(10), exchange).await?
}

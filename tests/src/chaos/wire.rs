//! A TCP proxy between one pod and the API server. Requests always pass as they are. It is replies that suffer.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quality {
    Clean,
    /// Some replies are late, and some are dropped with their connection.
    Lossy,
    Cut,
}

pub struct Wire {
    pub url: String,
    pub quality: watch::Sender<Quality>,
    _task: JoinSet<()>,
}

async fn carry(mut client: TcpStream, to: SocketAddr, quality: watch::Receiver<Quality>) -> Result<()> {
    let (mut server, mut cut) = (TcpStream::connect(to).await?, quality.clone());
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
    let replies = async {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let size = from_server.read(&mut buffer).await?;
            let luck = if *quality.borrow() == Quality::Lossy { fastrand::u8(..100) } else { 100 };
            if size == 0 || luck < 4 {
                return Ok(());
            }
            if luck < 12 {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..1500))).await;
            }
            to_client.write_all(&buffer[..size]).await?;
        }
    };
    tokio::select! {
        biased;
        _ = cut.wait_for(|quality| *quality == Quality::Cut) => Ok(()),
        sent = tokio::io::copy(&mut from_client, &mut to_server) => Ok(sent.map(drop)?),
        ended = replies => ended,
    }
}

impl Wire {
    /// It listens on another port of the same address, which the API server's certificate is for.
    pub async fn to(url: &str) -> Result<Self> {
        let to: SocketAddr = url.trim_start_matches("https://").parse()?;
        let (listener, (quality, seen), mut task) =
            (TcpListener::bind((to.ip(), 0)).await?, watch::channel(Quality::Clean), JoinSet::new());
        let url = format!("https://{}", listener.local_addr()?);
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(carry(client, to, seen.clone()));
            }
        });
        Ok(Self { url, quality, _task: task })
    }
}

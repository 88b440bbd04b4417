//! `relay FROM TO` joins each connection to a new one. Each end is a TCP address or the path of a Unix socket.
//!
//! A Unix socket is the one way out of a sandbox, so two relays give it the API server and nothing else.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

async fn join(mut client: impl AsyncRead + AsyncWrite + Unpin, to: String) -> Result<(u64, u64)> {
    let Ok(address) = to.parse::<SocketAddr>() else {
        return Ok(copy_bidirectional(&mut client, &mut UnixStream::connect(to).await?).await?);
    };
    let mut server = TcpStream::connect(address).await?;
    server.set_nodelay(true)?;
    Ok(copy_bidirectional(&mut client, &mut server).await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (from, to) = std::env::args().nth(1).zip(std::env::args().nth(2)).context("usage: relay FROM TO")?;
    if let Ok(address) = from.parse::<SocketAddr>() {
        let listener = TcpListener::bind(address).await?;
        loop {
            let (client, _) = listener.accept().await?;
            client.set_nodelay(true)?;
            tokio::spawn(join(client, to.clone()));
        }
    }
    let listener = UnixListener::bind(from)?;
    loop {
        tokio::spawn(join(listener.accept().await?.0, to.clone()));
    }
}

//! `floor ADDRESS` serves the webhook that records nothing, with `floor.crt` and `floor.key`.

use anyhow::{Context, Result};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};

#[tokio::main]
async fn main() -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let address: std::net::SocketAddr = std::env::args().nth(1).context("usage: floor ADDRESS")?.parse()?;
    let tls = RustlsAcceptor::new(RustlsConfig::from_pem_file("floor.crt", "floor.key").await?);
    let server = axum_server::bind(address).acceptor(tls.acceptor(axum_server::accept::NoDelayAcceptor::new()));
    Ok(server.serve(berth_testbed::mac_only().into_make_service()).await?)
}

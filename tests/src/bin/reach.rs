//! `reach FROM TO ADDRESS` checks that packets pass both ways between two named network namespaces.
//!
//! It listens on ADDRESS in TO, and connects to that from FROM. Tests use it in place of ping, which a machine may lack.

use std::fs::File;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sched::{CloneFlags, setns};

fn enter(namespace: &str) -> Result<()> {
    let file = File::open(format!("/run/netns/{namespace}")).with_context(|| format!("no namespace {namespace}"))?;
    Ok(setns(file, CloneFlags::CLONE_NEWNET)?)
}

fn main() -> Result<()> {
    let [from, to, address] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        bail!("usage: reach FROM TO ADDRESS");
    };
    enter(to)?;
    // A socket stays in the namespace that it was made in.
    let listener = TcpListener::bind((address.parse::<IpAddr>()?, 0)).context("cannot listen")?;
    enter(from)?;
    TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_secs(1)).context("no connection").map(drop)
}

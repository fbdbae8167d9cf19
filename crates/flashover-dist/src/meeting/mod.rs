//! The built-in rendezvous: rank 0 is a TCP server, and every other rank a client.
//!
//! 1. Rank 0 greets each caller with its job's name. So nothing is sent to another program that
//!    has the port, and another job's rank hangs up.
//! 2. The caller says which rank of how many it is.
//! 3. Once all have, rank 0 admits them or gives each the reason why not.
//! 4. Each sends its listening address, and receives all.

mod acceptor;
mod client;
mod server;
mod wire;

use std::fs::File;
use std::io::{BufReader, Read};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::url::Endpoint;
use crate::{Error, Result};
pub(crate) use acceptor::Acceptor;
pub(crate) use client::Client;
pub(crate) use server::Server;
pub(crate) use wire::Wire;

/// How often a socket or a file is polled.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How the others find rank 0.
pub(crate) enum Location {
    /// It started them, and listened at this port on loopback before that.
    Parent(u16),
    Port(Endpoint),
    /// It writes its [`ServerAddress`] to a file. With the path come this host's name and chosen
    /// address.
    File(PathBuf, String, Option<IpAddr>),
}

/// What a rendezvous file holds. `meeting` is a unique id, which exposes a stale file from an
/// earlier job.
#[derive(Serialize, Deserialize)]
struct ServerAddress {
    host: String,
    port: u16,
    meeting: String,
}

impl ServerAddress {
    fn read(path: &Path) -> Option<Self> {
        let file = path.is_file().then(|| File::open(path))?.ok()?;
        serde_json::from_reader(BufReader::new(file.take(4096))).ok()
    }
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    job: String,
    meeting: String,
}

#[derive(Serialize, Deserialize)]
struct Introduction {
    rank: usize,
    world_size: usize,
}

#[derive(Serialize, Deserialize)]
enum Admission {
    /// With rank 0's address as other hosts reach it.
    Admitted(IpAddr),
    BadInput(String),
    Failure(String),
}

/// One or more addresses, those of IPv4 first, so that every rank prefers the same family.
pub(crate) fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let unknown = |cause: String| {
        Error::bad_input(format!(
            "cannot find the address of the host {host:?}: {cause}"
        ))
    };
    let addresses = (host, port).to_socket_addrs();
    let mut addresses: Vec<_> = (addresses.map_err(|cause| unknown(cause.to_string()))?).collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    match addresses.is_empty() {
        true => Err(unknown("it has none".into())),
        false => Ok(addresses),
    }
}

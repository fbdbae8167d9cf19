//! Rank 0's side of the rendezvous.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use super::{
    Acceptor, Admission, Greeting, Introduction, Location, POLL_INTERVAL, ServerAddress, Wire,
    resolve,
};
use crate::launch::unique_name;
use crate::url::Endpoint;
use crate::{Error, Rendezvous, Result, Seat, gather};

const MAX_ADDRESS_BYTES: usize = 1 << 24;

pub(crate) struct Server {
    acceptor: Acceptor,
    greeting: Greeting,
    /// The rendezvous file, which is removed afterwards.
    notice: Option<PathBuf>,
    clients: BTreeMap<usize, Wire>,
}

impl Server {
    pub(crate) fn open(location: &Location, job: &str) -> Result<Self> {
        let address = match location {
            Location::Parent(port) => (Ipv4Addr::LOCALHOST, *port).into(),
            Location::Port(endpoint) => listening_address(endpoint)?,
            Location::File(_, _, chosen) => {
                (chosen.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0).into()
            }
        };
        let acceptor = Acceptor::open(address).map_err(|cause| {
            Error::bad_input(format!(
                "rank 0 cannot listen at {address}: {cause}\n  help: if another job has the port, choose another with --dist-url or MASTER_PORT"
            ))
        })?;
        let (job, meeting) = (job.into(), unique_name());
        let mut notice = None;
        if let Location::File(path, name, chosen) = location {
            let host = chosen.map_or(name.clone(), |address| address.to_string());
            let meeting = meeting.clone();
            let text = ServerAddress {
                host,
                port: acceptor.address.port(),
                meeting,
            };
            publish(&text, path).map_err(|cause| {
                let path = path.display();
                Error::bad_input(format!("cannot write the rendezvous file {path}: {cause}"))
            })?;
            notice = Some(path.clone());
        }
        Ok(Self {
            acceptor,
            greeting: Greeting { job, meeting },
            notice,
            clients: BTreeMap::new(),
        })
    }

    pub(crate) fn port(&self) -> u16 {
        self.acceptor.address.port()
    }

    /// Registers the connections that have named a rank, and closes those that are no rank.
    fn register_clients(&mut self, seat: &Seat<'_>) -> Result<()> {
        self.acceptor
            .accept(seat, |wire| wire.send_json(&self.greeting))?;
        while let Some((Introduction { rank, world_size }, wire)) = self.acceptor.next_message() {
            let problem = if world_size != seat.world_size {
                let own = seat.world_size;
                format!("the world size is {own} on rank 0, but {world_size} on rank {rank}")
            } else if !(1..world_size).contains(&rank) {
                continue;
            } else if let Entry::Vacant(place) = self.clients.entry(rank) {
                place.insert(wire);
                continue;
            } else {
                format!("two processes claim to be rank {rank}\n  help: give each its own --rank")
            };
            self.acceptor.pending.push_back(wire);
            return Err(Error::bad_input(problem));
        }
        Ok(())
    }

    fn wait_for_clients(&mut self, seat: &Seat<'_>) -> Result<IpAddr> {
        loop {
            self.register_clients(seat)?;
            // A client says nothing more until it is answered, so this only finds one that has gone.
            for (&rank, wire) in &mut self.clients {
                wire.poll(0).map_err(|_| Error::left(rank))?;
            }
            let missing = (1..seat.world_size).filter(|rank| !self.clients.contains_key(rank));
            let missing: Vec<_> = missing.collect();
            if missing.is_empty() {
                break;
            }
            seat.keep_waiting(&list(&missing))?;
            thread::sleep(POLL_INTERVAL);
        }
        // Many hosts resolve their own name to loopback, so only the callers show this address.
        let addresses = self.clients.values().flat_map(Wire::local_address);
        let outward = addresses.min_by_key(IpAddr::is_loopback);
        outward.ok_or_else(|| Error::left(1))
    }
}

impl Rendezvous for Server {
    fn arrive(&mut self, seat: &Seat<'_>) -> Result<Option<IpAddr>> {
        let outcome = self.wait_for_clients(seat);
        let admission = match &outcome {
            Ok(address) => Admission::Admitted(*address),
            Err(error) if error.is_bad_input() => Admission::BadInput(error.to_string()),
            Err(error) => Admission::Failure(error.to_string()),
        };
        let told_too = self
            .acceptor
            .pending
            .iter_mut()
            .filter(|_| outcome.is_err());
        for wire in self.clients.values_mut().chain(told_too) {
            // One that has gone is missed in the exchange.
            let _ = wire.send_json(&admission);
        }
        outcome.map(Some)
    }

    fn exchange(&mut self, seat: &Seat<'_>, address: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut addresses = vec![address.to_vec()];
        for (&rank, wire) in &mut self.clients {
            addresses.push(loop {
                if let Some(address) = wire
                    .poll(MAX_ADDRESS_BYTES)
                    .map_err(|_| Error::left(rank))?
                {
                    break address;
                }
                seat.keep_waiting(&list(&[rank]))?;
                thread::sleep(POLL_INTERVAL);
            });
        }
        let packed = gather::pack(addresses.iter().map(Vec::as_slice));
        for (&rank, wire) in &mut self.clients {
            wire.send(&packed).map_err(|_| Error::left(rank))?;
        }
        Ok(addresses)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(path) = &self.notice {
            let _ = fs::remove_file(path);
        }
    }
}

/// Loopback if the endpoint names that, and otherwise every interface: the address by which others
/// know this host need not be one of its own.
fn listening_address(Endpoint { host, port }: &Endpoint) -> Result<SocketAddr> {
    let address = resolve(host, *port)?[0];
    let is_literal = host == "localhost" || host.parse::<IpAddr>().is_ok();
    Ok(match address.ip() {
        ip if ip.is_loopback() && is_literal => address,
        IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, *port).into(),
        IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, *port).into(),
    })
}

/// Puts `notice` at `path` whole. It replaces only an empty file or an earlier notice.
fn publish(notice: &ServerAddress, path: &Path) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|it| !it.is_file() || it.len() > 0)
        && ServerAddress::read(path).is_none()
    {
        return Err(io::Error::other("something else is there"));
    }
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec(notice)?)?;
    file.persist(path)?;
    Ok(())
}

/// Such as `ranks 1, 3 and 4`.
fn list(ranks: &[usize]) -> String {
    const SHOWN: usize = 16;
    let mut words: Vec<_> = ranks.iter().take(SHOWN).map(usize::to_string).collect();
    if ranks.len() > SHOWN {
        words.push(format!("{} more", ranks.len() - SHOWN));
    }
    match words.split_last() {
        Some((last, others @ [_, ..])) => format!("ranks {} and {last}", others.join(", ")),
        _ => format!("rank {}", words.concat()),
    }
}

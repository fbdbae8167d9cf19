//! Rank 0's side of the meeting.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use super::{Greeting, Introduction, Lobby, Notice, PAUSE, Venue, Verdict, Wire, resolve};
use crate::launch::unique_name;
use crate::url::Endpoint;
use crate::{Error, Rendezvous, Result, Seat, gather};

const LONGEST_ADDRESS: usize = 1 << 24;

pub(crate) struct Host {
    lobby: Lobby,
    greeting: Greeting,
    /// The rendezvous file, which is removed afterwards.
    notice: Option<PathBuf>,
    guests: BTreeMap<usize, Wire>,
}

impl Host {
    pub(crate) fn open(venue: &Venue, job: &str) -> Result<Self> {
        let address = match venue {
            Venue::Parent(port) => (Ipv4Addr::LOCALHOST, *port).into(),
            Venue::Port(endpoint) => listening_address(endpoint)?,
            Venue::File(_, _, chosen) => (chosen.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0).into(),
        };
        let lobby = Lobby::open(address).map_err(|cause| {
            Error::bad_input(format!(
                "rank 0 cannot listen at {address}: {cause}\n  help: if another job has the port, choose another with --dist-url or MASTER_PORT"
            ))
        })?;
        let (job, meeting) = (job.into(), unique_name());
        let mut notice = None;
        if let Venue::File(path, name, chosen) = venue {
            let host = chosen.map_or(name.clone(), |address| address.to_string());
            let meeting = meeting.clone();
            let text = Notice {
                host,
                port: lobby.address.port(),
                meeting,
            };
            post(&text, path).map_err(|cause| {
                let path = path.display();
                Error::bad_input(format!("cannot write the rendezvous file {path}: {cause}"))
            })?;
            notice = Some(path.clone());
        }
        Ok(Self {
            lobby,
            greeting: Greeting { job, meeting },
            notice,
            guests: BTreeMap::new(),
        })
    }

    pub(crate) fn port(&self) -> u16 {
        self.lobby.address.port()
    }

    /// Makes guests of the callers that have spoken, and hangs up on those that are no rank.
    fn hear_callers(&mut self, seat: &Seat<'_>) -> Result<()> {
        self.lobby
            .accept(seat, |wire| wire.send_note(&self.greeting))?;
        while let Some((Introduction { rank, world_size }, wire)) = self.lobby.next_note() {
            let problem = if world_size != seat.world_size {
                let own = seat.world_size;
                format!("the world size is {own} on rank 0, but {world_size} on rank {rank}")
            } else if !(1..world_size).contains(&rank) {
                continue;
            } else if let Entry::Vacant(place) = self.guests.entry(rank) {
                place.insert(wire);
                continue;
            } else {
                format!("two processes claim to be rank {rank}\n  help: give each its own --rank")
            };
            self.lobby.callers.push_back(wire);
            return Err(Error::bad_input(problem));
        }
        Ok(())
    }

    fn wait_for_guests(&mut self, seat: &Seat<'_>) -> Result<IpAddr> {
        loop {
            self.hear_callers(seat)?;
            // A guest says nothing more until the verdict, so this only finds one that has gone.
            for (&rank, wire) in &mut self.guests {
                wire.poll(0).map_err(|_| Error::left(rank))?;
            }
            let missing = (1..seat.world_size).filter(|rank| !self.guests.contains_key(rank));
            let missing: Vec<_> = missing.collect();
            if missing.is_empty() {
                break;
            }
            seat.keep_waiting(&list(&missing))?;
            thread::sleep(PAUSE);
        }
        // Many hosts resolve their own name to loopback, so only the callers show this address.
        let addresses = self.guests.values().flat_map(Wire::local_address);
        let outward = addresses.min_by_key(IpAddr::is_loopback);
        outward.ok_or_else(|| Error::left(1))
    }
}

impl Rendezvous for Host {
    fn arrive(&mut self, seat: &Seat<'_>) -> Result<Option<IpAddr>> {
        let outcome = self.wait_for_guests(seat);
        let verdict = match &outcome {
            Ok(address) => Verdict::Admitted(*address),
            Err(error) if error.is_bad_input() => Verdict::BadInput(error.to_string()),
            Err(error) => Verdict::Failure(error.to_string()),
        };
        let told_too = self.lobby.callers.iter_mut().filter(|_| outcome.is_err());
        for wire in self.guests.values_mut().chain(told_too) {
            // One that has gone is missed in the exchange.
            let _ = wire.send_note(&verdict);
        }
        outcome.map(Some)
    }

    fn exchange(&mut self, seat: &Seat<'_>, address: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut addresses = vec![address.to_vec()];
        for (&rank, wire) in &mut self.guests {
            addresses.push(loop {
                if let Some(address) = wire.poll(LONGEST_ADDRESS).map_err(|_| Error::left(rank))? {
                    break address;
                }
                seat.keep_waiting(&list(&[rank]))?;
                thread::sleep(PAUSE);
            });
        }
        let packed = gather::pack(addresses.iter().map(Vec::as_slice));
        for (&rank, wire) in &mut self.guests {
            wire.send(&packed).map_err(|_| Error::left(rank))?;
        }
        Ok(addresses)
    }
}

impl Drop for Host {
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
fn post(notice: &Notice, path: &Path) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|it| !it.is_file() || it.len() > 0)
        && Notice::read(path).is_none()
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

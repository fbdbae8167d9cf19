//! Rank 0's side of the meeting.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::{fs, thread};

use super::wire::Wire;
use super::{Greeting, Introduction, Notice, PAUSE, Venue, Verdict, resolve};
use crate::launch::unique_name;
use crate::url::Endpoint;
use crate::{Error, Rendezvous, Result, Seat, gather};

/// Silent callers that are kept beyond the number of ranks. Each holds a file descriptor.
const MOST_STRANGERS: usize = 64;
const LONGEST_CARD: usize = 1 << 24;

pub(in crate::gloo) struct Host {
    listener: TcpListener,
    port: u16,
    greeting: Greeting,
    /// The rendezvous file, which is removed afterwards.
    notice: Option<PathBuf>,
    /// Those who have not yet said who they are, the oldest first.
    callers: VecDeque<Wire>,
    guests: BTreeMap<usize, Wire>,
}

impl Host {
    pub(in crate::gloo) fn open(venue: &Venue, job: &str) -> Result<Self> {
        let address = match venue {
            Venue::Parent(port) => (Ipv4Addr::LOCALHOST, *port).into(),
            Venue::Port(endpoint) => listening_address(endpoint)?,
            Venue::File(_, _, chosen) => (chosen.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0).into(),
        };
        let listen = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            io::Result::Ok((listener.local_addr()?.port(), listener))
        };
        let (port, listener) = listen().map_err(|cause| {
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
                port,
                meeting,
            };
            post(&text, path).map_err(|cause| {
                let path = path.display();
                Error::bad_input(format!("cannot write the rendezvous file {path}: {cause}"))
            })?;
            notice = Some(path.clone());
        }
        Ok(Self {
            listener,
            port,
            greeting: Greeting { job, meeting },
            notice,
            callers: VecDeque::new(),
            guests: BTreeMap::new(),
        })
    }

    pub(in crate::gloo) fn port(&self) -> u16 {
        self.port
    }

    fn greet_new_callers(&mut self, seat: &Seat<'_>) -> Result<()> {
        for _ in 0..MOST_STRANGERS {
            let stream = match self.listener.accept() {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(cause) => {
                    return Err(Error::failure(format!(
                        "rank 0 cannot take another connection: {cause}"
                    )));
                }
            };
            if let Ok(mut wire) = Wire::new(stream, seat.timeout)
                && wire.send_note(&self.greeting).is_ok()
            {
                self.callers.push_back(wire);
            }
            if self.callers.len() > seat.world_size + MOST_STRANGERS {
                self.callers.pop_front();
            }
        }
        Ok(())
    }

    /// Makes guests of the callers that have spoken, and hangs up on those that are no rank.
    fn hear_callers(&mut self, seat: &Seat<'_>) -> Result<()> {
        for _ in 0..self.callers.len() {
            let mut wire = self.callers.pop_front().expect("it was counted");
            let Introduction { rank, world_size } = match wire.poll_note() {
                Ok(Some(introduction)) => introduction,
                Ok(None) => {
                    self.callers.push_back(wire);
                    continue;
                }
                Err(_) => continue,
            };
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
            self.callers.push_back(wire);
            return Err(Error::bad_input(problem));
        }
        Ok(())
    }

    fn wait_for_guests(&mut self, seat: &Seat<'_>) -> Result<IpAddr> {
        loop {
            self.greet_new_callers(seat)?;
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
        let told_too = self.callers.iter_mut().filter(|_| outcome.is_err());
        for wire in self.guests.values_mut().chain(told_too) {
            // One that has gone is missed in the exchange.
            let _ = wire.send_note(&verdict);
        }
        outcome.map(Some)
    }

    fn exchange(&mut self, seat: &Seat<'_>, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut cards = vec![card.to_vec()];
        for (&rank, wire) in &mut self.guests {
            cards.push(loop {
                if let Some(card) = wire.poll(LONGEST_CARD).map_err(|_| Error::left(rank))? {
                    break card;
                }
                seat.keep_waiting(&list(&[rank]))?;
                thread::sleep(PAUSE);
            });
        }
        let packed = gather::pack(cards.iter().map(Vec::as_slice));
        for (&rank, wire) in &mut self.guests {
            wire.send(&packed).map_err(|_| Error::left(rank))?;
        }
        Ok(cards)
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

//! The side of the rendezvous that every rank but 0 runs.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::wire::Wire;
use super::{Admission, Greeting, Introduction, Location, POLL_INTERVAL, ServerAddress, resolve};
use crate::{Error, Rendezvous, Result, Seat, gather};

/// How long one attempt to connect may take.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Client {
    location: Location,
    job: String,
    wire: Option<Wire>,
}

impl Client {
    pub(crate) fn new(location: Location, job: &str) -> Self {
        let (job, wire) = (job.into(), None);
        Self {
            location,
            job,
            wire,
        }
    }

    /// Retries until this job's rank 0 answers.
    fn find_server(&self, seat: &Seat<'_>) -> Result<Wire> {
        let loopback = |port| vec![SocketAddr::from((Ipv4Addr::LOCALHOST, port))];
        loop {
            let waiting_for = match &self.location {
                Location::Parent(port) => match call(&loopback(*port), seat) {
                    Ok((wire, greeting)) if greeting.job == self.job => return Ok(wire),
                    Err(error) if error.kind() == ErrorKind::TimedOut => "rank 0".into(),
                    _ => return Err(Error::left(0)),
                },
                Location::Port(at) => match call(&resolve(&at.host, at.port)?, seat) {
                    Ok((wire, greeting)) if self.belongs_to(&greeting) => return Ok(wire),
                    Ok(_) => return Err(taken(at, "another job")),
                    Err(error) if error.kind() == ErrorKind::InvalidData => {
                        return Err(taken(at, "another program"));
                    }
                    Err(cause) => format!("rank 0 at {at} ({cause})"),
                },
                Location::File(path, own_host, _) => {
                    let answer = ServerAddress::read(path).and_then(|notice| {
                        let addresses = match notice.host == *own_host {
                            true => loopback(notice.port),
                            false => resolve(&notice.host, notice.port).ok()?,
                        };
                        let (wire, greeting) = call(&addresses, seat).ok()?;
                        let is_ours = greeting.meeting == notice.meeting;
                        (is_ours && self.belongs_to(&greeting)).then_some(wire)
                    });
                    match answer {
                        Some(wire) => return Ok(wire),
                        None => format!("rank 0 to answer at an address in {}", path.display()),
                    }
                }
            };
            seat.keep_waiting(&waiting_for)?;
            thread::sleep(10 * POLL_INTERVAL);
        }
    }

    fn belongs_to(&self, greeting: &Greeting) -> bool {
        self.job.is_empty() || greeting.job.is_empty() || self.job == greeting.job
    }
}

impl Rendezvous for Client {
    fn arrive(&mut self, seat: &Seat<'_>) -> Result<Option<IpAddr>> {
        let wire = self.wire.insert(self.find_server(seat)?);
        let (rank, world_size) = (seat.rank, seat.world_size);
        // If rank 0 has hung up, its answer may still be there to read.
        let _ = wire.send_json(&Introduction { rank, world_size });
        match wait_for_server(seat, || wire.poll_json())? {
            Admission::Admitted(server) => {
                let own = wire.local_address().map_err(|_| Error::left(0))?;
                Ok(Some(if own.is_loopback() { server } else { own }))
            }
            Admission::BadInput(message) => Err(Error::bad_input(message)),
            Admission::Failure(message) => Err(Error::peer_failure(message)),
        }
    }

    fn exchange(&mut self, seat: &Seat<'_>, address: &[u8]) -> Result<Vec<Vec<u8>>> {
        let wire = self.wire.as_mut().expect("a client arrives first");
        wire.send(address).map_err(|_| Error::left(0))?;
        let addresses = wait_for_server(seat, || wire.poll(usize::MAX))?;
        gather::unpack(&addresses).ok_or_else(|| Error::left(0))
    }
}

/// Connects to the first of `addresses` that greets, or gives the first one's error.
fn call(addresses: &[SocketAddr], seat: &Seat<'_>) -> io::Result<(Wire, Greeting)> {
    let timeout = CONNECT_TIMEOUT.min(seat.timeout);
    let call = |address| {
        let stream = TcpStream::connect_timeout(address, timeout)?;
        // Retrying a free local port can end in a TCP self-connection.
        if stream.local_addr()? == *address {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        let mut wire = Wire::new(stream, seat.timeout)?;
        let greeting = wait(timeout, || wire.poll_json())?;
        Ok((wire, greeting))
    };
    let others = || addresses[1..].iter().find_map(|it| call(it).ok());
    call(&addresses[0]).or_else(|error| others().ok_or(error))
}

/// Waits longer than rank 0 does, because only that knows who is missing.
fn wait_for_server<T>(seat: &Seat<'_>, poll: impl FnMut() -> io::Result<Option<T>>) -> Result<T> {
    wait(seat.timeout + CONNECT_TIMEOUT, poll).map_err(|error| match error.kind() {
        ErrorKind::TimedOut => Error::peer_failure(format!(
            "rank {} waited {:?} for rank 0 to find the others",
            seat.rank, seat.timeout
        )),
        _ => Error::left(0),
    })
}

fn wait<T>(limit: Duration, mut poll: impl FnMut() -> io::Result<Option<T>>) -> io::Result<T> {
    let since = Instant::now();
    loop {
        let is_late = since.elapsed() >= limit;
        match poll()? {
            Some(message) => return Ok(message),
            None if is_late => return Err(ErrorKind::TimedOut.into()),
            None => thread::sleep(POLL_INTERVAL),
        }
    }
}

fn taken(at: &crate::url::Endpoint, by: &str) -> Error {
    Error::bad_input(format!(
        "{by} listens at {at}, where rank 0 should\n  help: choose another port with --dist-url or MASTER_PORT"
    ))
}

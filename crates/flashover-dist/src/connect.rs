//! From a launch to a connected engine, for those that need the ranks' addresses: TCP and Gloo.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Instant;

use crate::launch::{Children, Launch, Launcher, Variables};
use crate::meeting::{self, Client, Location, Server};
use crate::member::Engine;
use crate::url::Scheme;
use crate::{Backend, Collective, Error, Job, Rendezvous, Result, Seat, gather, system};

/// An engine's rank that listens for the others, and is not yet connected.
pub(crate) trait Listener: Sized {
    const BACKEND: Backend;

    fn open(address: IpAddr, seat: &Seat<'_>) -> Result<Self>;

    /// What the others need to connect to this rank.
    fn address(&self) -> Result<Vec<u8>>;

    /// `addresses` has one for each rank.
    fn connect(self, seat: &Seat<'_>, addresses: &[Vec<u8>]) -> Result<Arc<dyn Collective>>;
}

pub(crate) fn connect<L: Listener>(
    job: Job,
    launch: &Launch,
    variables: &Variables,
) -> Result<Engine> {
    let (place, timeout) = (&launch.place, job.timeout);
    let host = system::host_name()
        .map_err(|cause| Error::failure(format!("cannot find this host's name: {cause}")))?;
    let is_own_launch = launch.launcher == Some(Launcher::Parent);
    let interface = match is_own_launch {
        true => Some(Ipv4Addr::LOCALHOST.into()),
        false => named_interface(variables)?,
    };
    // Dropped last: after a failure they exit once they see the sockets close.
    let children = Children::default();
    let seat = Seat {
        rank: place.rank,
        world_size: place.world_size,
        timeout,
        since: Instant::now(),
        children: &children,
    };
    let location = || {
        Ok::<_, Error>(match job.url.0 {
            _ if is_own_launch => Location::Parent(launch.master(variables)?.port),
            Scheme::Env => Location::Port(launch.master(variables)?),
            Scheme::Tcp(endpoint) => Location::Port(endpoint),
            Scheme::File(path) => Location::File(path, host.clone(), interface),
        })
    };
    let starts_others = is_own_launch && place.rank == 0;
    let mut port = 0;
    let rendezvous: Box<dyn Rendezvous> = match job.rendezvous {
        Some(custom) => custom,
        None if starts_others => {
            let server = Server::open(&Location::Parent(0), &place.job)?;
            port = server.port();
            Box::new(server)
        }
        None if place.rank == 0 => Box::new(Server::open(&location()?, &place.job)?),
        None => Box::new(Client::new(location()?, &place.job)),
    };
    if starts_others {
        children.start(place, port)?;
    }
    let collective = meet::<L>(rendezvous, &seat, interface, &host)?;
    let channel = collective.clone();
    let end = move || {
        // A launcher may kill every rank once one has exited, even rank 0 as it writes.
        let together = channel.all_gather(&[]).map(drop);
        // This closes the connections, and spares the call that the others are completing.
        channel.abort();
        children.wait(timeout).and(together)
    };
    Ok(Engine {
        collective,
        host,
        end: Some(Box::new(end)),
    })
}

fn named_interface(variables: &Variables) -> Result<Option<IpAddr>> {
    let Some(names) = variables.text("GLOO_SOCKET_IFNAME") else {
        return Ok(None);
    };
    // PyTorch takes a list.
    let name = names.split_once(',').map_or(names, |(first, _)| first);
    let problem = match system::interface_address(name) {
        Ok(Some(address)) => return Ok(Some(address)),
        Ok(None) => {
            "this host has no such interface with an address\n  help: `ip address` lists them"
                .into()
        }
        Err(cause) => format!("it cannot be looked up: {cause}"),
    };
    Err(Error::bad_input(format!(
        "GLOO_SOCKET_IFNAME names {name:?}, but {problem}"
    )))
}

fn meet<L: Listener>(
    mut rendezvous: Box<dyn Rendezvous>,
    seat: &Seat<'_>,
    interface: Option<IpAddr>,
    host: &str,
) -> Result<Arc<dyn Collective>> {
    let address = match interface.or(rendezvous.arrive(seat)?) {
        Some(address) => address,
        None => meeting::resolve(host, 0)?[0].ip(),
    };
    let listener = L::open(address, seat)?;
    // The backend's name goes with the address, so that any rendezvous shows a mismatch to all.
    let backend = L::BACKEND.to_string();
    let own = gather::pack([backend.as_bytes(), &listener.address()?]);
    let all = rendezvous.exchange(seat, &own)?;
    drop(rendezvous);
    let address_of = |peer: usize| {
        let parts = all.get(peer).and_then(|packed| gather::unpack(packed));
        match parts.map(<[_; 2]>::try_from) {
            Some(Ok([theirs, address])) if theirs == backend.as_bytes() => Ok(address),
            Some(Ok([theirs, _])) => Err(Error::bad_input(format!(
                "the backend is {backend} on rank {}, but {} on rank {peer}\n  help: give every process the same build and --dist-backend",
                seat.rank,
                String::from_utf8_lossy(&theirs)
            ))),
            _ => Err(Error::lost_address(peer)),
        }
    };
    let addresses: Result<Vec<_>> = (0..seat.world_size).map(address_of).collect();
    listener.connect(seat, &addresses?)
}

//! The engine for processes that talk through Gloo.

mod binding;
mod card;
mod meeting;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::collective::check_root;
use crate::launch::{Children, Launch, Launcher, Variables};
use crate::member::Engine;
use crate::url::Scheme;
use crate::{Collective, Error, Job, Rendezvous, Result, Seat, Values, gather};
use binding::{Listening, Mesh};
use card::Card;
use meeting::{Guest, Host, Venue};

pub(crate) fn connect(job: Job, launch: &Launch, variables: &Variables) -> Result<Engine> {
    let (place, timeout, host) = (&launch.place, job.timeout, binding::host_name()?);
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
    let venue = || {
        Ok::<_, Error>(match job.url.0 {
            _ if is_own_launch => Venue::Parent(launch.master(variables)?.port),
            Scheme::Env => Venue::Port(launch.master(variables)?),
            Scheme::Tcp(endpoint) => Venue::Port(endpoint),
            Scheme::File(path) => Venue::File(path, host.clone(), interface),
        })
    };
    let starts_others = is_own_launch && place.rank == 0;
    let mut port = 0;
    let rendezvous: Box<dyn Rendezvous> = match job.rendezvous {
        Some(custom) => custom,
        None if starts_others => {
            let host = Host::open(&Venue::Parent(0), &place.job)?;
            port = host.port();
            Box::new(host)
        }
        None if place.rank == 0 => Box::new(Host::open(&venue()?, &place.job)?),
        None => Box::new(Guest::new(venue()?, &place.job)),
    };
    if starts_others {
        children.start(place, port)?;
    }
    let shared = Arc::new(Shared {
        mesh: meet(rendezvous, &seat, interface, &host)?,
        failure: OnceLock::new(),
        tags: AtomicU32::new(1),
    });
    let collective = Arc::new(Channel { shared, tag: 0 });
    let channel = collective.clone();
    let end = move || {
        // A launcher may kill every rank once one has exited, even rank 0 as it writes.
        let together = channel.all_gather(&[]).map(drop);
        (channel.shared).fail(Error::failure("this rank has finished its job"));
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
    let address = binding::interface_address(name).ok_or_else(|| {
        Error::bad_input(format!(
            "GLOO_SOCKET_IFNAME names {name:?}, but this host has no such interface with an address\n  help: `ip address` lists them"
        ))
    });
    address.map(Some)
}

fn meet(
    mut rendezvous: Box<dyn Rendezvous>,
    seat: &Seat<'_>,
    interface: Option<IpAddr>,
    host: &str,
) -> Result<Mesh> {
    let address = match interface.or(rendezvous.arrive(seat)?) {
        Some(address) => address,
        None => meeting::resolve(host, 0)?[0].ip(),
    };
    let listening = Listening::new(address, seat.rank, seat.world_size, seat.timeout)?;
    let card = serde_json::to_vec(&Card::new(&listening.addresses()?)).expect("it is plain data");
    let cards = rendezvous.exchange(seat, &card)?;
    drop(rendezvous);
    listening.connect(|peer| {
        let card = cards.get(peer).map(|card| serde_json::from_slice(card));
        // A rank has no address for itself.
        let index = seat.rank - usize::from(seat.rank > peer);
        let address = card.and_then(|card| Card::address(&card.ok()?, index));
        address.ok_or_else(|| Error::failure(format!("the rendezvous lost rank {peer}'s address")))
    })
}

/// What a process's channels share.
struct Shared {
    mesh: Mesh,
    failure: OnceLock<Error>,
    /// The next that is free. Rank 0's count is the one in use.
    tags: AtomicU32,
}

impl Shared {
    fn attempt(&self, call: impl FnOnce(&Mesh) -> Result<()>) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)?;
        call(&self.mesh).map_err(|error| self.fail(error))
    }

    /// Closes the connections, which the other ranks notice, and returns the first error.
    fn fail(&self, error: Error) -> Error {
        let first = self.failure.get_or_init(|| error).clone();
        self.mesh.close();
        first
    }
}

struct Channel {
    shared: Arc<Shared>,
    tag: u32,
}

impl Collective for Channel {
    fn rank(&self) -> usize {
        self.shared.mesh.rank
    }

    fn world_size(&self) -> usize {
        self.shared.mesh.world_size
    }

    fn name(&self) -> String {
        "gloo".into()
    }

    fn all_reduce(&self, values: Values<'_>) -> Result<()> {
        self.shared.attempt(|mesh| match values {
            Values::F32(values) => mesh.all_reduce(self.tag, values),
            Values::F64(values) => mesh.all_reduce(self.tag, values),
            Values::Bf16(values) => mesh.all_reduce(self.tag, values),
        })
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        check_root(root, self.world_size())?;
        (self.shared).attempt(|mesh| mesh.broadcast(self.tag, bytes, root))
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        gather::uneven(self.world_size(), bytes, |mine, all| {
            (self.shared).attempt(|mesh| mesh.all_gather(self.tag, mine, all))
        })
    }

    fn duplicate(&self) -> Result<Arc<dyn Collective>> {
        let shared = self.shared.clone();
        let mut tag = shared.tags.fetch_add(1, Ordering::Relaxed).to_le_bytes();
        self.broadcast(&mut tag, 0)?;
        let tag = u32::from_le_bytes(tag);
        Ok(Arc::new(Self { shared, tag }))
    }

    fn abort(&self) {
        self.shared.fail(Error::left(self.rank()));
    }
}

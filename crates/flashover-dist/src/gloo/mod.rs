//! The engine for processes that talk through Gloo.

mod binding;
mod peer_address;

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use crate::collective::check_root;
use crate::connect::Listener;
use crate::{Backend, Collective, Error, Result, Seat, Values, gather};
use binding::{Listening, Mesh};
use peer_address::PeerAddress;

pub(crate) struct GlooListener(Listening);

impl Listener for GlooListener {
    const BACKEND: Backend = Backend::Gloo;

    fn open(address: IpAddr, seat: &Seat<'_>) -> Result<Self> {
        Listening::new(address, seat.rank, seat.world_size, seat.timeout).map(Self)
    }

    fn address(&self) -> Result<Vec<u8>> {
        let address = PeerAddress::new(&self.0.addresses()?);
        Ok(serde_json::to_vec(&address).expect("it is plain data"))
    }

    fn connect(self, seat: &Seat<'_>, addresses: &[Vec<u8>]) -> Result<Arc<dyn Collective>> {
        let mesh = self.0.connect(|peer| {
            let theirs = serde_json::from_slice::<PeerAddress>(&addresses[peer]).ok();
            // A rank has no address for itself.
            let index = seat.rank - usize::from(seat.rank > peer);
            let address = theirs.and_then(|theirs| theirs.address(index));
            address.ok_or_else(|| Error::lost_address(peer))
        })?;
        let shared = Arc::new(Shared {
            mesh,
            failure: OnceLock::new(),
            tags: AtomicU32::new(1),
        });
        Ok(Arc::new(Channel { shared, tag: 0 }))
    }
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

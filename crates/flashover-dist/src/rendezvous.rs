//! How processes learn each other's addresses.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::launch::Children;
use crate::{Error, Result};

/// The exchange of addresses that comes before the processes connect. MPI needs none.
///
/// Implement it to meet through a store that your cluster already has, and give it to
/// [`Job::rendezvous`](crate::Job::rendezvous). Each method is called once, in this order.
pub trait Rendezvous: Send + Sync {
    /// The address of this host that the other ranks can reach, if the rendezvous knows it.
    ///
    /// `GLOO_SOCKET_IFNAME` wins over it. Without either, it is the address of the host's name.
    fn arrive(&mut self, seat: &Seat<'_>) -> Result<Option<IpAddr>> {
        let _ = seat;
        Ok(None)
    }

    /// Publishes this rank's `address`, which is opaque, and returns every rank's in their order.
    fn exchange(&mut self, seat: &Seat<'_>, address: &[u8]) -> Result<Vec<Vec<u8>>>;
}

/// A process that waits at a [`Rendezvous`].
pub struct Seat<'a> {
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    pub(crate) timeout: Duration,
    pub(crate) since: Instant,
    pub(crate) children: &'a Children,
}

impl Seat<'_> {
    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of processes.
    pub fn world_size(&self) -> usize {
        self.world_size
    }

    /// Fails once the job's timeout has passed, or a process that this one started has ended.
    ///
    /// Call it between attempts. The error says that it was `waiting_for` something, such as
    /// `"rank 3"`.
    pub fn keep_waiting(&self, waiting_for: &str) -> Result<()> {
        self.children.check_running()?;
        if self.since.elapsed() < self.timeout {
            return Ok(());
        }
        Err(Error::peer_failure(format!(
            "rank {} waited {:?} for {waiting_for}\n  help: start all {} ranks with the same --dist-url and --dist-backend, or raise --dist-timeout",
            self.rank, self.timeout, self.world_size
        )))
    }
}

//! A process that has joined its job.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use crate::launch::Place;
use crate::{Backend, Collective, Result};

/// A connection as a backend makes it. Dropped before its end, it aborts.
pub(crate) struct Engine {
    pub(crate) collective: Arc<dyn Collective>,
    pub(crate) host: String,
    /// Leaves the job in order. It is dropped after the abort, so it may wait for the others.
    pub(crate) end: Option<Box<dyn FnOnce() -> Result<()> + Send + Sync>>,
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.end.is_some() {
            self.collective.abort();
        }
    }
}

/// This process's part in a job of several.
///
/// Dropping it without [`finish`](Self::finish) tells the others that this process has failed.
/// Those that it started get ten seconds to exit, and are then killed.
#[must_use]
pub struct Member {
    engine: Engine,
    backend: Backend,
    timeout: Duration,
    local_rank: usize,
    local_size: usize,
    sharing_cores: usize,
}

impl Member {
    pub(crate) fn new(
        engine: Engine,
        backend: Backend,
        place: &Place,
        timeout: Duration,
    ) -> Result<Self> {
        let gather = |text: &str| engine.collective.all_gather(text.as_bytes());
        let (hosts, cores) = (gather(&engine.host)?, gather(&allowed_cores())?);
        let here = || (0..hosts.len()).filter(|&rank| hosts[rank] == hosts[place.rank]);
        let earlier = here().filter(|&rank| rank < place.rank).count();
        let sharing = here().filter(|&rank| cores[rank] == cores[place.rank]);
        Ok(Self {
            backend,
            timeout,
            local_rank: place.local_rank.unwrap_or(earlier),
            local_size: place.local_size.unwrap_or(here().count()),
            sharing_cores: sharing.count(),
            engine,
        })
    }

    /// The channel to the other processes.
    pub fn collective(&self) -> Arc<dyn Collective> {
        self.engine.collective.clone()
    }

    /// This process's number among those on its host.
    pub fn local_rank(&self) -> usize {
        self.local_rank
    }

    /// The number of processes on this host.
    pub fn local_size(&self) -> usize {
        self.local_size
    }

    /// How many processes run on the same cores as this one, itself included.
    ///
    /// That is fewer than [`local_size`](Self::local_size) where `mpirun` or `srun` has bound them
    /// to cores of their own.
    pub fn sharing_cores(&self) -> usize {
        self.sharing_cores
    }

    /// The backend in use, which is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// How long it waits for the others.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Leaves the job once every process does, and waits for those that this one started to exit.
    ///
    /// It fails if one of them has. Their status 128+N, after the ranks stopped together for
    /// signal N, is no failure.
    pub fn finish(mut self) -> Result<()> {
        self.engine.end.take().map_or(Ok(()), |end| end())
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let collective = &self.engine.collective;
        let (rank, world_size) = (collective.rank(), collective.world_size());
        write!(f, "rank {rank} of {world_size} on {}", self.backend)
    }
}

/// Linux's list of the cores that this process may run on. Elsewhere it is empty.
fn allowed_cores() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mut lines = status.lines();
    let list = lines.find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    list.unwrap_or_default().into()
}

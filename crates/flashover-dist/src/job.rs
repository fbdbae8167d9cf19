//! Joining the other processes of a job.

use std::time::Duration;

use crate::connect::connect;
use crate::launch::{Launch, Variables};
use crate::tcp::TreeListener;
use crate::{Backend, Error, Member, Rendezvous, Result, Url};

/// Longer than any job, and short enough for a clock to add.
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// How this process finds the others. What is left out comes from torchrun, `mpirun` or `srun`.
///
/// With a world size but neither a rank nor a launcher, this process becomes rank 0 and
/// [`join`](Self::join) starts the others: this program again, with the same arguments. They meet
/// on loopback, whatever the URL.
#[must_use]
pub struct Job {
    backend: Backend,
    pub(crate) url: Url,
    world_size: Option<usize>,
    rank: Option<usize>,
    pub(crate) timeout: Duration,
    pub(crate) rendezvous: Option<Box<dyn Rendezvous>>,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            url: Url::default(),
            world_size: None,
            rank: None,
            timeout: Duration::from_secs(1800),
            rendezvous: None,
        }
    }
}

impl Job {
    /// The library through which the processes talk.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Where they meet before they connect. MPI needs no such place.
    pub fn url(mut self, url: Url) -> Self {
        self.url = url;
        self
    }

    /// The number of processes.
    pub fn world_size(mut self, world_size: usize) -> Self {
        self.world_size = Some(world_size);
        self
    }

    /// This process's number, from 0.
    pub fn rank(mut self, rank: usize) -> Self {
        self.rank = Some(rank);
        self
    }

    /// How long to wait for the others, at the start and in each call. The default is 30 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(MAX_TIMEOUT);
        self
    }

    /// Your own exchange of addresses, in place of the URL's.
    pub fn rendezvous(mut self, rendezvous: impl Rendezvous + 'static) -> Self {
        self.rendezvous = Some(Box::new(rendezvous));
        self
    }

    /// The number of processes. Nothing is started or connected.
    pub fn world(&self) -> Result<usize> {
        let launch = Launch::resolve(self.world_size, self.rank, &Variables::of_process())?;
        Ok(launch.place.world_size)
    }

    /// Waits for the other processes and connects to them, or returns `None` if there are none.
    ///
    /// A process can join over MPI only once.
    pub fn join(self) -> Result<Option<Member>> {
        let variables = Variables::of_process();
        let launch = Launch::resolve(self.world_size, self.rank, &variables)?;
        if launch.place.world_size == 1 {
            return Ok(None);
        }
        if self.timeout.is_zero() {
            return Err(Error::bad_input("--dist-timeout must be more than 0"));
        }
        let backend = match (self.backend, launch.launcher) {
            #[cfg(feature = "mpi")]
            (Backend::Auto, Some(launcher)) if crate::mpi::is_own(launcher) => Backend::Mpi,
            (Backend::Auto, _) if cfg!(feature = "gloo") => Backend::Gloo,
            (Backend::Auto, _) => Backend::Nccl,
            (named, _) => named,
        };
        let timeout = self.timeout;
        let engine = match backend {
            #[cfg(feature = "mpi")]
            Backend::Mpi => crate::mpi::connect(&launch, self.timeout),
            #[cfg(feature = "gloo")]
            Backend::Gloo => connect::<crate::gloo::GlooListener>(self, &launch, &variables),
            Backend::Nccl => connect::<TreeListener>(self, &launch, &variables),
            _ => Err(not_built(backend)),
        };
        Member::new(engine?, backend, &launch.place, timeout).map(Some)
    }
}

fn not_built(backend: Backend) -> Error {
    let (name, feature, package) = match backend {
        Backend::Mpi => ("MPI", "mpi", "libopenmpi-dev"),
        _ => ("Gloo", "gloo", "libgloo-dev"),
    };
    Error::bad_input(format!(
        "this build cannot join several processes through {name}\n  help: install {package} and build it again with `--features {feature}`; or leave --dist-backend out"
    ))
}

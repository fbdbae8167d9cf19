//! The engine for processes that talk through MPI.

mod binding;

use std::sync::Arc;
use std::time::Duration;

use crate::collective::check_root;
use crate::launch::{Launch, Launcher};
use crate::member::Engine;
use crate::{Collective, Error, Result, Values, gather};
use binding::{Communicator, Library};

/// Whether `launcher` is that of the MPI in this build. Under another's, each process is alone.
pub(crate) fn is_own(launcher: Launcher) -> bool {
    let version = mpi::environment::library_version().unwrap_or_default();
    match launcher {
        Launcher::Mpirun => version.contains("Open MPI"),
        Launcher::Mpiexec => !version.contains("Open MPI"),
        _ => false,
    }
}

pub(crate) fn connect(launch: &Launch, timeout: Duration) -> Result<Engine> {
    const HELP: &str = "start it with the mpirun of the MPI that it was built with, or `srun --mpi=pmix`; or leave --dist-backend out";
    if matches!(
        launch.launcher,
        None | Some(Launcher::Parent | Launcher::Torchrun)
    ) {
        return Err(Error::bad_input(format!(
            "MPI can only join processes that its own launcher started\n  help: {HELP}"
        )));
    }
    let library = Arc::new(Library::start(timeout)?);
    let (rank, world_size) = (launch.place.rank, launch.place.world_size);
    if (library.rank, library.world_size) != (rank, world_size) {
        return Err(library.fail(Error::bad_input(format!(
            "this process is rank {rank} of {world_size}, but to MPI it is rank {} of {}\n  help: {HELP}",
            library.rank, library.world_size
        ))));
    }
    let channel = Channel {
        // The world's own is kept for the news of a failure, and for the end.
        communicator: library.duplicate(&Communicator::world())?,
        library: library.clone(),
    };
    Ok(Engine {
        collective: Arc::new(channel),
        host: mpi::environment::processor_name().unwrap_or_default(),
        end: Some(Box::new(move || library.end())),
    })
}

struct Channel {
    library: Arc<Library>,
    communicator: Communicator,
}

impl Collective for Channel {
    fn rank(&self) -> usize {
        self.library.rank
    }

    fn world_size(&self) -> usize {
        self.library.world_size
    }

    fn name(&self) -> String {
        "mpi".into()
    }

    fn all_reduce(&self, values: Values<'_>) -> Result<()> {
        self.library.all_reduce(&self.communicator, values)
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()> {
        check_root(root, self.world_size())?;
        self.library.broadcast(&self.communicator, bytes, root)
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        gather::uneven(self.world_size(), bytes, |mine, all| {
            self.library.all_gather(&self.communicator, mine, all)
        })
    }

    fn duplicate(&self) -> Result<Arc<dyn Collective>> {
        Ok(Arc::new(Self {
            communicator: self.library.duplicate(&self.communicator)?,
            library: self.library.clone(),
        }))
    }

    fn abort(&self) {
        self.library.fail(Error::left(self.rank()));
    }
}

//! From the options and the launcher's variables to this process's part in a job.

mod children;
mod launcher;
mod slurm;
#[cfg(test)]
mod tests;
mod variables;

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU16;

use crate::url::Endpoint;
use crate::{Error, Result};
pub(crate) use children::Children;
pub use children::relaunch_as;
pub(crate) use launcher::{Launcher, Place};
pub(crate) use variables::Variables;

const MAX_PROCESSES: usize = 16384;
const MAX_STARTED_HERE: usize = 256;
const DEFAULT_PORT: u16 = 12910;

/// How this process came to be a rank.
#[derive(Debug)]
pub(crate) struct Launch {
    /// `None` where the options give the place. With `Parent`, rank 0 has yet to start the others.
    pub(crate) launcher: Option<Launcher>,
    pub(crate) place: Place,
}

impl Launch {
    /// `world_size` and `rank` are the options, which win when both are given.
    pub(crate) fn resolve(
        world_size: Option<usize>,
        rank: Option<usize>,
        variables: &Variables,
    ) -> Result<Self> {
        let launch = match (world_size, rank, Launcher::find(variables)?) {
            (_, _, Some((launcher, place)))
                if world_size.is_none_or(|size| size == place.world_size)
                    && rank.is_none_or(|rank| rank == place.rank) =>
            {
                let launcher = Some(launcher);
                Self { launcher, place }
            }
            (Some(world_size), Some(rank), _) => Self::by_hand(world_size, rank),
            (Some(world_size @ ..=1), None, _) => Self::by_hand(world_size, 0),
            (Some(world_size), None, None) => match variables.number("RANK")? {
                Some(rank) => Self::by_hand(world_size, rank),
                None => Self::parent(world_size)?,
            },
            (Some(world_size), None, Some((_, place))) if place.world_size == 1 => {
                Self::parent(world_size)?
            }
            (Some(world_size), None, Some((launcher, place))) => {
                return Err(Error::bad_input(format!(
                    "--world-size is {world_size}, but {} gives {}\n  help: leave --world-size out",
                    launcher.name(),
                    place.world_size
                )));
            }
            (None, Some(rank), Some((launcher, place))) => {
                return Err(Error::bad_input(format!(
                    "--rank is {rank}, but {} gives {}\n  help: leave --rank out",
                    launcher.name(),
                    place.rank
                )));
            }
            (None, Some(rank), None) => match (variables.number("WORLD_SIZE")?, rank) {
                (Some(world_size), _) => Self::by_hand(world_size, rank),
                (None, 0) => Self::by_hand(1, 0),
                (None, _) => return Err(Error::bad_input("--rank needs --world-size")),
            },
            (None, None, _) => Self::by_hand(1, 0),
        };
        launch.check().map(|()| launch)
    }

    fn by_hand(world_size: usize, rank: usize) -> Self {
        let place = Place {
            rank,
            world_size,
            ..Place::default()
        };
        let launcher = None;
        Self { launcher, place }
    }

    fn parent(world_size: usize) -> Result<Self> {
        if world_size > MAX_STARTED_HERE {
            return Err(Error::bad_input(format!(
                "--world-size {world_size} without --rank would start more than {MAX_STARTED_HERE} processes on this host\n  help: give each process its --rank, or use a launcher"
            )));
        }
        let place = Place {
            rank: 0,
            world_size,
            local_rank: Some(0),
            local_size: Some(world_size),
            job: unique_name(),
        };
        let launcher = Some(Launcher::Parent);
        Ok(Self { launcher, place })
    }

    fn check(&self) -> Result<()> {
        let (rank, world_size) = (self.place.rank, self.place.world_size);
        let problem = match (self.place.local_rank, self.place.local_size) {
            _ if !(1..=MAX_PROCESSES).contains(&world_size) => {
                format!("the world size is {world_size}, and must be from 1 to {MAX_PROCESSES}")
            }
            _ if rank >= world_size => format!(
                "there is no rank {rank} in a world of {world_size}\n  help: ranks count from 0"
            ),
            (_, Some(size)) if !(1..=world_size).contains(&size) => {
                format!("this host cannot have {size} of the job's {world_size} processes")
            }
            (Some(rank), Some(size)) if rank >= size => {
                format!("there is no local rank {rank} among this host's {size} processes")
            }
            _ => return Ok(()),
        };
        Err(Error::bad_input(problem))
    }

    /// Whether the launcher says that the job's processes are all on this host.
    pub(crate) fn is_local(&self) -> bool {
        self.place.local_size == Some(self.place.world_size)
    }

    /// Where rank 0 listens under `env://`.
    pub(crate) fn master(&self, variables: &Variables) -> Result<Endpoint> {
        let host = match variables.text("MASTER_ADDR") {
            _ if self.is_local() => Some("127.0.0.1".into()),
            Some(host) => Some(host.trim_matches(['[', ']']).into()),
            None => slurm::first_host(variables)?,
        };
        let host = host.ok_or_else(|| {
            Error::bad_input(
                "nothing says where rank 0 runs\n  help: give --dist-url tcp://HOST:PORT or file://PATH, or set MASTER_ADDR",
            )
        })?;
        let port = match variables.number::<NonZeroU16>("MASTER_PORT")? {
            // Its agent listens on MASTER_PORT, and other agents often on the next few. This is
            // never that port, one of `slurm::port`'s, or one that Linux hands to clients.
            Some(port) if self.launcher == Some(Launcher::Torchrun) => 25000 + port.get() % 4000,
            Some(port) => port.get(),
            None => slurm::port(variables)?.unwrap_or(DEFAULT_PORT),
        };
        Ok(Endpoint { host, port })
    }
}

/// A name that no other job has.
pub(crate) fn unique_name() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

//! Who started this process, as its variables tell.

use super::{Variables, children, slurm};
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Launcher {
    /// Rank 0 of a job that `--world-size` alone asked for.
    Parent,
    Torchrun,
    /// A script that sets PyTorch's variables.
    Script,
    /// Open MPI's.
    Mpirun,
    /// Hydra, the `mpiexec` of MPICH and Intel MPI.
    Mpiexec,
    Srun,
}

/// The variables through which a launcher tells a process its place.
struct Names {
    rank: &'static str,
    world_size: &'static [&'static str],
    local_rank: &'static str,
    local_size: &'static [&'static str],
    /// Together they tell the job from any other.
    job: &'static [&'static str],
}

/// A process's place in its job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    pub(crate) local_rank: Option<usize>,
    pub(crate) local_size: Option<usize>,
    /// The same in all of a job's processes. It is empty when nothing tells jobs apart.
    pub(crate) job: String,
}

impl Launcher {
    /// The innermost first: any of them may run inside those after it.
    const ALL: [Self; 6] = [
        Self::Parent,
        Self::Torchrun,
        Self::Script,
        Self::Mpirun,
        Self::Mpiexec,
        Self::Srun,
    ];

    pub(super) fn find(variables: &Variables) -> Result<Option<(Self, Place)>> {
        for launcher in Self::ALL {
            if let Some(place) = launcher.place(variables)? {
                return Ok(Some((launcher, place)));
            }
        }
        Ok(None)
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Parent => "rank 0",
            Self::Torchrun => "torchrun",
            Self::Script => "the environment",
            Self::Mpirun => "mpirun",
            Self::Mpiexec => "mpiexec",
            Self::Srun => "srun",
        }
    }

    fn names(self) -> Names {
        let pytorch = |job| Names {
            rank: "RANK",
            world_size: &["WORLD_SIZE"],
            local_rank: "LOCAL_RANK",
            local_size: &["LOCAL_WORLD_SIZE"],
            job,
        };
        match self {
            Self::Parent => pytorch(&[children::JOB]),
            Self::Torchrun => pytorch(&["TORCHELASTIC_RUN_ID", "MASTER_PORT"]),
            Self::Script => pytorch(&[]),
            Self::Mpirun => Names {
                rank: "OMPI_COMM_WORLD_RANK",
                world_size: &["OMPI_COMM_WORLD_SIZE"],
                local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
                local_size: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
                job: &["PMIX_NAMESPACE"],
            },
            Self::Mpiexec => Names {
                rank: "PMI_RANK",
                world_size: &["PMI_SIZE"],
                local_rank: "MPI_LOCALRANKID",
                local_size: &["MPI_LOCALNRANKS"],
                job: &[],
            },
            Self::Srun => Names {
                rank: "SLURM_PROCID",
                world_size: slurm::TASKS,
                local_rank: "SLURM_LOCALID",
                local_size: &[],
                job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
            },
        }
    }

    fn place(self, variables: &Variables) -> Result<Option<Place>> {
        let names = self.names();
        let is_there = match self {
            Self::Parent | Self::Torchrun => variables.text(names.job[0]).is_some(),
            Self::Script | Self::Mpirun => true,
            // `srun --mpi=pmi2` sets the same rank and size, even for an interactive shell.
            Self::Mpiexec => {
                variables.text(names.local_rank).is_some()
                    || variables.text("SLURM_STEP_ID").is_none()
            }
            Self::Srun => slurm::is_task(variables)?,
        };
        // A batch script often exports a world size for its steps, which alone makes no rank.
        let is_set = |name: &&str| variables.text(name).is_some();
        if !(is_there && is_set(&names.rank) && names.world_size.iter().any(is_set)) {
            return Ok(None);
        }
        let world_size = variables.first_number(names.world_size)?.unwrap_or(1);
        let local_size = match self {
            Self::Srun => {
                let nodes = variables.first_number(&["SLURM_STEP_NUM_NODES", "SLURM_NNODES"])?;
                (nodes == Some(1)).then_some(world_size)
            }
            _ => variables.first_number(names.local_size)?,
        };
        let job = names.job.iter().filter_map(|name| variables.text(name));
        Ok(Some(Place {
            rank: variables.number(names.rank)?.unwrap_or(0),
            world_size,
            local_rank: variables.number(names.local_rank)?,
            local_size,
            job: job.collect::<Vec<_>>().join("."),
        }))
    }
}

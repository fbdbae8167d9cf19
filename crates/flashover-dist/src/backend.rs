//! What carries data between processes.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// The library through which processes talk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// MPI under the `mpirun` of the MPI that is built in. Otherwise Gloo if that is built in, and
    /// else [`Nccl`](Self::Nccl).
    #[default]
    Auto,
    /// Gloo, over TCP. It needs the feature `gloo`.
    Gloo,
    /// MPI, under `mpirun` or `srun`. It needs the feature `mpi`.
    Mpi,
    /// NCCL sums between NVIDIA's cards, and all else goes over TCP. It is in every build.
    ///
    /// This crate holds the part on the host, which needs neither a card nor NCCL's library.
    Nccl,
}

impl Backend {
    const ALL: [Self; 4] = [Self::Auto, Self::Gloo, Self::Mpi, Self::Nccl];

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Gloo => "gloo",
            Self::Mpi => "mpi",
            Self::Nccl => "nccl",
        }
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut all = Self::ALL.into_iter();
        let found = all.find(|backend| backend.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            Error::bad_input(format!(
                "there is no backend {text:?}\n  help: write auto, gloo, mpi or nccl"
            ))
        })
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

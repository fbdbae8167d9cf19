//! Collectives between the ranks of a training job.
//!
//! A rank is a thread or a process, and reaches the others through a [`Collective`]. [`replicas`]
//! makes one for each thread of a process. A [`Job`] joins the processes that a launcher started,
//! through the engine that its [`Backend`] chooses:
//!
//! | Engine | Feature | Backend |
//! |---|---|---|
//! | `tcp`, this crate's own | none | [`Backend::Nccl`] |
//! | `gloo` | `gloo` | [`Backend::Gloo`] |
//! | `mpi` | `mpi` | [`Backend::Mpi`] |
//!
//! All of a job's processes must use the same. None checks who it talks to, nor encrypts: they are
//! for a trusted network. On Linux, `GLOO_SOCKET_IFNAME` names the interface for `tcp` and `gloo`.
//!
//! ```
//! use flashover_dist::{Job, replicas};
//!
//! // `None` here. Under torchrun, mpirun or srun, the sums also span the other processes.
//! let member = Job::default().join()?;
//! let across = member.as_ref().map(|member| member.collective());
//! std::thread::scope(|scope| {
//!     for collective in replicas(2, across) {
//!         scope.spawn(move || {
//!             let mut values = [1.0_f32, 2.0];
//!             collective.all_reduce(values.as_mut_slice().into()).unwrap();
//!             assert_eq!(values, [2.0, 4.0]);
//!         });
//!     }
//! });
//! member.map_or(Ok(()), |member| member.finish())?;
//! # Ok::<(), flashover_dist::Error>(())
//! ```

#![deny(unsafe_code)]

mod backend;
mod collective;
mod connect;
mod error;
mod gather;
#[cfg(feature = "gloo")]
mod gloo;
mod job;
mod launch;
mod meeting;
mod member;
#[cfg(feature = "mpi")]
mod mpi;
mod number;
mod rendezvous;
mod system;
mod tcp;
mod threads;
mod url;

pub use backend::Backend;
pub use collective::{Collective, Values};
pub use error::{Error, Result};
pub use half::bf16;
pub use job::Job;
#[doc(hidden)]
pub use launch::relaunch_as;
pub use member::Member;
pub use rendezvous::{Rendezvous, Seat};
pub use threads::replicas;
pub use url::Url;

/// Locks `mutex` even after a panic, which is when the other ranks most need to be told.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Has a property test try the same cases in every run.
#[cfg(test)]
fn same_cases() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

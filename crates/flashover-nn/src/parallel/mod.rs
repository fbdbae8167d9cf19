//! What a replica exchanges with the others within a step: gradients, and batch norm's statistics.
//!
//! A trainer [enters](Replica::enter) its replica for each batch. Optimizers and layers find it on
//! their thread, so a task's own steps need not know of it.

mod bucket;
mod cards;
mod exchange;
mod joint;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::device::cuda::{Card, Group};
use crate::state::Weights;
use crate::{Error, Result};
pub use bucket::Bucket;
use bucket::Courier;
pub(crate) use cards::CardSums;
pub(crate) use exchange::{Leaf, claim, node_of};
pub(crate) use joint::{Joint, sharing_statistics};

/// The other replicas. Once a call has failed, every later one must fail at once.
pub trait Peers: Send + Sync {
    /// Sums `bucket` over all replicas. It runs on a thread of its own, beside [`sum`](Self::sum).
    fn reduce(&self, bucket: &mut Bucket) -> Result<(), String>;

    /// Sums a few `values` over all replicas.
    fn sum(&self, values: &mut [f64]) -> Result<(), String>;

    /// This replica's card and its group, if NCCL sums in place of [`reduce`](Self::reduce).
    fn cards(&self) -> Option<(Card, Arc<dyn Group>)> {
        None
    }
}

/// One of several replicas that train together.
pub struct Replica {
    peers: Arc<dyn Peers>,
    courier: Courier,
    bucket_len: usize,
    shares_statistics: bool,
    /// Its share of the samples in the batches that all are working on.
    weight: Cell<f64>,
    waited: Cell<Duration>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Replica>>> = const { RefCell::new(None) };
}

pub(crate) fn current() -> Option<Rc<Replica>> {
    CURRENT.with_borrow(Clone::clone)
}

impl Replica {
    /// One that sends gradients in buckets of about `bucket_len` values.
    pub fn new(
        peers: Arc<dyn Peers>,
        bucket_len: usize,
        shares_statistics: bool,
    ) -> Result<Rc<Self>> {
        Ok(Rc::new(Self {
            courier: Courier::start(&peers)?,
            peers,
            bucket_len,
            shares_statistics,
            weight: Cell::new(1.0),
            waited: Cell::default(),
        }))
    }

    /// Makes it this thread's, for a batch that holds the share `weight` of all replicas' samples.
    pub fn enter(self: &Rc<Self>, weight: f64) -> Entered {
        self.weight.set(weight);
        Entered(CURRENT.replace(Some(self.clone())))
    }

    /// How long it has waited for buckets since the last call.
    pub fn take_waited(&self) -> Duration {
        self.waited.take()
    }

    pub(crate) fn weight(&self) -> f64 {
        self.weight.get()
    }

    /// The mean of `value` over the samples of all replicas.
    pub(crate) fn mean(&self, value: f64) -> Result<f64> {
        let mut weighted = [value * self.weight()];
        self.peers.sum(&mut weighted).map_err(Error::failure)?;
        Ok(weighted[0])
    }

    fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        let (started, _span) = (Instant::now(), flashover_profile::span("gradients wait"));
        let outcome = wait();
        self.waited.update(|waited| waited + started.elapsed());
        outcome
    }
}

/// A hash of the bits of the parameters that `module` trains.
pub fn fingerprint(module: &dyn Weights) -> u64 {
    let mut hash = 0_u64;
    module.read_values(&mut |_, is_trained, values| {
        if is_trained {
            let mix =
                |hash: u64, value: &f32| hash.rotate_left(7).wrapping_add(value.to_bits().into());
            hash = values.read().iter().fold(hash, mix);
        }
    });
    hash
}

/// Leaves the [`Replica`] when it is dropped.
#[must_use = "the replica is this thread's only as long as this value lives"]
pub struct Entered(Option<Rc<Replica>>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

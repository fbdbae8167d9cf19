//! A replica's view of the others, and what they tell each other between steps.
//!
//! Every call here is made by all replicas, in the same order.

mod neighbours;
mod peers;
mod sameness;
mod strategy;
mod threads;

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use flashover_data::Pass;
use flashover_dist::Collective;
use flashover_nn::device::cuda::Group;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Output, Result};
pub use flashover_nn::parallel::Bucket;
use neighbours::Neighbours;
pub use strategy::{DataParallel, Strategy};
pub(crate) use threads::{Work, run_replicas};

/// All the replicas of a run. The default is one that is alone.
#[derive(Clone, Default)]
pub(crate) struct Ranks(Option<Arc<Team>>);

struct Team {
    all: Arc<dyn Collective>,
    /// The first replica of each process, if this is one.
    firsts: Ranks,
    neighbours: Neighbours,
    /// Why it can no longer communicate.
    failure: OnceLock<String>,
    waited: Mutex<Duration>,
    /// That of the cards, while a fit has one.
    group: Mutex<Option<Weak<dyn Group>>>,
}

impl Team {
    /// Makes one `call`. After a failure, no other is tried.
    fn try_to<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if let Some(failure) = self.failure.get() {
            return Err(anyhow!("{failure}"));
        }
        call().inspect_err(|error| self.fail(format!("{error:#}")))
    }

    /// Like [`try_to`](Self::try_to), for a call that the loop has to wait for.
    fn call<T>(&self, call: impl FnOnce(&dyn Collective) -> Result<T>) -> Result<T> {
        let (started, _span) = (Instant::now(), flashover_profile::span("other ranks"));
        let outcome = self.try_to(|| call(&*self.all));
        *self.waited.lock().unwrap_or_else(PoisonError::into_inner) += started.elapsed();
        outcome
    }

    fn fail(&self, failure: String) {
        self.failure.get_or_init(|| failure);
        self.neighbours.leave();
        self.all.abort();
        // Otherwise the card would wait for the timeout, in a sum that a dead rank never joins.
        if let Some(group) = self.group().as_ref().and_then(Weak::upgrade) {
            group.abort();
        }
    }

    fn group(&self) -> MutexGuard<'_, Option<Weak<dyn Group>>> {
        self.group.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ranks {
    /// Processes with one replica each.
    pub fn of(processes: Option<Arc<dyn Collective>>) -> Self {
        let team = |all| Self::team(all, Self::default(), Neighbours::default());
        processes.map(team).unwrap_or_default()
    }

    fn team(all: Arc<dyn Collective>, firsts: Self, neighbours: Neighbours) -> Self {
        Self(Some(Arc::new(Team {
            all,
            firsts,
            neighbours,
            failure: OnceLock::new(),
            waited: Mutex::default(),
            group: Mutex::default(),
        })))
    }

    pub fn rank(&self) -> usize {
        self.0.as_ref().map_or(0, |team| team.all.rank())
    }

    pub fn world(&self) -> usize {
        self.0.as_ref().map_or(1, |team| team.all.world_size())
    }

    /// Whether it is the first replica of its process.
    pub fn is_first(&self) -> bool {
        (self.0.as_ref()).is_none_or(|team| team.neighbours.is_first())
    }

    /// The replicas that run callbacks, which are the first of each process.
    pub fn firsts(&self) -> &Self {
        match &self.0 {
            Some(team) if !team.neighbours.is_empty() => &team.firsts,
            _ => self,
        }
    }

    /// This replica's part of `pass`.
    pub fn shard(&self, pass: Pass) -> Pass {
        pass.shard(self.rank(), self.world())
    }

    /// Has the others fail, instead of waiting for this replica.
    pub fn abort(&self) {
        if let Some(team) = &self.0 {
            team.fail(format!("rank {} has failed", self.rank()));
        }
    }

    /// How long its calls have taken since this was last asked.
    pub fn take_waited(&self) -> Duration {
        let waited = self.0.as_ref().and_then(|team| team.waited.lock().ok());
        waited.map_or(Duration::ZERO, |mut it| std::mem::take(&mut it))
    }

    /// For each of `flags`, whether it holds on any rank.
    pub fn any<const N: usize>(&self, flags: [bool; N]) -> Result<[bool; N]> {
        let mut counts = flags.map(f64::from);
        if let Some(team) = &self.0 {
            team.call(|all| Ok(all.all_reduce((&mut counts[..]).into())?))?;
        }
        Ok(counts.map(|count| count > 0.0))
    }

    /// Waits for all to get here.
    pub fn barrier(&self) -> Result<()> {
        self.any([false]).map(drop)
    }

    /// Each rank's `value`, in order.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        let Some(team) = &self.0 else {
            return Ok(vec![value]);
        };
        let own = serde_json::to_vec(&value)?;
        let all = team.call(|all| Ok(all.all_gather(&own)?))?;
        let parse = |bytes: Vec<u8>| Ok(serde_json::from_slice(&bytes)?);
        all.into_iter().map(parse).collect()
    }

    /// The `value` of rank 0.
    pub fn follow<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<T> {
        let mut all = self.all_gather(Vec::from_iter((self.rank() == 0).then_some(value)))?;
        Ok(all.swap_remove(0).swap_remove(0))
    }

    /// One batch's output of each replica of this process.
    pub fn share_output(&self, own: Output) -> Result<Vec<Output>> {
        match &self.0 {
            Some(team) if !team.neighbours.is_empty() => team.call(|_| team.neighbours.share(own)),
            _ => Ok(vec![own]),
        }
    }
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank(), self.world())
    }
}

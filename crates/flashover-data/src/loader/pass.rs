//! Which samples one rank reads in one epoch, and in what order.

use std::iter::{Skip, StepBy};
use std::ops::Range;

use rand::seq::SliceRandom;

use super::Settings;
use crate::random::{Stream, generator};

/// One pass over a data set, as one rank sees it.
///
/// All ranks share one order of the samples and take from it in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pass {
    pub(super) seed: u64,
    pub(super) epoch: usize,
    position: usize,
    rank: usize,
    world: usize,
    equal_batches: bool,
}

/// One rank's batches. A *turn* is a place in its list of samples.
#[derive(Clone, Copy)]
pub(super) struct Batching {
    pub batches: usize,
    /// The size of a full batch.
    pub size: usize,
    pass: Pass,
    len: usize,
    /// The position at which the last batch begins, if the one before has left it some samples.
    last_start: Option<usize>,
}

impl Batching {
    /// The positions in the epoch that all ranks together read for `batch`. They depend on the
    /// global batch size alone, so that any number of ranks take the same steps.
    pub fn positions(&self, batch: usize) -> Range<usize> {
        let step = self.size.saturating_mul(self.pass.world);
        let start = |batch: usize| match self.last_start {
            Some(start) if batch + 1 == self.batches => start,
            _ => (self
                .pass
                .position
                .saturating_add(batch.saturating_mul(step)))
            .min(self.len),
        };
        start(batch)..start(batch + 1)
    }

    /// This rank's part of the [`positions`](Self::positions) of `batch`.
    fn own(&self, batch: usize) -> StepBy<Skip<Range<usize>>> {
        (self.positions(batch).skip(self.pass.rank)).step_by(self.pass.world)
    }

    /// Only the last two batches may be short, and one without samples has a filler.
    pub fn turns(&self, batch: usize) -> Range<usize> {
        let count = |batch| self.own(batch).len().max(1);
        let start = (batch.checked_sub(1)).map_or(0, |before| before * self.size + count(before));
        start..start + count(batch)
    }

    /// This rank's share of the samples that all ranks read for `batch`.
    pub fn weight(&self, batch: usize) -> f64 {
        self.own(batch).len() as f64 / self.positions(batch).len() as f64
    }

    /// The indices that this rank reads, in order.
    pub fn indices(&self, shuffle: bool) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.len).collect();
        if shuffle {
            let Pass { seed, epoch, .. } = self.pass;
            order.shuffle(&mut generator(Stream::Order, seed, epoch, 0));
        }
        let positions = (0..self.batches).flat_map(|batch| {
            // A filler is one of its step's own samples, which suits statistics that ranks share.
            let filler = (self.own(batch).len() == 0).then(|| self.positions(batch).end - 1);
            self.own(batch).chain(filler)
        });
        positions.map(|position| order[position]).collect()
    }
}

impl Pass {
    /// A training epoch. Every rank gets as many batches as the others, since they step together.
    /// One that has no sample left for a step gets a batch whose
    /// [`weight`](super::Loaded::weight) is 0.
    pub fn training(seed: u64, epoch: usize) -> Self {
        Self {
            seed,
            epoch,
            position: 0,
            rank: 0,
            world: 1,
            equal_batches: true,
        }
    }

    /// An evaluation. The ranks together read each sample once, so a rank may get none.
    pub fn evaluation() -> Self {
        Self {
            equal_batches: false,
            ..Self::training(0, 0)
        }
    }

    /// Skips the first `position` samples of the epoch, counted over all ranks.
    /// [`Loaded::position`](super::Loaded::position) gives the value to resume from.
    #[must_use]
    pub fn start_at(self, position: usize) -> Self {
        Self { position, ..self }
    }

    /// Reads the share of `rank` among `world` ranks.
    ///
    /// # Panics
    /// If `rank` is not below `world`.
    #[must_use]
    pub fn shard(self, rank: usize, world: usize) -> Self {
        assert!(rank < world, "rank {rank} is not one of {world} ranks");
        Self {
            rank,
            world,
            ..self
        }
    }

    /// How this rank's part of `len` samples is cut into batches.
    pub(super) fn batching(&self, len: usize, settings: &Settings) -> Batching {
        let (left, size) = (len.saturating_sub(self.position), settings.batch_size);
        let own = left.saturating_sub(self.rank).div_ceil(self.world);
        let step = size.saturating_mul(self.world);
        let batches = match (self.equal_batches, settings.drop_last) {
            (true, true) => left / step,
            (true, false) => left.div_ceil(step),
            (false, true) => own / size,
            (false, false) => own.div_ceil(size),
        };
        let rest = left % step;
        let is_tiny = left > step && (1..=step / 3).contains(&rest);
        let is_evened = is_tiny && self.equal_batches && settings.even_last && !settings.drop_last;
        Batching {
            batches,
            size,
            pass: *self,
            len,
            last_start: is_evened.then(|| len - (step + rest) / 2),
        }
    }
}

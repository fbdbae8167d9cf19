//! Which samples one rank reads in one epoch, and in what order.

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
pub(super) struct Cuts {
    pub samples: usize,
    pub batches: usize,
    /// That of a full batch.
    pub size: usize,
    /// The first turn of the last batch. All others begin at multiples of the size.
    last_start: usize,
}

impl Cuts {
    /// The turns that all ranks have for `batch`. The last batch may not fill them.
    pub fn turns(&self, batch: usize) -> Range<usize> {
        match batch + 1 < self.batches {
            true => batch * self.size..self.last_start.min((batch + 1) * self.size),
            false => self.last_start..self.last_start + self.size,
        }
    }
}

impl Pass {
    /// A training epoch. Every rank gets as many batches as the others, since they step together.
    /// One that has no sample left for the last step gets a batch whose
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
    pub(super) fn cuts(&self, len: usize, settings: &Settings) -> Cuts {
        let (left, size) = (len.saturating_sub(self.position), settings.batch_size);
        let own = self.own_samples(len);
        let step = size.saturating_mul(self.world);
        let (full_steps, rest) = (left / step, left % step);
        let is_tiny = full_steps > 0 && (1..=step / 3).contains(&rest);
        if self.equal_batches && settings.even_last && !settings.drop_last && is_tiny {
            let half = (step + rest).div_ceil(2 * self.world);
            if half < size {
                return Cuts {
                    samples: own,
                    batches: full_steps + 1,
                    size,
                    last_start: (full_steps - 1) * size + half,
                };
            }
        }
        let samples = match (self.equal_batches, settings.drop_last) {
            (true, true) => full_steps * size,
            (false, true) => own / size * size,
            (true, false) if own.is_multiple_of(size) => left.div_ceil(self.world),
            (_, false) => own,
        };
        let batches = samples.div_ceil(size);
        Cuts {
            samples,
            batches,
            size,
            last_start: batches.saturating_sub(1) * size,
        }
    }

    fn own_samples(&self, len: usize) -> usize {
        let left = len.saturating_sub(self.position);
        left.saturating_sub(self.rank).div_ceil(self.world)
    }

    /// The indices that this rank reads, in order.
    pub(super) fn indices(&self, len: usize, settings: &Settings) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        if settings.shuffle {
            order.shuffle(&mut generator(Stream::Order, self.seed, self.epoch, 0));
        }
        // A filler is one of its step's own samples, which statistics shared with the others suit.
        let index = |turn| order[(self.position_after(turn, len) + self.rank).min(len - 1)];
        (0..self.cuts(len, settings).samples).map(index).collect()
    }

    /// The position once every rank has had so many more `turns`.
    pub(super) fn position_after(&self, turns: usize, len: usize) -> usize {
        let samples = turns.saturating_mul(self.world);
        self.position.saturating_add(samples).min(len)
    }

    /// This rank's share of the samples that all ranks read in these `turns`.
    pub(super) fn weight(&self, turns: Range<usize>, len: usize) -> f64 {
        let own = self.own_samples(len).min(turns.end) - turns.start;
        let all = self.position_after(turns.end, len) - self.position_after(turns.start, len);
        own as f64 / all as f64
    }
}

//! How the training data divides into batches and steps.

use flashover_data::Pass;
use flashover_nn::optim::Progress;

use super::erased::{AnyLoader, Batches};
use super::settings::DEFAULT_EPOCHS;
use super::{Limit, Settings};
use crate::Result;
use crate::checkpoint::Position;
use crate::error::require;
use crate::ranks::Ranks;

/// The position is kept in samples, and everything here is derived from it. That lets the batch
/// size change when a run is resumed.
pub(super) struct Plan<'a> {
    loader: &'a dyn AnyLoader,
    ranks: Ranks,
    /// The batches in an epoch, and how many more the limit leaves out.
    pub batches: usize,
    left_out: usize,
    accumulate: usize,
    total_steps: u64,
}

impl<'a> Plan<'a> {
    pub fn new(loader: &'a dyn AnyLoader, ranks: &Ranks, settings: &Settings) -> Result<Self> {
        let all = loader.count(ranks.shard(Pass::training(0, 0)));
        let (samples, batch_size) = loader.sizes();
        let batch_size = batch_size.saturating_mul(ranks.world());
        require!(samples > 0, "the training set is empty");
        require!(
            all > 0,
            "the training set's {samples} samples do not fill a batch of {batch_size}, and the last batch is dropped\n  \
             help: lower the batch size, or keep the last batch"
        );
        let batches = settings.train_batches.of(all);
        require!(
            batches > 0,
            "limit_train_batches leaves nothing to train on"
        );
        let steps = batches.div_ceil(settings.accumulate) as u64;
        let total_steps = match (settings.max_epochs, settings.max_steps) {
            (None, Some(max_steps)) => max_steps,
            (epochs, _) => steps.saturating_mul(epochs.unwrap_or(DEFAULT_EPOCHS) as u64),
        };
        Ok(Self {
            loader,
            ranks: ranks.clone(),
            batches,
            left_out: all - batches,
            accumulate: settings.accumulate,
            total_steps,
        })
    }

    /// The samples in the data set, and in a rank's full batch.
    pub fn sizes(&self) -> (usize, usize) {
        self.loader.sizes()
    }

    pub fn batches_left(&self, position: &Position) -> usize {
        self.loader
            .count(self.pass(0, position))
            .saturating_sub(self.left_out)
    }

    /// Whether the run has taken all the steps that its schedules span.
    pub fn is_done(&self, position: &Position) -> bool {
        self.progress(position).step + position.skipped >= self.total_steps
    }

    /// The batches of the next step.
    pub fn window(&self, position: &Position) -> usize {
        self.batches_left(position).min(self.accumulate)
    }

    /// Whether the last step has reached a multiple of `interval` batches. They count from the
    /// start of the epoch, or from that of the run if an epoch has fewer.
    pub fn has_passed(&self, interval: Limit, position: &Position) -> bool {
        let (interval, start) = match interval {
            Limit::Count(count) if count > self.batches => {
                (count, position.epoch.saturating_mul(self.batches))
            }
            _ => (interval.of(self.batches), 0),
        };
        let done = self.batches - self.batches_left(position);
        let before = done.saturating_sub(1) / self.accumulate * self.accumulate;
        start.saturating_add(done) / interval > start.saturating_add(before) / interval
    }

    /// Where schedules stand. A skipped step does not move them.
    pub fn progress(&self, position: &Position) -> Progress {
        let steps = |batches: usize| batches.div_ceil(self.accumulate) as u64;
        let per_epoch = steps(self.batches);
        let done = per_epoch - steps(self.batches_left(position));
        Progress::new(
            per_epoch
                .saturating_mul(position.epoch as u64)
                .saturating_add(done)
                .saturating_sub(position.skipped),
            per_epoch,
            self.total_steps,
        )
    }

    /// Starts loading the rest of the epoch.
    pub fn start(&self, seed: u64, position: &Position) -> Batches {
        self.loader.start(self.pass(seed, position))
    }

    fn pass(&self, seed: u64, position: &Position) -> Pass {
        (self.ranks).shard(Pass::training(seed, position.epoch).start_at(position.samples))
    }
}

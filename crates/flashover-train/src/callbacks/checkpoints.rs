//! Checkpoints beyond the last one, which the trainer keeps itself.

use std::mem;

use flashover_nn::optim::Monitor;
use flashover_nn::state::StateDict;
use serde::{Deserialize, Serialize};

use super::{Callback, load_json, save_json};
use crate::error::{require, warn};
use crate::run_folder::BEST;
use crate::{Context, Event, Result};

/// Keeps the checkpoint with the best value of a metric as `best.safetensors`.
#[derive(Debug)]
pub struct BestCheckpoint {
    monitor: Monitor,
    top_k: usize,
    final_margin: Option<f64>,
    /// Best first.
    kept: Vec<Kept>,
    is_restored: bool,
    warned: bool,
}

/// A checkpoint's value, its step, and the loss that breaks a tie, which format 1 lacks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Kept(f64, u64, #[serde(default)] Option<f64>);

const TIE_BREAKER: &str = "val_loss";

impl BestCheckpoint {
    /// Follows `monitor`. Of equal values the one with the lower `val_loss` wins, or else the
    /// first. One that is not finite never does.
    pub fn new(monitor: Monitor) -> Self {
        Self {
            monitor,
            top_k: 1,
            final_margin: None,
            kept: Vec::new(),
            is_restored: false,
            warned: false,
        }
    }

    /// With `k` above 1, also keeps the best `k` as `step-N.safetensors`.
    #[must_use]
    pub fn top_k(mut self, k: usize) -> Self {
        self.top_k = k;
        self
    }

    /// Compares only the run's first validation with its final one, which wins unless it is worse
    /// by more than `margin`.
    ///
    /// On little validation data, the best of many epochs is mostly the luckiest. Use it with
    /// [`validate_first`](crate::TrainerBuilder::validate_first), and without `top_k`.
    #[must_use]
    pub fn final_margin(mut self, margin: f64) -> Self {
        self.final_margin = Some(margin);
        self
    }

    fn beats(&self, Kept(value, _, loss): Kept, Kept(other, _, other_loss): Kept) -> bool {
        // Equal counts of right answers can give means that differ in their last digits.
        match (
            (value - other).abs() <= 1e-9 * other.abs(),
            loss.zip(other_loss),
        ) {
            (true, losses) => losses.is_some_and(|(loss, other)| loss < other),
            (false, _) => self.monitor.improves(value, Some(other), 0.0),
        }
    }

    fn rank(&mut self, value: f64, context: &mut Context) {
        let loss = context
            .metrics()
            .get(TIE_BREAKER)
            .filter(|it| it.is_finite());
        let step = context.global_step();
        let new = Kept(value, step, loss);
        let rank = self.kept.partition_point(|&kept| match self.final_margin {
            Some(margin) => {
                !context.shared.is_final || self.monitor.improves(kept.0, Some(value), margin)
            }
            None => !self.beats(new, kept),
        });
        if !value.is_finite() || rank >= self.top_k {
            return;
        }
        self.kept.insert(rank, new);
        let dropped = self.kept.split_off(self.top_k.min(self.kept.len()));
        if rank == 0 {
            context.save_checkpoint(BEST);
        }
        if self.top_k > 1 {
            let name = |step| format!("step-{step}");
            context.save_checkpoint(name(step));
            context
                .shared
                .to_remove
                .extend(dropped.into_iter().map(|kept| name(kept.1)));
        }
    }
}

impl Callback for BestCheckpoint {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        match event {
            Event::FitStart => {
                require!(self.top_k > 0, "top_k must be at least 1");
                let keeps_one = self.top_k == 1 || self.final_margin.is_none();
                require!(
                    keeps_one,
                    "final_margin keeps one checkpoint, so top_k must be 1"
                );
                // Without a restored state, the run has followed another metric so far.
                let is_comparable =
                    mem::take(&mut self.is_restored) && !context.has_new_validation();
                let shared = &mut *context.shared;
                shared.sets_best_aside |= shared.same_folder && !is_comparable;
                if !shared.same_folder || !is_comparable {
                    self.kept.clear();
                }
            }
            Event::MetricsReady => match context.metrics().monitored(self.monitor.name()) {
                Ok(value) => self.rank(value, context),
                Err(_) if self.warned => {}
                Err(error) => {
                    warn(format_args!("no best checkpoint is kept: {error}"));
                    self.warned = true;
                }
            },
            Event::FitEnd => context.shared.best = self.kept.first().map(|kept| kept.0),
            _ => {}
        }
        Ok(())
    }

    fn name(&self) -> String {
        format!("BestCheckpoint({})", self.monitor.name())
    }

    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        save_json(&self.kept, state)
    }

    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        (self.kept, self.is_restored) = (load_json(state)?, true);
        Ok(())
    }
}

/// Keeps epochs 0 to 9 and then 19, 29 and so on, each as `epoch-N.safetensors`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct GatherCheckpoints;

impl GatherCheckpoints {
    /// Keeps each of the first ten epochs, and then every tenth.
    pub fn new() -> Self {
        Self
    }
}

impl Callback for GatherCheckpoints {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        let epoch = context.epoch();
        if event == Event::EpochEnd && (epoch < 10 || (epoch + 1).is_multiple_of(10)) {
            context.save_checkpoint(format!("epoch-{epoch}"));
        }
        Ok(())
    }
}

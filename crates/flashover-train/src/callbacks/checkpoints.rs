//! Checkpoints beyond the last one, which the trainer keeps itself.

use flashover_nn::optim::Monitor;
use flashover_nn::state::StateDict;

use super::{Callback, load_json, save_json};
use crate::error::{require, warn};
use crate::run_folder::BEST;
use crate::{Context, Event, Result};

/// Keeps the checkpoint with the best value of a metric as `best.safetensors`.
#[derive(Debug)]
pub struct BestCheckpoint {
    monitor: Monitor,
    top_k: usize,
    /// The value and the step of each kept checkpoint, best first.
    kept: Vec<(f64, u64)>,
    warned: bool,
}

impl BestCheckpoint {
    /// Follows `monitor`. Of equal values the first wins, and one that is not finite never does.
    pub fn new(monitor: Monitor) -> Self {
        Self {
            monitor,
            top_k: 1,
            kept: Vec::new(),
            warned: false,
        }
    }

    /// With `k` above 1, also keeps the best `k` as `step-N.safetensors`.
    #[must_use]
    pub fn top_k(mut self, k: usize) -> Self {
        self.top_k = k;
        self
    }

    fn rank(&mut self, value: f64, context: &mut Context) {
        let rank = self
            .kept
            .partition_point(|&(kept, _)| !self.monitor.improves(value, Some(kept), 0.0));
        if !value.is_finite() || rank >= self.top_k {
            return;
        }
        let step = context.global_step();
        self.kept.insert(rank, (value, step));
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
                .extend(dropped.into_iter().map(|(_, step)| name(step)));
        }
    }
}

impl Callback for BestCheckpoint {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        match event {
            Event::FitStart => {
                require!(self.top_k > 0, "top_k must be at least 1");
                if !context.shared.same_folder {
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
            Event::FitEnd => context.shared.best = self.kept.first().map(|&(value, _)| value),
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
        self.kept = load_json(state)?;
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

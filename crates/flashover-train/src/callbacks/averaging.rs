//! Averaging the weights over steps.

use flashover_nn::state::StateDict;

use super::{Callback, load_json, save_json};
use crate::error::require;
use crate::{Context, Event, Result};

/// Keeps an average of the parameters and float buffers, updated after every step that is taken.
///
/// The average is what a fit validates and returns, and what its checkpoints give for evaluation.
#[derive(Debug)]
pub struct WeightAveraging {
    decay: Option<f64>,
    start_epoch: usize,
    updates: u64,
}

impl WeightAveraging {
    /// An exponential moving average that keeps the share `decay` of itself at each step.
    ///
    /// It warms up, or a short run would end near its first weights: after n steps it keeps no more
    /// than (1 + n) / (10 + n).
    pub fn ema(decay: f64) -> Self {
        Self {
            decay: Some(decay),
            start_epoch: 0,
            updates: 0,
        }
    }

    /// The plain mean over steps, as in stochastic weight averaging.
    pub fn mean() -> Self {
        Self {
            decay: None,
            ..Self::ema(0.0)
        }
    }

    /// Leaves out the epochs before `epoch`.
    #[must_use]
    pub fn start_epoch(mut self, epoch: usize) -> Self {
        self.start_epoch = epoch;
        self
    }
}

impl Callback for WeightAveraging {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        match event {
            Event::FitStart => {
                let decay = self.decay.unwrap_or(0.0);
                require!(
                    (0.0..1.0).contains(&decay),
                    "the average's decay must be at least 0 and below 1, not {decay}"
                );
                require!(
                    !context.shared.averaging,
                    "a fit can keep only one average of its weights"
                );
                context.shared.averaging = true;
                if context.shared.average.is_none() {
                    self.updates = 0;
                }
            }
            Event::StepEnd if context.epoch() >= self.start_epoch && !context.was_skipped() => {
                self.updates += 1;
                let updates = self.updates as f64;
                let share = match self.decay {
                    Some(decay) => 1.0 - decay.min((1.0 + updates) / (10.0 + updates)),
                    None => 1.0 / updates,
                };
                let weights = context.weights();
                context
                    .shared
                    .average
                    .get_or_insert_default()
                    .update(weights, share);
            }
            _ => {}
        }
        Ok(())
    }

    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        save_json(&self.updates, state)
    }

    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        self.updates = load_json(state)?;
        Ok(())
    }
}

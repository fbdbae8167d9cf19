//! Ending a fit that has stopped improving.

use flashover_nn::optim::Monitor;
use flashover_nn::state::StateDict;
use serde::{Deserialize, Serialize};

use super::{Callback, load_json, save_json};
use crate::{Context, Event, Result, StopReason};

/// Ends the fit once a metric has not improved for some validations in a row.
#[derive(Debug)]
pub struct EarlyStopping {
    monitor: Monitor,
    patience: usize,
    min_delta: f64,
    min_epochs: usize,
    seen: Seen,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Seen {
    best: Option<f64>,
    waited: usize,
}

impl EarlyStopping {
    /// Stops after `patience` validations without a better value. NaN counts as no better.
    pub fn new(monitor: Monitor, patience: usize) -> Self {
        Self {
            monitor,
            patience,
            min_delta: 0.0,
            min_epochs: 0,
            seen: Seen::default(),
        }
    }

    /// How much a value must beat the best by to count as better (0).
    #[must_use]
    pub fn min_delta(mut self, min_delta: f64) -> Self {
        self.min_delta = min_delta.abs();
        self
    }

    /// Never stops before the last of so many `epochs` (0).
    #[must_use]
    pub fn min_epochs(mut self, epochs: usize) -> Self {
        self.min_epochs = epochs;
        self
    }
}

impl Callback for EarlyStopping {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        match event {
            Event::FitStart if !context.is_resumed() || context.has_new_validation() => {
                self.seen = Seen::default()
            }
            // A run that has stopped early stays stopped, unless it is given more patience.
            Event::FitStart => {}
            Event::MetricsReady => {
                let value = context.metrics().monitored(self.monitor.name())?;
                if self.monitor.improves(value, self.seen.best, self.min_delta) {
                    self.seen = Seen {
                        best: Some(value),
                        waited: 0,
                    };
                } else {
                    self.seen.waited += 1;
                }
            }
            _ => return Ok(()),
        }
        // A resumed run stands at the start of the epoch after the one that it has finished.
        let epochs = context.epoch() + usize::from(event == Event::MetricsReady);
        if self.seen.waited >= self.patience.max(1) && epochs >= self.min_epochs {
            context.stop = Some(StopReason::EarlyStopping);
        }
        Ok(())
    }

    fn name(&self) -> String {
        format!("EarlyStopping({})", self.monitor.name())
    }

    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        save_json(&self.seen, state)
    }

    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        self.seen = load_json(state)?;
        Ok(())
    }
}

//! The best accuracy of a run, which the best checkpoint need not have under another `--monitor`.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::nn::state::StateDict;
use crate::train::{Callback, Context, Event, Result};

const METRIC: &str = "val_top1";

/// Clones share the value.
#[derive(Clone, Default)]
pub struct BestTop1(Arc<Mutex<Option<f64>>>);

impl BestTop1 {
    pub fn get(&self) -> Option<f64> {
        *self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, Option<f64>> {
        self.0.lock().expect("one thread trains")
    }
}

impl Callback for BestTop1 {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if event == Event::FitStart && context.has_new_validation() {
            *self.lock() = None;
        } else if event == Event::MetricsReady {
            let seen = [self.get(), context.metrics().get(METRIC)];
            *self.lock() = seen.into_iter().flatten().reduce(f64::max);
        }
        Ok(())
    }

    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        let best = self.get().map(|best| (METRIC.into(), best.to_string()));
        state.metadata_mut().extend(best);
        Ok(())
    }

    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        let saved = state.metadata().get(METRIC);
        *self.lock() = saved.and_then(|text| text.parse().ok());
        Ok(())
    }
}

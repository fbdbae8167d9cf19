//! The best top-1 or mAP of a run, which the best checkpoint need not have under another `--monitor`.

use std::sync::{Arc, Mutex, MutexGuard};

use crate::classifier::ModelCard;
use crate::nn::state::StateDict;
use crate::train::{Callback, Context, Event, Result};

/// Clones share the value.
#[derive(Clone)]
pub struct BestTop1 {
    metric: &'static str,
    value: Arc<Mutex<Option<f64>>>,
    /// Whether to report the best checkpoint's value, and not the highest of all validations.
    follows_checkpoint: bool,
}

impl BestTop1 {
    pub fn new(card: &ModelCard, follows_checkpoint: bool) -> Self {
        Self {
            metric: if card.multi_label {
                "val_map"
            } else {
                "val_top1"
            },
            value: Arc::default(),
            follows_checkpoint,
        }
    }

    pub fn get(&self) -> Option<f64> {
        *self.lock()
    }

    fn lock(&self) -> MutexGuard<'_, Option<f64>> {
        self.value.lock().expect("one thread trains")
    }
}

impl Callback for BestTop1 {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if event == Event::FitStart && context.has_new_validation() {
            *self.lock() = None;
        } else if event == Event::MetricsReady && self.follows_checkpoint {
            if context.is_best() {
                *self.lock() = context.metrics().get(self.metric);
            }
        } else if event == Event::MetricsReady {
            let seen = [self.get(), context.metrics().get(self.metric)];
            *self.lock() = seen.into_iter().flatten().reduce(f64::max);
        }
        Ok(())
    }

    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        let best = self
            .get()
            .map(|best| (self.metric.into(), best.to_string()));
        state.metadata_mut().extend(best);
        Ok(())
    }

    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        let saved = state.metadata().get(self.metric);
        *self.lock() = saved.and_then(|text| text.parse().ok());
        Ok(())
    }
}

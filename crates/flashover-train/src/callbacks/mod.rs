//! Code that follows a run's events, and can log, save or stop.

mod averaging;
mod checkpoints;
mod early_stopping;
mod monitors;

use flashover_nn::state::{StateDict, parse_counts};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Event, Result, bad_input};
pub use averaging::WeightAveraging;
pub use checkpoints::{BestCheckpoint, GatherCheckpoints};
pub use early_stopping::EarlyStopping;
pub use monitors::{GradientNormMonitor, LearningRateMonitor, ThroughputMonitor};

/// Follows a run. An error ends the run.
///
/// It runs in every process, beside the first of that process's replicas.
#[allow(unused_variables)]
pub trait Callback: Send {
    /// Sees every event, in the order in which the callbacks were added.
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()>;

    /// The name that its state has in a checkpoint. By default, that of its type.
    fn name(&self) -> String {
        let path = std::any::type_name::<Self>().split('<').next();
        path.and_then(|path| path.rsplit("::").next())
            .unwrap_or_default()
            .into()
    }

    /// Adds to a checkpoint what it needs to go on after a resume.
    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        Ok(())
    }

    /// Receives what a callback of the same name added, if one added anything.
    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        Ok(())
    }
}

/// A callback that calls `on_event` and saves nothing.
pub fn from_fn(on_event: impl FnMut(Event, &mut Context) -> Result<()> + Send) -> impl Callback {
    FromFn(on_event)
}

struct FromFn<F>(F);

impl<F: FnMut(Event, &mut Context) -> Result<()> + Send> Callback for FromFn<F> {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        (self.0)(event, context)
    }
}

const STATE: &str = "state";

fn save_json(value: &impl Serialize, state: &mut StateDict) -> Result<()> {
    state
        .metadata_mut()
        .insert(STATE.into(), serde_json::to_string(value)?);
    Ok(())
}

fn load_json<T: DeserializeOwned>(state: &StateDict) -> Result<T> {
    let text = state.metadata().get(STATE).map_or("", String::as_str);
    parse_counts(text)
        .map_err(|cause| bad_input(format_args!("a callback's saved state is damaged: {cause}")))
}

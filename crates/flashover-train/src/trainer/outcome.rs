//! What a trainer returns.

use std::path::PathBuf;

use flashover_profile::Profile;
use serde::{Deserialize, Serialize};

use crate::Metrics;

/// Why a fit returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopReason {
    /// The run is finished.
    MaxEpochs,
    /// It has paused at `max_steps`.
    MaxSteps,
    /// It has paused at `max_time`.
    MaxTime,
    /// [`EarlyStopping`](crate::callbacks::EarlyStopping) has finished it.
    EarlyStopping,
    /// A step or a callback has called [`Step::stop`](crate::Step::stop).
    Requested,
    /// The signal with this number has paused it. By custom, the process then exits with 128 more.
    Signal(i32),
}

impl StopReason {
    /// The name of the variant, in snake case.
    pub fn name(self) -> &'static str {
        match self {
            Self::MaxEpochs => "max_epochs",
            Self::MaxSteps => "max_steps",
            Self::MaxTime => "max_time",
            Self::EarlyStopping => "early_stopping",
            Self::Requested => "requested",
            Self::Signal(_) => "signal",
        }
    }
}

/// The result of a fit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fitted<T> {
    /// The task in training mode, with the averaged weights if any were kept.
    pub task: T,
    /// The run folder, if there is one.
    pub run_dir: Option<PathBuf>,
    /// The epochs that the run has finished.
    pub epochs: usize,
    /// The optimizer steps that the run has finished.
    pub steps: u64,
    /// Those of them that were skipped, because scaled gradients were not finite.
    pub skipped_steps: u64,
    /// Why the fit returned.
    pub stop_reason: StopReason,
    /// The latest value of every metric.
    pub metrics: Metrics,
    /// The best value that [`BestCheckpoint`](crate::callbacks::BestCheckpoint) has seen.
    pub best: Option<f64>,
    /// What the [profiler](crate::TrainerBuilder::profiler) has found, if there is one.
    pub profile: Option<Profile>,
}

impl Fitted<()> {
    pub(super) fn with<T>(self, task: T) -> Fitted<T> {
        Fitted {
            task,
            run_dir: self.run_dir,
            epochs: self.epochs,
            steps: self.steps,
            skipped_steps: self.skipped_steps,
            stop_reason: self.stop_reason,
            metrics: self.metrics,
            best: self.best,
            profile: self.profile,
        }
    }
}

/// The result of a validation or a test.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Evaluation {
    /// What the steps logged, averaged over samples, and what hooks logged.
    pub metrics: Metrics,
    /// The samples of all loaders and ranks together.
    pub samples: usize,
    /// What the [profiler](crate::TrainerBuilder::profiler) has found, if there is one.
    pub profile: Option<Profile>,
}

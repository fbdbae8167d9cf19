//! What the loop tells callbacks.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flashover_nn::optim::{Average, Optimizer};
use flashover_nn::state::Weights;

use crate::run_folder::BEST;
use crate::tracker::Tracker;
use crate::trainer::AnyTask;
use crate::{Metrics, Output, Step, Task};

/// A point in the loop. They are listed in the order in which a fit meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A fit begins, with any checkpoint already loaded.
    FitStart,
    /// A training epoch begins, or a resumed one goes on.
    EpochStart,
    /// A batch of any stage has been loaded.
    BatchStart,
    /// Automatic optimization has gathered an optimizer's gradients, and not yet clipped them.
    BeforeOptimizerStep,
    /// A batch of any stage is done.
    BatchEnd,
    /// An optimizer step is done, and counted in [`Step::global_step`].
    StepEnd,
    /// A sanity check, validation, test or prediction begins.
    EvaluationStart,
    /// It is done.
    EvaluationEnd,
    /// A training epoch and its validation are done.
    EpochEnd,
    /// Monitored metrics are new: after each validation of a fit, or each epoch if it has none.
    MetricsReady,
    /// A fit ends or pauses without an error.
    FitEnd,
}

/// How long the last optimizer step took.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timing {
    /// From asking for its first batch to the end of the update.
    pub total: Duration,
    /// The part of that spent waiting for batches.
    pub data: Duration,
    /// The samples in its batches, on all ranks.
    pub samples: usize,
}

/// What the loop shares with callbacks.
#[derive(Debug, Default)]
pub(crate) struct Shared {
    pub tracker: Tracker,
    pub timing: Timing,
    pub times_each_step: bool,
    /// The batches in the current pass.
    pub batches: usize,
    /// What the steps of an evaluation that is ending have output.
    pub outputs: Vec<Vec<Output>>,
    pub run_dir: Option<PathBuf>,
    pub resumed: bool,
    /// Whether the folder holds the earlier checkpoints of the resumed run.
    pub same_folder: bool,
    /// Whether the run is resumed with other validation data.
    pub new_validation: bool,
    /// Whether the folder's best checkpoint cannot be compared with those to come.
    pub sets_best_aside: bool,
    /// Whether the run has taken the last step that it plans.
    pub is_final: bool,
    pub to_save: Vec<String>,
    pub to_remove: Vec<String>,
    pub best: Option<f64>,
    /// The average that is validated and saved, and whether a callback keeps it up.
    pub average: Option<Average>,
    pub averaging: bool,
}

/// A callback's view of the run. It dereferences to the [`Step`], to read the place, log or stop.
pub struct Context<'a> {
    pub(crate) step: &'a mut Step,
    pub(crate) task: &'a dyn AnyTask,
    pub(crate) optimizers: &'a [Optimizer],
    pub(crate) shared: &'a mut Shared,
}

impl<'a> Context<'a> {
    /// The task, if it is a `T`.
    pub fn task<T: Task>(&self) -> Option<&'a T> {
        (self.task as &dyn Any).downcast_ref()
    }

    /// The task's parameters, whatever its type.
    pub fn weights(&self) -> &'a dyn Weights {
        self.task
    }

    /// The optimizers. There are none outside a fit.
    pub fn optimizers(&self) -> &'a [Optimizer] {
        self.optimizers
    }

    /// The latest metrics. Those of training steps can lag by `log_every_n_steps`.
    pub fn metrics(&self) -> &Metrics {
        &self.shared.tracker.latest
    }

    /// At [`Event::BatchEnd`], what the batch's step has output on this replica.
    pub fn batch_output(&self) -> &Output {
        &self.step.output
    }

    /// At [`Event::EvaluationEnd`], the outputs of this process's steps, a list for each loader.
    pub fn evaluation_outputs(&self) -> &[Vec<Output>] {
        &self.shared.outputs
    }

    /// How long the last optimizer step took.
    ///
    /// A GPU is only waited for in steps that log, so only sums up to those are true of it, unless
    /// [`time_each_step`](Self::time_each_step) was called.
    pub fn timing(&self) -> Timing {
        self.shared.timing
    }

    /// From now on, every step waits for a GPU to finish it before its time is taken.
    pub fn time_each_step(&mut self) {
        self.shared.times_each_step = true;
    }

    /// The run folder, if there is one and this is rank 0, which alone writes to it.
    pub fn run_dir(&self) -> Option<&Path> {
        self.shared.run_dir.as_deref().filter(|_| self.rank() == 0)
    }

    /// Whether the fit continues from a checkpoint.
    pub fn is_resumed(&self) -> bool {
        self.shared.resumed
    }

    /// Whether it continues with another [`validation_id`](crate::TrainerBuilder::validation_id),
    /// so that metrics cannot be compared with the earlier ones.
    pub fn has_new_validation(&self) -> bool {
        self.shared.new_validation
    }

    /// At [`Event::MetricsReady`], whether an earlier callback has found these metrics the best yet.
    pub fn is_best(&self) -> bool {
        self.shared.to_save.iter().any(|name| name == BEST)
    }

    /// Saves `checkpoints/NAME.safetensors` once the current step and its validation are done.
    pub fn save_checkpoint(&mut self, name: impl Into<String>) {
        self.shared.to_save.push(name.into());
    }
}

impl Deref for Context<'_> {
    type Target = Step;

    fn deref(&self) -> &Step {
        self.step
    }
}

impl DerefMut for Context<'_> {
    fn deref_mut(&mut self) -> &mut Step {
        self.step
    }
}

//! What a step can read and report.

use std::any::{Any, type_name};
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use anyhow::Context as _;
use burn::tensor::{Device, Tensor};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::metrics::{Entry, Logged, Scalar};
use crate::ranks::Ranks;
use crate::{Precision, Result, StopReason, signals};

/// What the trainer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Training.
    Train,
    /// A few validation batches before training, whose metrics are thrown away.
    Sanity,
    /// Validating.
    Validate,
    /// Testing.
    Test,
    /// Predicting.
    Predict,
}

/// The place in a run, and where a step or hook logs metrics and leaves outputs.
#[derive(Debug)]
pub struct Step {
    pub(crate) stage: Stage,
    pub(crate) device: Device,
    pub(crate) ranks: Ranks,
    /// Whether a callback has it, which only the first replica of each process runs.
    pub(crate) is_with_callback: bool,
    pub(crate) epoch: usize,
    pub(crate) global_step: u64,
    pub(crate) batch_index: usize,
    pub(crate) loader_index: usize,
    pub(crate) optimizer_index: usize,
    pub(crate) samples: usize,
    pub(crate) entries: Vec<Entry>,
    pub(crate) losses: Vec<Scalar>,
    pub(crate) uploaded: Output,
    pub(crate) skipped: bool,
    pub(crate) output: Output,
    /// What the last piece of the batch carried, and what this one has carried so far.
    pub(crate) carried: Output,
    pub(crate) carrying: Output,
    pub(crate) stop: Option<StopReason>,
    /// Settings that were left open until the fit began.
    pub(crate) choices: Map<String, Value>,
}

impl Step {
    pub(crate) fn new(stage: Stage, device: Device, ranks: Ranks) -> Self {
        Self {
            stage,
            device,
            ranks,
            is_with_callback: false,
            epoch: 0,
            global_step: 0,
            batch_index: 0,
            loader_index: 0,
            optimizer_index: 0,
            samples: 1,
            entries: Vec::new(),
            losses: Vec::new(),
            uploaded: Output::default(),
            skipped: false,
            output: Output::default(),
            carried: Output::default(),
            carrying: Output::default(),
            stop: None,
            choices: Map::new(),
        }
    }

    /// What the trainer is doing.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// Where to make input tensors. It has autodiff while training.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The epoch, from 0.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// How many optimizer steps the run has finished.
    pub fn global_step(&self) -> u64 {
        self.global_step
    }

    /// The number of this batch in its loader's pass, from 0.
    pub fn batch_index(&self) -> usize {
        self.batch_index
    }

    /// Which of the stage's loaders this batch comes from.
    pub fn loader_index(&self) -> usize {
        self.loader_index
    }

    /// Which optimizer this training step computes the loss for.
    pub fn optimizer_index(&self) -> usize {
        self.optimizer_index
    }

    /// The number of this replica among those of all processes, from 0.
    pub fn rank(&self) -> usize {
        self.ranks.rank()
    }

    /// The number of replicas in all processes.
    pub fn world_size(&self) -> usize {
        self.ranks.world()
    }

    /// The `value` of each process, in order. Of a process's replicas, the first one's counts: at
    /// an epoch's end they all have the same outputs.
    ///
    /// Every rank must call it at the same point, so do not call it for a batch of an evaluation,
    /// which some may lack. Values travel as JSON: send floats that may not be finite as bits.
    pub fn all_gather<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        if self.is_with_callback {
            return self.ranks.firsts().all_gather(value);
        }
        let own = Vec::from_iter(self.ranks.is_first().then_some(value));
        Ok(self.ranks.all_gather(own)?.into_iter().flatten().collect())
    }

    /// Like [`all_gather`](Self::all_gather) in a task's hook, with the `value` of every rank.
    #[doc(hidden)]
    pub fn gather_ranks<T: Serialize + DeserializeOwned>(&self, value: T) -> Result<Vec<T>> {
        self.ranks.all_gather(value)
    }

    /// Whether a signal has asked the fit to save and stop, so that a long hook should return.
    pub fn is_interrupted(&self) -> bool {
        signals::received().is_some()
    }

    /// At `FitStart`, gives the option `key` a value in the config that the run records.
    #[doc(hidden)]
    pub fn record_choice(&mut self, key: &str, value: impl Into<Value>) {
        self.choices.insert(key.into(), value.into());
    }

    /// The number format that the run computes in. [`Precision::enter`] overrides it.
    pub fn precision(&self) -> Precision {
        Precision::current()
    }

    /// What [`Task::upload`](crate::Task::upload) has made of this batch.
    pub fn uploaded(&self) -> &Output {
        &self.uploaded
    }

    /// At [`Event::StepEnd`](crate::Event::StepEnd), whether an optimizer has skipped the step,
    /// because its scaled gradients were not finite.
    pub fn was_skipped(&self) -> bool {
        self.skipped
    }

    /// Logs a number, or the mean of a tensor. Options can be chained to the result.
    ///
    /// A tensor stays on its device until a row is written, so logging does not stall a step. With
    /// several ranks, the metric is the mean over all that have logged it.
    pub fn log(&mut self, name: impl Into<String>, value: impl Into<Scalar>) -> Logged<'_> {
        let index = self.entries.len();
        self.entries
            .push(Entry::new(name.into(), value.into(), self.samples));
        Logged(&mut self.entries[index])
    }

    /// Has the trainer show `loss`, and fail if it is not finite. Only manual steps need to call it.
    pub fn watch_loss(&mut self, loss: &Tensor<1>) {
        self.losses.push(loss.into());
    }

    /// Adds `value` to this batch's [`Output`], which is kept until the epoch ends.
    ///
    /// Detach a tensor first while training, or its graph may be kept too.
    pub fn output(&mut self, name: &str, value: impl Any + Send + Sync) {
        self.output.insert(name, value);
    }

    /// Passes `state`, cut off from its gradients, to the next piece of a split batch.
    pub fn carry<const D: usize>(&mut self, name: &str, state: Tensor<D>) {
        self.carrying
            .insert(name, state.without_autodiff().autodiff());
    }

    /// What the previous piece gave to [`carry`](Self::carry). A batch's first piece has nothing.
    pub fn carried<const D: usize>(&self, name: &str) -> Option<Tensor<D>> {
        self.carried.find(name).cloned()
    }

    /// Ends the fit, on all ranks, once the current optimizer step and any validation that is due are done.
    pub fn stop(&mut self) {
        self.stop.get_or_insert(StopReason::Requested);
    }
}

/// The named values that a step has left for later. Clones share them.
#[derive(Clone, Default)]
pub struct Output(HashMap<String, Arc<dyn Any + Send + Sync>>);

impl Output {
    /// Adds or replaces the value called `name`.
    pub fn insert(&mut self, name: &str, value: impl Any + Send + Sync) {
        self.0.insert(name.into(), Arc::new(value));
    }

    /// The value called `name`, which must be a `V`.
    pub fn get<V: Any>(&self, name: &str) -> Result<&V> {
        let value = self
            .0
            .get(name)
            .with_context(|| format!("the step left no output called {name:?}"))?;
        value
            .downcast_ref()
            .with_context(|| format!("the output {name:?} is not a {}", type_name::<V>()))
    }

    /// The value called `name`, if there is one and it is a `V`.
    pub fn find<V: Any>(&self, name: &str) -> Option<&V> {
        self.0.get(name)?.downcast_ref()
    }

    /// Whether it holds no value.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

//! What a user writes: a module, its steps and its optimizers.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use flashover_nn::optim::{Optimizer, Optimizers};
use flashover_nn::state::StateDict;
use flashover_nn::summary::{Depth, Summary};

use crate::{Event, Output, Result, Step, bad_input};

/// A Burn module that a [`Trainer`](crate::Trainer) can fit.
///
/// Only [`training_step`](Self::training_step) and
/// [`configure_optimizers`](Self::configure_optimizers) are required. Evaluation steps run on a
/// copy that is in evaluation mode and takes no gradients.
#[allow(unused_variables)]
pub trait Task: Module + 'static {
    /// What the task's loaders yield.
    type Batch: Send + 'static;

    /// Returns the loss on `batch`.
    ///
    /// With several optimizers it runs once for each in turn: see [`Step::optimizer_index`].
    fn training_step(&self, batch: &Self::Batch, step: &mut Step) -> Result<Tensor<1>>;

    /// The optimizers, each with its parameters and schedule.
    fn configure_optimizers(&self) -> Optimizers;

    /// Logs metrics on a batch of validation data.
    fn validation_step(&self, batch: &Self::Batch, step: &mut Step) -> Result<()> {
        Err(missing("validation_step"))
    }

    /// Logs metrics on a batch of test data.
    fn test_step(&self, batch: &Self::Batch, step: &mut Step) -> Result<()> {
        Err(missing("test_step"))
    }

    /// Hands predictions on a batch to [`Step::output`].
    fn predict_step(&self, batch: &Self::Batch, step: &mut Step) -> Result<()> {
        Err(missing("predict_step"))
    }

    /// Whether the trainer optimizes (it does). If not, it calls [`manual_step`](Self::manual_step).
    fn automatic_optimization(&self) -> bool {
        true
    }

    /// Trains on `batch` by hand. The trainer has already set this step's learning rates.
    ///
    /// The default does what automatic optimization does.
    fn manual_step(
        &mut self,
        batch: &Self::Batch,
        optimizers: &mut Optimizers,
        step: &mut Step,
    ) -> Result<()> {
        for (index, optimizer) in optimizers.iter_mut().enumerate() {
            step.optimizer_index = index;
            let loss = optimizer.step_with(self, |task| task.training_step(batch, step))?;
            step.watch_loss(&loss);
        }
        Ok(())
    }

    /// Applies the gradients that `optimizer` has gathered and clipped.
    ///
    /// Override it to change the rate, skip the update or constrain the weights afterwards.
    /// L-BFGS does not come here, since it gathers its own gradients.
    fn optimizer_step(&mut self, optimizer: &mut Optimizer, step: &mut Step) -> Result<()> {
        Ok(optimizer.step(self)?)
    }

    /// Copies what the steps need of `batch` to `device`. They find it in [`Step::uploaded`].
    ///
    /// For a GPU it runs on a thread of its own, while the batch before is still being worked on.
    fn upload(batch: &Self::Batch, device: &Device) -> Output {
        Output::default()
    }

    /// Cuts a training batch along time, for truncated backpropagation.
    ///
    /// Each piece gets its own training step and update, and passes state to the next through
    /// [`Step::carry`]. [`Sequence`](crate::Sequence) does the usual cut.
    fn split_batch(&self, batch: &Self::Batch) -> Option<Vec<Self::Batch>> {
        None
    }

    /// Receives one batch's output from each replica of this process, and returns what the epoch's
    /// end gets. [`Step::all_gather`] reaches the other processes.
    fn combine_outputs(&self, replicas: Vec<Output>, step: &mut Step) -> Result<Vec<Output>> {
        Ok(replicas)
    }

    /// Receives the outputs of the training steps that this launch ran in the epoch.
    fn training_epoch_end(&mut self, outputs: &[Output], step: &mut Step) -> Result<()> {
        Ok(())
    }

    /// Receives the outputs of a validation's steps, a list for each loader.
    fn validation_epoch_end(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        Ok(())
    }

    /// Receives the outputs of a test's steps, a list for each loader.
    fn test_epoch_end(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        Ok(())
    }

    /// Sees every [`Event`], before the callbacks do.
    fn on_event(&mut self, event: Event, step: &mut Step) -> Result<()> {
        Ok(())
    }

    /// Adds to a checkpoint whatever the task needs beyond its parameters and buffers.
    fn on_save_checkpoint(&self, extra: &mut StateDict) -> Result<()> {
        Ok(())
    }

    /// Receives what [`on_save_checkpoint`](Self::on_save_checkpoint) added, once the weights are in.
    fn on_load_checkpoint(&mut self, extra: &StateDict) -> Result<()> {
        Ok(())
    }

    /// What checkpoints keep so that [`FromHyperparameters`](crate::FromHyperparameters) can
    /// rebuild the task.
    fn hyperparameters(&self) -> Result<Option<serde_json::Value>> {
        Ok(None)
    }

    /// Runs the model on an example, which gives the [`summary`](Self::summary) its shapes.
    fn example_forward(&self, device: &Device) {}

    /// A table of the task's layers.
    fn summary(&self, depth: Depth) -> Summary {
        let device = self
            .devices()
            .pop()
            .unwrap_or_else(Device::flex)
            .without_autodiff();
        Summary::new(self, depth, |task| task.example_forward(&device))
    }
}

fn missing(method: &str) -> crate::Error {
    bad_input(format_args!(
        "the task has no `{method}`\n  help: implement it, or leave out that stage's loaders"
    ))
}

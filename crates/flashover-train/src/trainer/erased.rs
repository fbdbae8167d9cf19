//! Tasks and loaders without their types, so that the loop is compiled once.

use std::any::Any;

use burn::tensor::{Device, Tensor};
use flashover_data::{Loader, Pass};
use flashover_nn::optim::{Optimizer, Optimizers};
use flashover_nn::state::{StateDict, Weights};
use flashover_profile::span;

use crate::{Event, Output, Result, Stage, Step, Task};

pub(crate) trait AnyTask: Weights + Any + Send {
    fn evaluation_copy(&self) -> Box<dyn AnyTask>;
    fn module_paths(&self) -> Vec<(u64, String)>;
    fn uploader(&self) -> fn(&dyn Any, &Device) -> Output;
    fn is_automatic(&self) -> bool;
    fn loss(&self, batch: &dyn Any, step: &mut Step) -> Result<Tensor<1>>;
    fn update(&mut self, optimizer: &mut Optimizer, step: &mut Step) -> Result<()>;
    fn update_with_closure(
        &mut self,
        batch: &dyn Any,
        optimizer: &mut Optimizer,
        step: &mut Step,
        reseed: &dyn Fn(&Step),
    ) -> Result<Tensor<1>>;
    fn update_manually(
        &mut self,
        batch: &dyn Any,
        optimizers: &mut Optimizers,
        step: &mut Step,
    ) -> Result<()>;
    fn evaluate(&self, batch: &dyn Any, step: &mut Step) -> Result<()>;
    fn split(&self, batch: Box<dyn Any>) -> Vec<Box<dyn Any>>;
    fn combine(&self, replicas: Vec<Output>, step: &mut Step) -> Result<Vec<Output>>;
    fn end_pass(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()>;
    fn handle(&mut self, event: Event, step: &mut Step) -> Result<()>;
    fn save_extra(&self) -> Result<(StateDict, Option<serde_json::Value>)>;
    fn load_extra(&mut self, extra: &StateDict) -> Result<()>;
}

fn typed<T: Task>(batch: &dyn Any) -> &T::Batch {
    batch
        .downcast_ref()
        .expect("the trainer only accepts loaders of the task's batches")
}

impl<T: Task> AnyTask for T {
    fn evaluation_copy(&self) -> Box<dyn AnyTask> {
        Box::new(self.valid())
    }

    fn module_paths(&self) -> Vec<(u64, String)> {
        flashover_nn::profile::module_paths(self)
    }

    fn uploader(&self) -> fn(&dyn Any, &Device) -> Output {
        |batch, device| T::upload(typed::<T>(batch), device)
    }

    fn is_automatic(&self) -> bool {
        self.automatic_optimization()
    }

    fn loss(&self, batch: &dyn Any, step: &mut Step) -> Result<Tensor<1>> {
        let _span = span("training_step");
        self.training_step(typed::<T>(batch), step)
    }

    fn update(&mut self, optimizer: &mut Optimizer, step: &mut Step) -> Result<()> {
        let _span = span("optimizer_step");
        self.optimizer_step(optimizer, step)
    }

    fn update_with_closure(
        &mut self,
        batch: &dyn Any,
        optimizer: &mut Optimizer,
        step: &mut Step,
        reseed: &dyn Fn(&Step),
    ) -> Result<Tensor<1>> {
        // Every evaluation draws the same dropout masks, and only the first one's logs count.
        let mut logged = None;
        let _span = span("optimizer_step");
        optimizer.step_with(self, |task| {
            reseed(step);
            let loss = task.loss(batch, step);
            step.entries
                .truncate(*logged.get_or_insert(step.entries.len()));
            loss
        })
    }

    fn update_manually(
        &mut self,
        batch: &dyn Any,
        optimizers: &mut Optimizers,
        step: &mut Step,
    ) -> Result<()> {
        let _span = span("manual_step");
        self.manual_step(typed::<T>(batch), optimizers, step)
    }

    fn evaluate(&self, batch: &dyn Any, step: &mut Step) -> Result<()> {
        let _span = span(step.stage.step_name());
        match step.stage {
            Stage::Test => self.test_step(typed::<T>(batch), step),
            Stage::Predict => self.predict_step(typed::<T>(batch), step),
            _ => self.validation_step(typed::<T>(batch), step),
        }
    }

    fn split(&self, batch: Box<dyn Any>) -> Vec<Box<dyn Any>> {
        match self.split_batch(typed::<T>(&*batch)) {
            Some(pieces) => pieces
                .into_iter()
                .map(|piece| Box::new(piece) as _)
                .collect(),
            None => vec![batch],
        }
    }

    fn combine(&self, replicas: Vec<Output>, step: &mut Step) -> Result<Vec<Output>> {
        self.combine_outputs(replicas, step)
    }

    fn end_pass(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        let _span = span("epoch_end");
        match step.stage {
            Stage::Train => self.training_epoch_end(&outputs[0], step),
            Stage::Sanity | Stage::Validate => self.validation_epoch_end(outputs, step),
            Stage::Test => self.test_epoch_end(outputs, step),
            Stage::Predict => Ok(()),
        }
    }

    fn handle(&mut self, event: Event, step: &mut Step) -> Result<()> {
        self.on_event(event, step)
    }

    fn save_extra(&self) -> Result<(StateDict, Option<serde_json::Value>)> {
        let mut extra = StateDict::default();
        self.on_save_checkpoint(&mut extra)?;
        Ok((extra, self.hyperparameters()?))
    }

    fn load_extra(&mut self, extra: &StateDict) -> Result<()> {
        self.on_load_checkpoint(extra)
    }
}

pub(super) struct Batch {
    pub value: Box<dyn Any + Send>,
    pub uploaded: Output,
    pub samples: usize,
    pub weight: f64,
    pub position: usize,
}

pub(super) type Batches = Box<dyn Iterator<Item = Result<Batch>> + Send>;

pub(super) trait AnyLoader: Sync {
    fn count(&self, pass: Pass) -> usize;
    fn start(&self, pass: Pass) -> Batches;
    /// The samples in the data set, and in a full batch.
    fn sizes(&self) -> (usize, usize);
}

impl<B: Send + 'static> AnyLoader for Loader<B> {
    fn count(&self, pass: Pass) -> usize {
        self.batches(pass)
    }

    fn start(&self, pass: Pass) -> Batches {
        Box::new(self.iter(pass).map(|loaded| {
            let loaded = loaded?;
            Ok(Batch {
                value: Box::new(loaded.batch),
                uploaded: Output::default(),
                samples: loaded.samples,
                weight: loaded.weight,
                position: loaded.position,
            })
        }))
    }

    fn sizes(&self) -> (usize, usize) {
        (self.dataset_len(), self.batch_size())
    }
}

pub(super) fn erase<B: Send + 'static>(loaders: Vec<Loader<B>>) -> Vec<Box<dyn AnyLoader>> {
    loaders
        .into_iter()
        .map(|loader| Box::new(loader) as _)
        .collect()
}

//! A task with its callbacks: emitting events, and the loop of every stage but training.

use std::time::Instant;
use std::{fmt, mem};

use flashover_data::Pass;
use flashover_nn::device::{computes_on_gpu, cuda};
use flashover_nn::optim::Optimizers;
use flashover_nn::random;
use flashover_profile::{Profile, Times, detail, span};

use super::ahead::ahead;
use super::erased::{AnyLoader, AnyTask, Batch, Batches};
use super::{Limit, Settings};
use crate::event::Shared;
use crate::metrics::Entry;
use crate::progress::Progress;
use crate::ranks::Ranks;
use crate::tracker::{Means, Tracker};
use crate::{Callback, Context, Event, Output, Result, Stage, Step, signals};

/// What a stretch of the loop draws random numbers for.
#[derive(Clone, Copy)]
pub(super) enum Draws {
    Setup,
    Training,
    Evaluation,
    EpochStart,
    Settling,
}

pub(super) struct Run<'a> {
    pub task: &'a mut dyn AnyTask,
    pub optimizers: Optimizers,
    pub step: Step,
    pub shared: Shared,
    pub callbacks: &'a mut [Box<dyn Callback>],
    pub seed: u64,
    pub times: Times,
    pub profile: Option<Profile>,
    progress: Option<Progress>,
}

/// What an evaluation that ran to its end has left.
#[derive(Default)]
pub(super) struct Evaluated {
    pub outputs: Vec<Vec<Output>>,
    pub samples: usize,
}

impl<'a> Run<'a> {
    pub fn new(
        settings: &Settings,
        ranks: Ranks,
        task: &'a mut dyn AnyTask,
        optimizers: Optimizers,
        callbacks: &'a mut [Box<dyn Callback>],
    ) -> Self {
        let shows_progress = settings.progress && ranks.rank() == 0;
        Self {
            task,
            optimizers,
            step: Step::new(Stage::Train, settings.device.clone().autodiff(), ranks),
            shared: Shared::default(),
            callbacks,
            seed: settings.seed(),
            times: Times::default(),
            profile: None,
            progress: shows_progress
                .then(|| Progress::new(settings.log_every, &settings.sample_unit)),
        }
    }

    /// Shows `event` to the task and the callbacks. What they log stays in the step.
    pub fn emit(&mut self, event: Event) -> Result<()> {
        let _hook = span(format_args!("hook {event:?}"));
        let task = detail("the task");
        self.task.handle(event, &mut self.step)?;
        drop(task);
        self.step.is_with_callback = true;
        let mut context = Context {
            step: &mut self.step,
            task: self.task,
            optimizers: &self.optimizers,
            shared: &mut self.shared,
        };
        for callback in self.callbacks.iter_mut() {
            let _span = detail(fmt::from_fn(|f| f.write_str(&callback.name())));
            callback.on_event(event, &mut context)?;
        }
        if let Some(progress) = &mut self.progress {
            progress.on_event(event, &mut context)?;
        }
        self.step.is_with_callback = false;
        Ok(())
    }

    pub fn ranks(&self) -> &Ranks {
        &self.step.ranks
    }

    /// Emits an event that belongs to no batch, and takes what is logged as it is.
    pub fn announce(&mut self, event: Event) -> Result<()> {
        self.take_logs()?;
        self.emit(event)?;
        self.take_logs()
    }

    /// All ranks get the same values, since schedules and callbacks act on them.
    fn take_logs(&mut self) -> Result<()> {
        let own = mem::take(&mut self.step.entries);
        let all = self.ranks().all_gather(own)?;
        self.shared.tracker.set_all(Entry::means(all));
        Ok(())
    }

    /// `batches` with what the task uploads of them. For a GPU that is done ahead.
    pub fn uploading(&self, batches: Batches) -> Batches {
        let (upload, device) = (self.task.uploader(), self.step.device.clone());
        let (is_ahead, card) = (computes_on_gpu(&device), cuda::current());
        let batches = Box::new(batches.map(move |batch| {
            let (mut batch, _card) = (batch?, cuda::enter(card.clone()));
            batch.uploaded = upload(&*batch.value, &device);
            Ok(batch)
        }));
        if is_ahead { ahead(batches) } else { batches }
    }

    /// Waits for the next of `batches`.
    pub fn next_batch(&mut self, batches: &mut Batches) -> Option<Result<Batch>> {
        let (asked, _span) = (Instant::now(), span("data wait"));
        let mut batch = batches.next();
        self.times.data += asked.elapsed();
        if let Some(Ok(batch)) = &mut batch {
            self.step.uploaded = mem::take(&mut batch.uploaded);
        }
        batch
    }

    /// Ends a batch: emits its event and adds what it has output to `outputs`.
    pub fn end_batch(&mut self, outputs: &mut Vec<Output>) -> Result<()> {
        self.emit(Event::BatchEnd)?;
        self.collect_output(outputs)
    }

    pub fn collect_output(&mut self, outputs: &mut Vec<Output>) -> Result<()> {
        let own = Some(mem::take(&mut self.step.output)).filter(|_| self.step.samples > 0);
        let mut replicas = self.ranks().share_output(own.unwrap_or_default())?;
        replicas.retain(|output| !output.is_empty());
        if !replicas.is_empty() {
            outputs.extend(self.task.combine(replicas, &mut self.step)?);
        }
        Ok(())
    }

    /// Makes random numbers a function of the seed and of the step's place.
    pub fn reseed(&self, draws: Draws) {
        reseed(self.seed, draws, 0, &self.step);
    }

    /// Runs `stage` over `loaders`. It returns nothing if a signal has cut it short.
    pub fn evaluate(
        &mut self,
        stage: Stage,
        loaders: &[Box<dyn AnyLoader>],
        limit: Limit,
    ) -> Result<Option<Evaluated>> {
        let plain = self.step.device.clone().without_autodiff();
        let mut step = Step::new(stage, plain, self.ranks().clone());
        (step.epoch, step.global_step) = (self.step.epoch, self.step.global_step);
        let training = (
            mem::replace(&mut self.step, step),
            self.shared.batches,
            self.shared.tracker.clone(),
        );
        let outcome = self.evaluate_loaders(loaders, limit);

        let (step, batches, tracker): (Step, usize, Tracker) = training;
        let stop = mem::replace(&mut self.step, step).stop;
        self.shared.batches = batches;
        if stage != Stage::Sanity && matches!(outcome, Ok(Some(_))) {
            self.step.stop = self.step.stop.or(stop);
        } else {
            self.shared.tracker = tracker;
        }
        outcome
    }

    fn evaluate_loaders(
        &mut self,
        loaders: &[Box<dyn AnyLoader>],
        limit: Limit,
    ) -> Result<Option<Evaluated>> {
        self.reseed(Draws::Evaluation);
        self.announce(Event::EvaluationStart)?;
        let mut model = self.task.evaluation_copy();
        if let Some(average) = &self.shared.average {
            average.copy_into(&mut *model);
        }
        // Statistics and averages may differ, and the metrics must be those of what rank 0 saves.
        self.ranks().share_weights(&mut *model)?;
        let mut evaluated = Evaluated {
            outputs: Vec::new(),
            samples: 0,
        };
        for (index, loader) in loaders.iter().enumerate() {
            self.step.loader_index = index;
            let Some((outputs, means)) =
                self.evaluate_loader(&*model, &**loader, limit, &mut evaluated.samples)?
            else {
                return Ok(None);
            };
            let suffix = if loaders.len() > 1 {
                format!("/dataloader_idx_{index}")
            } else {
                String::new()
            };
            self.shared.tracker.set_means(means, &suffix);
            evaluated.outputs.push(outputs);
        }
        self.task.end_pass(&evaluated.outputs, &mut self.step)?;
        self.shared.outputs = evaluated.outputs;
        self.announce(Event::EvaluationEnd)?;
        evaluated.outputs = mem::take(&mut self.shared.outputs);
        Ok(Some(evaluated))
    }

    fn evaluate_loader(
        &mut self,
        model: &dyn AnyTask,
        loader: &dyn AnyLoader,
        limit: Limit,
        samples: &mut usize,
    ) -> Result<Option<(Vec<Output>, Means)>> {
        let (mut outputs, mut means, mut own_samples) = (Vec::new(), Means::default(), 0);
        // Rank 0 has the most batches, and the others keep step with it.
        let longest = Pass::evaluation().shard(0, self.ranks().world());
        self.shared.batches = limit.of(loader.count(longest));
        let mut batches = self.uploading(loader.start(self.ranks().shard(Pass::evaluation())));
        for index in 0..self.shared.batches {
            let _step = flashover_profile::step(self.step.stage.step_name());
            let batch = self.next_batch(&mut batches);
            let started = Instant::now();
            // Only a fit has optimizers, and only a fit listens for signals.
            if !self.optimizers.is_empty()
                && let [true] = self.ranks().any([signals::received().is_some()])?
            {
                return Ok(None);
            }
            let batch = batch.transpose()?;
            self.step.batch_index = index;
            self.step.samples = batch.as_ref().map_or(0, |batch| batch.samples);
            own_samples += self.step.samples;
            let Some(batch) = batch else {
                self.collect_output(&mut outputs)?;
                continue;
            };
            self.reseed(Draws::Evaluation);
            self.emit(Event::BatchStart)?;
            model.evaluate(&*batch.value, &mut self.step)?;
            self.end_batch(&mut outputs)?;
            if self.step.entries.len() >= 1024 {
                means.add_all(&mut self.step.entries);
            }
            self.times.compute += started.elapsed();
        }
        // A device may only now be made to finish the steps.
        let started = Instant::now();
        means.add_all(&mut self.step.entries);
        self.times.compute += started.elapsed();
        let mut all = Means::default();
        for (means, count) in self.ranks().all_gather((means, own_samples))? {
            all.merge(means);
            *samples += count;
        }
        Ok(Some((outputs, all)))
    }
}

/// Like [`Run::reseed`], for the given `piece` of a split batch.
pub(super) fn reseed(seed: u64, draws: Draws, piece: usize, step: &Step) {
    // Hooks draw alike on all ranks, so that those which change the weights keep them equal.
    let within = match draws {
        Draws::Training => [step.rank(), step.batch_index, piece, step.optimizer_index],
        Draws::Evaluation => [step.rank(), step.batch_index, step.loader_index, 0],
        Draws::Setup | Draws::EpochStart | Draws::Settling => [0; 4],
    };
    // An evaluation draws the same numbers whenever it runs, so that its metrics can be compared.
    let time = if matches!(draws, Draws::Evaluation) {
        0
    } else {
        step.global_step
    };
    let [rank, a, b, c] = within.map(|index| index as u64);
    random::seek(seed, &[draws as u64, time, rank, a, b, c], &step.device);
}

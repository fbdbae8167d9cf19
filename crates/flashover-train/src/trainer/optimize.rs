//! One optimizer step: its batches, their pieces, and each optimizer's turn.

use std::any::Any;
use std::mem;
use std::time::Instant;

use anyhow::Context as _;
use flashover_nn::device;
use flashover_nn::ops::scale_scalar;
use flashover_nn::optim::Optimizer;
use flashover_nn::state::Snapshot;

use super::erased::{Batch, Batches};
use super::fit::Fit;
use super::run::{Draws, reseed};
use crate::{Event, Output, Result, Stage, Timing};

/// A batch's part in a step.
#[derive(Clone, Copy)]
struct Share {
    /// The batches in the step.
    window: usize,
    /// Whether the optimizers update after this one.
    is_last: bool,
}

impl Fit<'_> {
    pub fn step(&mut self, batches: &mut Batches) -> Result<()> {
        let _step = flashover_profile::step(Stage::Train.step_name());
        let started = Instant::now();
        let window = self.plan.window(&self.position);
        let progress = self.plan.progress(&self.position);
        self.run
            .optimizers
            .iter_mut()
            .for_each(|optimizer| optimizer.seek(progress));

        let is_scaled = (self.run.optimizers.iter()).any(|it| it.loss_scale().is_some());
        // Another rank can fail in the middle of this one's step, which must then leave no trace.
        let statistics =
            (is_scaled || self.replica.is_some()).then(|| Snapshot::of(&*self.run.task));
        let skipped_before = self.skipped_steps();
        // What was waited for between steps is part of whatever it was waited in.
        self.run.ranks().take_waited();
        let mut timing = Timing::default();
        let samples = self.train_on_window(batches, window, &mut timing);
        self.run.step.skipped = self.skipped_steps() > skipped_before;
        if let Some(statistics) = statistics.filter(|_| self.run.step.skipped || samples.is_err()) {
            statistics.restore(&mut *self.run.task);
        }
        let samples = samples?;
        self.position.skipped += u64::from(self.run.step.skipped);
        if self.run.shared.times_each_step || self.logs_at(self.position.step + 1) {
            // A fault stays with the tensors that it has spoiled, and shows when one is read.
            let _ = device::wait_for(&self.run.step.device);
        }
        (timing.total, timing.samples) = (started.elapsed(), samples - self.position.samples);
        (self.position.samples, self.position.unsettled, self.unsaved) = (samples, true, true);
        if window > 0 {
            self.end_step(timing)?;
        }
        let for_buckets = self.replica.as_ref().map(|replica| replica.take_waited());
        let waited = self.run.ranks().take_waited() + for_buckets.unwrap_or_default();
        self.run.times.communication += waited;
        self.run.times.compute += started.elapsed().saturating_sub(timing.data + waited);
        Ok(())
    }

    /// Trains on the next `window` batches, and returns the position after them.
    fn train_on_window(
        &mut self,
        batches: &mut Batches,
        window: usize,
        timing: &mut Timing,
    ) -> Result<usize> {
        let first = self.plan.batches - self.plan.batches_left(&self.position);
        let mut samples = self.position.samples;
        for index in 0..window {
            let asked = Instant::now();
            let batch = (self.run.next_batch(batches))
                .context("the training loader ended before its last batch")??;
            timing.data += asked.elapsed();
            samples = batch.position;
            self.run.step.batch_index = first + index;
            let is_last = index + 1 == window;
            self.train_on(batch, Share { window, is_last })?;
        }
        Ok(samples)
    }

    fn skipped_steps(&self) -> u64 {
        let optimizers = self.run.optimizers.iter();
        optimizers.map(Optimizer::skipped_steps).sum()
    }

    fn logs_at(&self, step: u64) -> bool {
        step.is_multiple_of(self.settings.log_every)
    }

    fn end_step(&mut self, timing: Timing) -> Result<()> {
        self.sound = false;
        self.position.step += 1;
        let (run, strategy) = (&mut self.run, &*self.settings.strategy);
        (run.step.ranks).after_step(strategy, &mut *run.task, self.position.step)?;
        self.position.lr = self.run.optimizers[0].lr();
        self.run.shared.timing = timing;
        self.run.step.global_step = self.position.step;
        self.keep_logs();
        if self.logs_at(self.position.step) {
            self.read_logs()?;
        }
        self.run.emit(Event::StepEnd)?;
        self.keep_logs();
        self.sound = true;
        Ok(())
    }

    fn keep_logs(&mut self) {
        let step = &mut self.run.step;
        self.unread
            .add(self.position.step, &mut step.entries, &mut step.losses);
    }

    fn train_on(&mut self, batch: Batch, share: Share) -> Result<()> {
        let _replica = self.replica.as_ref().map(|it| it.enter(batch.weight));
        // A filler only keeps this rank in step with the others.
        let (counts, step) = (batch.weight > 0.0, &mut self.run.step);
        let logged = (step.entries.len(), step.losses.len());
        (step.samples, step.optimizer_index) = (if counts { batch.samples } else { 0 }, 0);
        self.run.reseed(Draws::Training);
        self.run.emit(Event::BatchStart)?;
        for (index, piece) in self.run.task.split(batch.value).into_iter().enumerate() {
            self.run.step.carried = mem::take(&mut self.run.step.carrying);
            if self.run.task.is_automatic() {
                for optimizer in 0..self.run.optimizers.len() {
                    self.begin_turn(optimizer)?;
                    self.optimize(&*piece, index, share)?;
                }
            } else {
                self.begin_turn(0)?;
                let run = &mut self.run;
                reseed(run.seed, Draws::Training, index + 1, &run.step);
                self.sound = false;
                run.task
                    .update_manually(&*piece, &mut run.optimizers, &mut run.step)?;
            }
        }
        (self.run.step.carried, self.run.step.carrying) = (Output::default(), Output::default());
        self.run.end_batch(&mut self.outputs)?;
        if !counts {
            self.run.step.entries.truncate(logged.0);
            self.run.step.losses.truncate(logged.1);
        }
        Ok(())
    }

    /// Sets aside what an earlier piece or optimizer has output, so that it is not overwritten.
    fn begin_turn(&mut self, optimizer: usize) -> Result<()> {
        self.run.collect_output(&mut self.outputs)?;
        self.run.step.optimizer_index = optimizer;
        Ok(())
    }

    fn optimize(&mut self, batch: &dyn Any, piece: usize, share: Share) -> Result<()> {
        let run = &mut self.run;
        let (seed, index) = (run.seed, run.step.optimizer_index);
        // Piece 0 is what hooks draw from as the batch starts.
        let reseed = |step: &_| reseed(seed, Draws::Training, piece + 1, step);
        if run.optimizers[index].needs_closure() {
            self.sound = false;
            let loss = run.task.update_with_closure(
                batch,
                &mut run.optimizers[index],
                &mut run.step,
                &reseed,
            )?;
            run.step.watch_loss(&loss);
            return Ok(());
        }

        reseed(&run.step);
        let mut loss = run.task.loss(batch, &mut run.step)?;
        run.step.watch_loss(&loss);
        if share.window > 1 {
            loss = scale_scalar(loss, (share.window as f32).recip());
        }
        if !share.is_last {
            return Ok(run.optimizers[index].accumulate(&*run.task, loss)?);
        }
        run.optimizers[index].backward(&*run.task, loss)?;
        run.emit(Event::BeforeOptimizerStep)?;
        let optimizer = &mut run.optimizers[index];
        if let Some(clip) = self.settings.clip {
            let _span = flashover_profile::span("clip gradients");
            optimizer.clip(clip)?;
        }
        self.sound = false;
        run.task.update(optimizer, &mut run.step)?;
        optimizer.zero_grad();
        Ok(())
    }
}

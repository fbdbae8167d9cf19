//! The training loop.
//!
//! It alternates between taking a step and settling it: validating, ending the epoch, logging and
//! saving. It stops and saves only between the two, where a [`Position`] says all there is to say.
//! With several ranks, every turn that it takes is one that they have all agreed on.

use std::mem;
use std::rc::Rc;
use std::time::Instant;

use flashover_nn::device::catch_out_of_memory;
use flashover_nn::parallel::Replica;
use flashover_profile::span;

use super::erased::{AnyLoader, Batches};
use super::plan::Plan;
use super::run::{Draws, Run};
use super::saving::Durations;
use super::{Settings, StopReason};
use crate::checkpoint::Position;
use crate::cli::yaml;
use crate::error::warn;
use crate::loggers::Loggers;
use crate::run_folder::{CONFIG, RunFolder};
use crate::signals::{self, Signals};
use crate::tracker::{Diverged, Unread};
use crate::{Event, Output, Result, Row, Stage};

pub(super) struct Fit<'a> {
    pub settings: &'a Settings,
    pub run: Run<'a>,
    pub plan: Plan<'a>,
    pub replica: Option<Rc<Replica>>,
    pub position: Position,
    /// Only rank 0 has it.
    pub folder: Option<RunFolder>,
    /// Whether a run that is resumed was in that folder.
    pub continues: bool,
    pub loggers: Loggers<'a>,
    pub unread: Unread,
    pub outputs: Vec<Output>,
    /// Whether the weights, the optimizers and the callbacks all agree with `position`.
    pub sound: bool,
    /// Whether the last checkpoint is behind the run, and when it was written.
    pub unsaved: bool,
    pub saved_at: Instant,
    pub has_last: bool,
    pub durations: Durations,
    pub val_loaders: &'a [Box<dyn AnyLoader>],
    started: Instant,
    /// Where a launch of a given number of steps pauses.
    last_step: Option<u64>,
}

impl<'a> Fit<'a> {
    pub fn new(
        settings: &'a Settings,
        run: Run<'a>,
        plan: Plan<'a>,
        mut val_loaders: &'a [Box<dyn AnyLoader>],
        loggers: Loggers<'a>,
    ) -> Self {
        let pass = flashover_data::Pass::evaluation();
        if val_loaders
            .iter()
            .all(|loader| settings.val_batches.of(loader.count(pass)) == 0)
        {
            val_loaders = &[];
        }
        Self {
            settings,
            run,
            plan,
            replica: None,
            position: Position {
                epoch: settings.start_epoch,
                ..Position::default()
            },
            folder: None,
            continues: false,
            loggers,
            unread: Unread::default(),
            outputs: Vec::new(),
            sound: true,
            unsaved: true,
            saved_at: Instant::now(),
            has_last: false,
            durations: Durations::default(),
            val_loaders,
            started: Instant::now(),
            last_step: None,
        }
    }

    pub fn fit(&mut self) -> Result<StopReason> {
        let _signals = Signals::listen()?;
        self.prepare()?;
        let reason = match self.stop_reason()? {
            // A run that is resumed only to stop again leaves its folder as it is.
            Some(reason) if self.run.shared.same_folder && !self.position.unsettled => reason,
            _ => self.launch()?,
        };
        self.run.announce(Event::FitEnd)?;
        Ok(reason)
    }

    fn launch(&mut self) -> Result<StopReason> {
        if let Some(folder) = &self.folder {
            for (name, text) in &self.settings.files {
                folder.keep_file(name, text, |_| true)?;
            }
            if let Some(config) = self.settings.config.clone() {
                let text = yaml::write(self.with_choices(config));
                folder.keep_file(CONFIG, &text, yaml::is_run_config)?;
            }
            if self.run.shared.sets_best_aside && self.settings.checkpoints {
                folder.set_best_aside(self.position.step)?;
            }
        }
        let (run_dir, first_step) = (self.run.shared.run_dir.as_deref(), self.position.next_row);
        self.loggers
            .each(|logger| logger.start(run_dir, first_step));
        let steps_before = self.position.step;
        self.last_step = (self.settings.launch_steps).map(|steps| steps_before + steps);
        let watch = self.run.watch(self.settings);
        let outcome = match self.settings.card {
            // A card that runs out of memory spoils no tensor, so the run can still be saved.
            Some(_) => catch_out_of_memory(|| self.train()),
            None => self.train(),
        };
        let saved = match &outcome {
            // No rank returns before the save is done, since a launcher may then end them all.
            Ok(_) => self.save().and_then(|()| self.run.ranks().barrier()),
            Err(error) if error.is::<Diverged>() => Ok(()),
            Err(_) => self.save_alone(steps_before),
        };
        self.loggers.each(|logger| logger.flush());
        self.save_timings(watch);
        if let (Err(_), Err(error)) = (&outcome, &saved) {
            warn(format_args!("the run could not be saved: {error:#}"));
        }
        outcome.and_then(|reason| saved.map(|()| reason))
    }

    /// After an error, of which other ranks may know nothing yet.
    fn save_alone(&mut self, steps_before: u64) -> Result<()> {
        let ranks = mem::take(&mut self.run.step.ranks);
        // A sum that a failing rank has cut short may have reached the weights.
        let is_sound = self.sound && !ranks.has_group();
        ranks.abort();
        let is_worth_it = is_sound && self.position.step > steps_before;
        let saved = if is_worth_it { self.save() } else { Ok(()) };
        self.run.step.ranks = ranks;
        saved
    }

    fn train(&mut self) -> Result<StopReason> {
        let mut loading: Option<Batches> = None;
        loop {
            if self.position.unsettled {
                self.finish_step()?;
            }
            if let Some(reason) = self.stop_reason()? {
                return Ok(reason);
            }
            let mut batches = match loading.take() {
                Some(batches) => batches,
                None => self.start_epoch()?,
            };
            self.step(&mut batches)?;
            loading = (self.plan.batches_left(&self.position) > 0).then_some(batches);
        }
    }

    /// Why any rank stops, if one does. A signal comes first.
    fn stop_reason(&self) -> Result<Option<StopReason>> {
        let (own, ranks) = (self.own_stop_reason(), self.run.ranks());
        if let [false] = ranks.any([own.is_some()])? {
            return Ok(None);
        }
        let reasons = ranks.all_gather(own)?.into_iter().flatten();
        Ok(reasons.min_by_key(|reason| !matches!(reason, StopReason::Signal(_))))
    }

    fn own_stop_reason(&self) -> Option<StopReason> {
        let (settings, position) = (self.settings, &self.position);
        let limits = [
            (
                settings.max_epochs.is_some_and(|max| position.epoch >= max),
                StopReason::MaxEpochs,
            ),
            (
                [settings.max_steps, self.last_step]
                    .into_iter()
                    .flatten()
                    .any(|max| position.step >= max),
                StopReason::MaxSteps,
            ),
            (
                settings
                    .max_time
                    .is_some_and(|max| self.started.elapsed() >= max),
                StopReason::MaxTime,
            ),
        ];
        let limit = limits
            .into_iter()
            .find_map(|(reached, reason)| reached.then_some(reason));
        signals::received()
            .map(StopReason::Signal)
            .or(self.run.step.stop)
            .or(limit)
    }

    fn start_epoch(&mut self) -> Result<Batches> {
        self.run.step.epoch = self.position.epoch;
        self.run.reseed(Draws::EpochStart);
        // What hooks logged at the start of a resumed epoch is in an earlier row already.
        let logged = (self.position.samples > 0).then(|| self.run.shared.tracker.clone());
        self.run.announce(Event::EpochStart)?;
        if let Some(logged) = logged {
            self.run.shared.tracker = logged;
        }
        let batches = self.plan.start(self.run.seed, &self.position);
        Ok(self.run.uploading(batches))
    }

    /// Does what follows a step. A signal during the validation leaves it all for the next launch.
    fn finish_step(&mut self) -> Result<()> {
        let ends_epoch = self.plan.batches_left(&self.position) == 0;
        let step = self.position.step;
        // The initial weights are validated, unless a signal may have interrupted the task's
        // preparing them.
        let is_initial = step == 0 && self.settings.validate_first;
        if is_initial && let [true] = self.run.ranks().any([signals::received().is_some()])? {
            return Ok(());
        }
        let validates =
            (is_initial || self.is_validation_due(ends_epoch)) && !self.val_loaders.is_empty();
        self.run.shared.is_final = self.plan.is_done(&self.position);
        let (mut saves_before, mut saves_after) = (false, false);
        if ends_epoch || validates || is_initial {
            self.read_logs()?;
            [saves_before, saves_after] = self.saves_due(validates)?;
        }
        if saves_before {
            self.save_last()?;
        }
        if validates {
            if !self.validate()? {
                return Ok(());
            }
            self.position.validated_in_epoch = !is_initial;
        }
        (self.sound, self.unsaved) = (false, true);
        if ends_epoch || validates {
            self.run.reseed(Draws::Settling);
        }
        if ends_epoch {
            self.end_epoch()?;
        }
        if validates || (ends_epoch && self.val_loaders.is_empty()) {
            self.run.announce(Event::MetricsReady)?;
        }
        let by_time = self.saved_at.elapsed() >= self.settings.checkpoint_interval;
        let asks_to_save = by_time || !self.run.shared.to_save.is_empty();
        let [reads, saves] = self
            .run
            .ranks()
            .any([self.unread.is_long(), asks_to_save])?;
        if reads {
            self.read_logs()?;
        }
        if ends_epoch
            || step.is_multiple_of(self.settings.log_every)
            || self.run.shared.tracker.has_row()
        {
            self.write_row()?;
        }
        if ends_epoch {
            self.position.epoch += 1;
            (self.position.samples, self.position.validated_in_epoch) = (0, false);
        }
        (self.position.unsettled, self.sound) = (false, true);

        let by_steps = self
            .settings
            .checkpoint_every
            .is_some_and(|every| step.is_multiple_of(every));
        if saves_after || by_steps || saves {
            self.save()?;
        }
        Ok(())
    }

    /// Returns whether it ran to its end.
    fn validate(&mut self) -> Result<bool> {
        let (started, mut times, _span) = (Instant::now(), self.run.times, span("validation"));
        let limit = self.settings.val_batches;
        let evaluated = self.run.evaluate(Stage::Validate, self.val_loaders, limit);
        // All of it counts as validation, whatever its steps have added.
        self.durations.validating = started.elapsed();
        times.validation += self.durations.validating;
        self.run.times = times;
        Ok(evaluated?.is_some())
    }

    fn is_validation_due(&self, ends_epoch: bool) -> bool {
        let (settings, epochs) = (self.settings, self.position.epoch + 1);
        let is_its_epoch = epochs.is_multiple_of(settings.validate_every_epochs);
        let regular = match (
            settings.validate_every_steps,
            settings.validate_every_batches,
        ) {
            (Some(every), _) => self.position.step.is_multiple_of(every),
            (None, Some(every)) => is_its_epoch && self.plan.has_passed(every, &self.position),
            (None, None) => is_its_epoch && ends_epoch,
        };
        regular || (ends_epoch && settings.max_epochs == Some(epochs))
    }

    fn end_epoch(&mut self) -> Result<()> {
        let run = &mut self.run;
        if self.settings.strategy.only_sums() {
            run.step.ranks.mend_drift(run.task)?;
        }
        run.shared.tracker.end_epoch();
        run.task
            .end_pass(&[mem::take(&mut self.outputs)], &mut run.step)?;
        run.announce(Event::EpochEnd)?;
        if self.position.validated_in_epoch || self.val_loaders.is_empty() {
            for optimizer in run.optimizers.iter_mut() {
                if let Some(monitor) = optimizer.monitor() {
                    optimizer.observe(run.shared.tracker.latest.monitored(monitor.name())?);
                }
            }
        }
        Ok(())
    }

    fn write_row(&mut self) -> Result<()> {
        let Position {
            epoch,
            step,
            lr,
            next_row,
            ..
        } = self.position;
        // A new batch size can end an epoch without a step, whose values then join the next row.
        if step >= next_row {
            self.read_logs()?;
            let row = Row {
                epoch,
                step,
                lr,
                metrics: self.run.shared.tracker.take_row(step),
            };
            let _span = span("loggers");
            self.loggers.each(|logger| logger.log(&row));
            self.position.next_row = step + 1;
        }
        Ok(())
    }

    /// Fetches what steps have logged from the device, and fails if a loss was not finite.
    pub fn read_logs(&mut self) -> Result<()> {
        let _span = span("read metrics");
        let all = self.run.ranks().all_gather(mem::take(&mut self.unread))?;
        let read = self.run.shared.tracker.read(all);
        self.sound &= read.is_ok();
        Ok(read?)
    }
}

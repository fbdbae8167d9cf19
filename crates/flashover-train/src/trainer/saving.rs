//! Between a live fit and its checkpoints.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io, mem};

use anyhow::{Context as _, bail};
use flashover_nn::optim::Average;
use flashover_nn::state::{self, StateDict};
use serde_json::Value;

use super::fit::Fit;
use crate::checkpoint::Header;
use crate::cli::resume::CONFIG_KEY;
use crate::error::{require, tell, warn};
use crate::run_folder::LAST;
use crate::{Callback, Checkpoint, Result, bad_input};

/// A smaller checkpoint costs too little to be worth putting off.
const LARGE_BYTES: usize = 16 << 20;
/// A large one is saved at an epoch's end only after training for this many times as long as the
/// last save took.
const TRAINING_PER_SAVE: u32 = 400;

/// How long the latest save and validation took.
#[derive(Default)]
pub(super) struct Durations {
    /// Set only for a large checkpoint, and only on rank 0.
    saving: Option<Duration>,
    pub validating: Duration,
}

impl Fit<'_> {
    /// At the end of an epoch or at a validation, whether to save `last` before it and after it.
    pub fn saves_due(&self, validates: bool) -> Result<[bool; 2]> {
        let waits = self.durations.saving.map_or([false; 2], |saving| {
            let is_soon = self.saved_at.elapsed() < saving * TRAINING_PER_SAVE;
            [is_soon || self.durations.validating < saving * 10, is_soon]
        });
        let [before, after] = self.run.ranks().any(waits)?.map(|waits| !waits);
        // A run's first checkpoint is `last`, so that a folder without it has nothing to lose.
        Ok([(before && validates) || !self.has_last, after])
    }

    /// A command's `config`, with what the task has chosen as the fit began.
    pub fn with_choices(&self, mut config: Value) -> Value {
        for (key, value) in &self.run.step.choices {
            if let Some(setting) = config.get_mut(key) {
                setting.clone_from(value);
            }
        }
        config
    }

    /// Writes the checkpoints that callbacks have asked for, and then the last one.
    ///
    /// In this order, a run that is killed in between repeats the step and writes them again.
    pub fn save(&mut self) -> Result<()> {
        let names = mem::take(&mut self.run.shared.to_save);
        self.write(names)?;
        let stale = mem::take(&mut self.run.shared.to_remove);
        let Some(folder) = self.folder.as_ref().filter(|_| self.settings.checkpoints) else {
            return Ok(());
        };
        for name in stale {
            let path = folder.checkpoint(&name)?;
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                    warn(format_args!("cannot remove {}: {cause}", path.display()))
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn save_last(&mut self) -> Result<()> {
        self.write(Vec::new())
    }

    fn write(&mut self, mut names: Vec<String>) -> Result<()> {
        self.read_logs()?;
        self.run.ranks().finish_sums(&self.settings.device)?;
        names.extend(self.unsaved.then(|| LAST.into()));
        if let Some(folder) = self
            .folder
            .as_ref()
            .filter(|_| self.settings.checkpoints && !names.is_empty())
        {
            let (started, _span) = (Instant::now(), flashover_profile::span("save checkpoints"));
            // A failed save is not tried again on the way out.
            self.sound = false;
            if let Some(name) = state::first_not_finite(&*self.run.task) {
                bail!(
                    "{name} is not finite after step {}\n  help: lower the learning rate or clip the gradients; no checkpoint was replaced",
                    self.position.step
                );
            }
            self.loggers.each(|logger| logger.flush());
            let file = self.checkpoint()?.into_file()?;
            let paths = names.iter().map(|name| folder.checkpoint(name));
            file.write_each(&paths.collect::<Result<Vec<_>>>()?)?;
            let bytes: usize = file.iter().map(|(_, data)| data.as_bytes().len()).sum();
            self.durations.saving = (bytes >= LARGE_BYTES).then(|| started.elapsed());
            self.sound = true;
            self.run.times.saving += started.elapsed();
        }
        (self.unsaved, self.has_last, self.saved_at) = (false, true, Instant::now());
        Ok(())
    }

    fn checkpoint(&self) -> Result<Checkpoint> {
        let run = &self.run;
        let mut header = Header::new(
            run.seed,
            self.position,
            run.optimizers.len(),
            run.shared.tracker.clone(),
        );
        let task;
        (task, header.hyperparameters) = run.task.save_extra()?;
        header.metadata = self.settings.metadata.clone();
        if let Some(config) = header.metadata.get_mut(CONFIG_KEY) {
            *config = self.with_choices(config.take());
        }
        header.validation_id = self.settings.validation_id.clone();

        let mut optimizers = StateDict::default();
        for (index, optimizer) in run.optimizers.iter().enumerate() {
            optimizers.nest(&index.to_string(), optimizer.state_dict(&*run.task));
        }
        let mut callbacks = StateDict::default();
        for (callback, key) in run.callbacks.iter().zip(keys(run.callbacks)) {
            let mut state = StateDict::default();
            callback.on_save_checkpoint(&mut state)?;
            callbacks.nest(&key, state);
        }
        let averaged = run
            .shared
            .average
            .as_ref()
            .map(|average| average.state_dict(&*run.task));
        Ok(Checkpoint {
            header: Some(header),
            weights: StateDict::of(&*run.task),
            averaged: averaged.unwrap_or_default(),
            optimizers,
            callbacks,
            task,
        })
    }

    pub fn restore(&mut self, path: &Path) -> Result<()> {
        let checkpoint = Checkpoint::read(path)?;
        self.load(checkpoint)
            .with_context(|| format!("cannot resume from {}", path.display()))?;
        self.run.shared.resumed = true;
        self.run.shared.same_folder = self.continues;
        (self.unsaved, self.has_last) = (!self.continues, self.continues);
        if self.settings.progress && self.run.ranks().rank() == 0 {
            tell(format_args!(
                "resuming {} at epoch {}, step {}",
                path.display(),
                self.position.epoch,
                self.position.step
            ));
        }
        Ok(())
    }

    fn load(&mut self, mut checkpoint: Checkpoint) -> Result<()> {
        let run = &mut self.run;
        let header = checkpoint.header.ok_or_else(|| {
            bad_input("it holds weights alone\n  help: start a new run from them with --weights")
        })?;
        let (saved, configured) = (header.optimizers, run.optimizers.len());
        require!(
            saved == configured,
            "it has {saved} optimizers, but the task has {configured}"
        );
        checkpoint.weights.load(&mut *run.task)?;
        run.task.load_extra(&checkpoint.task)?;
        for (index, optimizer) in run.optimizers.iter_mut().enumerate() {
            optimizer
                .load_state_dict(&*run.task, checkpoint.optimizers.unnest(&index.to_string()))?;
        }
        let ids = header
            .validation_id
            .zip(self.settings.validation_id.as_ref());
        run.shared.new_validation = ids.map_or(self.settings.new_validation, |(saved, given)| {
            saved != *given
        });
        if run.shared.new_validation {
            run.optimizers
                .iter_mut()
                .for_each(|it| it.forget_observed());
        }
        let keys = keys(run.callbacks);
        for (callback, key) in run.callbacks.iter_mut().zip(keys) {
            let state = checkpoint.callbacks.unnest(&key);
            if !state.is_empty() {
                callback.on_load_checkpoint(&state)?;
            }
        }
        if !checkpoint.averaged.is_empty() {
            run.shared.average = Some(Average::from_state_dict(&*run.task, &checkpoint.averaged)?);
        }
        (run.seed, run.shared.tracker, self.position) =
            (header.seed, header.metrics, header.position);
        Ok(())
    }
}

/// Each callback's name, numbered among those that share it.
fn keys(callbacks: &[Box<dyn Callback>]) -> Vec<String> {
    let mut counts = HashMap::new();
    let key = |name: String| {
        let count = *counts
            .entry(name.clone())
            .and_modify(|count| *count += 1)
            .or_insert(0);
        format!("{name}.{count}")
    };
    callbacks
        .iter()
        .map(|callback| callback.name())
        .map(key)
        .collect()
}

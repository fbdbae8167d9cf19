//! Gathering what the report shows of a run's best validation, and writing the report.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, mem, slice};

use crate::classifier::{Answer, ModelCard};
use crate::cli::{UsageError, warn};
use crate::data::Images;
use crate::nn::optim::Monitor;
use crate::nn::state::StateDict;
use crate::train::{Callback, Context, Event, Result, Stage};

use crate::app::report::{self, Validation};
use crate::app::resolve::TrainingImages;

const SINCE: &str = "since";

/// Keeps the run folder's record of the validation behind the checkpoint that it stands for.
pub struct Review {
    images: Option<Images>,
    card: ModelCard,
    monitor: Monitor,
    training_images: usize,
    is_test: bool,
    /// The step at which the validation set last changed.
    since: u64,
    /// Those of the latest validation, from all ranks.
    answers: Vec<Answer>,
    page: Page,
}

/// The report of a run, once the run has a folder.
#[derive(Clone, Default)]
pub struct Page(Arc<OnceLock<PathBuf>>);

impl Page {
    pub fn new(folder: &Path) -> Self {
        Self(Arc::new(OnceLock::from(folder.to_owned())))
    }

    /// That of the checkpoint that the run stands for, which an earlier launch may have made.
    pub fn validation(&self) -> Option<Validation> {
        Validation::read(self.0.get()?).ok()?
    }

    pub fn write(&self) {
        let Some(folder) = self.0.get().filter(|folder| report::is_run(folder)) else {
            return;
        };
        if let Err(error) = report::write(slice::from_ref(folder), &report::page_of(folder)) {
            warn(format!("the run has no new report: {error:#}"));
        }
    }
}

impl Review {
    pub fn new(images: &TrainingImages, card: &ModelCard, monitor: Monitor) -> Self {
        Self {
            images: images.validation.clone(),
            card: card.clone(),
            monitor,
            training_images: images.training.len(),
            is_test: images.only_shown,
            since: 0,
            answers: Vec::new(),
            page: Page::default(),
        }
    }

    pub fn page(&self) -> Page {
        self.page.clone()
    }

    /// Removes a stored validation that is not from this run's past.
    fn begin(&mut self, folder: &Path, context: &Context) -> Result<()> {
        let file = folder.join(Validation::FILE);
        match Validation::read(folder) {
            Err(_) if !context.is_resumed() && file.is_file() => {
                let error = UsageError::new(format!("the run would replace {}", file.display()));
                return Err(error.help("move that file, or choose another --out").into());
            }
            Ok(Some(stored)) if !context.is_resumed() || stored.step > context.global_step() => {
                drop(fs::remove_file(file));
            }
            _ => {}
        }
        self.page.0.get_or_init(|| folder.into());
        Ok(())
    }

    fn keep_if_best(&mut self, folder: &Path, context: &Context) -> Result<()> {
        let answers = mem::take(&mut self.answers);
        let value = context.metrics().get(self.monitor.name());
        let value = value.filter(|value| value.is_finite());
        let is_best = self.is_test || context.is_best();
        let Some(images) = (self.images.as_ref()).filter(|_| is_best && !answers.is_empty()) else {
            return Ok(());
        };

        let validation = Validation {
            epoch: context.epoch(),
            step: context.global_step(),
            monitor: self.monitor.name().into(),
            monitored: value,
            training_images: Some(self.training_images),
            is_test: self.is_test,
            since: self.since,
            ..Validation::of(&answers, &self.card, images)
        };
        validation.write(folder)
    }
}

impl Callback for Review {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if event == Event::EvaluationEnd && context.stage() == Stage::Validate {
            self.answers = Answer::gather(context.evaluation_outputs(), context)?;
        }
        if event == Event::FitStart && context.has_new_validation() {
            self.since = context.global_step();
        }
        let Some(folder) = context.run_dir() else {
            return Ok(());
        };
        match event {
            Event::FitStart => self.begin(folder, context)?,
            Event::MetricsReady => {
                if let Err(error) = self.keep_if_best(folder, context) {
                    warn(format!("the report will lack this validation: {error:#}"));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_save_checkpoint(&self, state: &mut StateDict) -> Result<()> {
        state
            .metadata_mut()
            .insert(SINCE.into(), self.since.to_string());
        Ok(())
    }

    fn on_load_checkpoint(&mut self, state: &StateDict) -> Result<()> {
        let saved = state.metadata().get(SINCE);
        self.since = saved.and_then(|text| text.parse().ok()).unwrap_or(0);
        Ok(())
    }
}

//! Gathering what the report shows of a run's best validation, and writing the report.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, mem, slice};

use crate::burn::tensor::Tensor;
use crate::classifier::InputFormat;
use crate::cli::{UsageError, warn};
use crate::data::transform::ResizeCenterCrop;
use crate::data::{Cache, Images, Pass};
use crate::nn::optim::Monitor;
use crate::nn::state::StateDict;
use crate::train::{Callback, Context, Event, Result, Stage};

use crate::app::report::{self, Answer, Picture, Validation};
use crate::app::resolve::TrainingImages;

const PICTURE_SIDE: usize = 128;
const SINCE: &str = "since";

/// Keeps the run folder's record of the validation behind the checkpoint that it stands for.
pub struct Review {
    images: Option<Images>,
    input: InputFormat,
    monitor: Monitor,
    training_images: usize,
    is_test: bool,
    /// The step after which the validation images have been these.
    since: u64,
    /// Those of the latest validation, from all ranks.
    guesses: Vec<Guess>,
    page: Page,
}

/// An image's index, and the bits of the row that the task has output for it.
type Guess = (usize, [u32; 3]);

/// The report of a run, once the run has a folder.
#[derive(Clone, Default)]
pub struct Page(Arc<OnceLock<PathBuf>>);

impl Page {
    /// The step of the validation behind the best checkpoint.
    pub fn best_step(&self) -> Option<u64> {
        Some(Validation::read(self.0.get()?).ok()??.step)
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
    pub fn new(images: &TrainingImages, input: InputFormat, monitor: Monitor) -> Self {
        Self {
            images: images.validation.clone(),
            input,
            monitor,
            training_images: images.training.len(),
            is_test: images.only_shown,
            since: 0,
            guesses: Vec::new(),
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

    fn gather(&mut self, context: &Context) -> Result<()> {
        let mut own = Vec::new();
        for output in context.evaluation_outputs().iter().flatten() {
            let rows = output
                .get::<Tensor<2>>("guesses")?
                .clone()
                .try_into_data()?;
            let bits: Vec<_> = rows.iter().map(f32::to_bits).collect();
            let indices = output.get::<Vec<usize>>("indices")?.iter().copied();
            own.extend(indices.zip(bits.as_chunks().0.iter().copied()));
        }
        self.guesses = context.all_gather(own)?.concat();
        self.guesses.sort_unstable();
        Ok(())
    }

    fn keep_if_best(&mut self, folder: &Path, context: &Context) -> Result<()> {
        let guesses = mem::take(&mut self.guesses);
        let value = context.metrics().get(self.monitor.name());
        let value = value.filter(|value| value.is_finite());
        let is_best = self.is_test || context.is_best();
        let Some(images) = (self.images.as_ref()).filter(|_| is_best && !guesses.is_empty()) else {
            return Ok(());
        };

        let labels: Vec<usize> = images.labels().collect();
        let answers = guesses.into_iter().map(|(index, row)| {
            let [guess, of_guess, of_label] = row.map(f32::from_bits);
            Answer {
                index,
                label: labels[index],
                guess: (!of_label.is_nan()).then_some(guess as usize),
                log_probabilities: [of_guess, of_label],
            }
        });
        let describe = |index| {
            let path = images.paths().nth(index).unwrap_or_default();
            (path, self.picture(images, index).ok())
        };
        let validation = Validation {
            epoch: context.epoch(),
            step: context.global_step(),
            monitor: self.monitor.name().into(),
            monitored: value,
            training_images: Some(self.training_images),
            is_test: self.is_test,
            since: self.since,
            ..Validation::of(images.classes(), answers, describe)
        };
        validation.write(folder)
    }

    /// The crop that the model saw, made small.
    fn picture(&self, images: &Images, index: usize) -> Result<Picture> {
        let side = self.input.image_size.min(PICTURE_SIDE);
        let resize = (self.input.resize * side).div_ceil(self.input.image_size);
        let loader = images.evaluation_loader(ResizeCenterCrop::new(resize, side));
        let loader = (loader.batch_size(1).workers(0).cache(Cache::None))
            .decoding(self.input.decoding)
            .build()?;
        let loaded = loader.iter(Pass::evaluation().start_at(index)).next();
        let batch = loaded.expect("the image was validated")?.batch;
        Picture::of_rgb(batch.pixels(), side as u32)
    }
}

impl Callback for Review {
    fn on_event(&mut self, event: Event, context: &mut Context) -> Result<()> {
        if event == Event::EvaluationEnd && context.stage() == Stage::Validate {
            self.gather(context)?;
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

//! Gathering what the report shows of a run's best validation, and writing the report.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, mem, slice};

use flashover::burn::tensor::Tensor;
use flashover::classifier::InputFormat;
use flashover::cli::warn;
use flashover::data::transform::ResizeCenterCrop;
use flashover::data::{Cache, Images, Pass};
use flashover::nn::optim::Monitor;
use flashover::train::{Callback, Context, Event, Result, Stage};

use crate::report::{self, Answer, Picture, Validation};

const PICTURE_SIDE: usize = 128;

/// Keeps the run folder's record of the validation behind the best checkpoint.
pub struct Review {
    images: Option<Images>,
    input: InputFormat,
    ignore_exif: bool,
    monitor: Monitor,
    /// The monitored value of the stored validation.
    best: Option<f64>,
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
    pub fn write(&self) {
        let Some(folder) = self.0.get().filter(|folder| report::is_run(folder)) else {
            return;
        };
        if let Err(error) = report::write(slice::from_ref(folder), &folder.join(report::PAGE)) {
            warn(format!("the run has no new report: {error:#}"));
        }
    }
}

impl Review {
    pub fn new(
        images: Option<Images>,
        input: InputFormat,
        ignore_exif: bool,
        monitor: Monitor,
    ) -> Self {
        Self {
            images,
            input,
            ignore_exif,
            monitor,
            best: None,
            guesses: Vec::new(),
            page: Page::default(),
        }
    }

    pub fn page(&self) -> Page {
        self.page.clone()
    }

    /// Takes over the stored validation if it is from this run's past, and removes it if not.
    fn begin(&mut self, folder: &Path, context: &Context) {
        self.page.0.get_or_init(|| folder.into());
        let Ok(Some(stored)) = Validation::read(folder) else {
            return;
        };
        if !context.is_resumed() || stored.step > context.global_step() {
            drop(fs::remove_file(folder.join(Validation::FILE)));
        } else if stored.monitor == self.monitor.name() {
            self.best = stored.monitored;
        }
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
        let is_best = self.best.is_none()
            || value.is_some_and(|value| self.monitor.improves(value, self.best, 0.0));
        let Some(images) = (self.images.as_ref()).filter(|_| is_best && !guesses.is_empty()) else {
            return Ok(());
        };
        self.best = value;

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
            .ignore_exif(self.ignore_exif)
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
        let Some(folder) = context.run_dir() else {
            return Ok(());
        };
        match event {
            Event::FitStart => self.begin(folder, context),
            Event::MetricsReady => {
                if let Err(error) = self.keep_if_best(folder, context) {
                    warn(format!("the report will lack this validation: {error:#}"));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

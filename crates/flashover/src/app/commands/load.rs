//! `load`: a model that stays in memory, for the Python module. The binary lacks this command.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread::available_parallelism;

use anyhow::{Context, ensure};
use clap::Args;
use rayon::prelude::*;

use super::{program, report_skipped};
use crate::app::options::{InputOptions, LoaderOptions, ModelOptions, TtaOptions};
use crate::app::resolve::{Origin, Purpose, Resolved, measure_range, resolve};
use crate::classifier::{Classifier, ModelCard};
use crate::cli::{MachineOptions, Settings, UsageError};
use crate::data::rand::SeedableRng;
use crate::data::{Image, Images, Pass, PixelBatch, SampleRng};
use crate::nn::cpu::on_own_threads;
use crate::nn::device::{catch_out_of_memory, cuda};
use crate::train::{Precision, Result, bad_input};

#[derive(Args)]
struct Options {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    tta: TtaOptions,
    #[command(flatten)]
    loading: LoaderOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

/// What a [`Loaded`] model gives for each image.
#[derive(Clone, Copy, PartialEq)]
pub enum Output {
    /// As `predict` does.
    Probabilities,
    /// As `embed` does.
    Features,
}

/// A model on its device. Any thread may call it.
///
/// Each call has compute threads of its own, so models may differ in `--threads`, and a forked
/// process misses none.
pub struct Loaded {
    classifier: Classifier,
    /// Why it only gives features.
    no_head: Option<String>,
    file: Option<PathBuf>,
    loading: LoaderOptions,
    precision: Precision,
    /// It has one stream, so calls take turns.
    gpu: Option<Mutex<cuda::Card>>,
    threads: usize,
}

impl Loaded {
    /// Takes those options of `predict` that choose the model, its input and its device.
    pub fn open(options: Vec<OsString>) -> Result<Self> {
        let program = program().0.command::<Options>("load", "");
        let settings = program.parse(["load".into()].into_iter().chain(options))?;
        let settings = (settings.filter(|it| !it.wants_config()))
            .ok_or_else(|| UsageError::new("these options ask for no model"))?;
        let cores = available_parallelism().map_or(1, NonZero::get);
        let threads = settings.read("threads").unwrap_or(cores);
        on_own_threads(threads, || {
            catch_out_of_memory(|| Self::build(settings, threads))
        })?
    }

    fn build(settings: Settings, threads: usize) -> Result<Self> {
        // Weights without a usable head still give features, unless an option counts on a head.
        let needs_head = ["num_classes", "classes", "multi_label"].map(|it| settings.is_set(it));
        let (resolved, no_head) = match resolve::<Options>(settings.clone(), Purpose::Apply) {
            Ok(resolved) => (resolved, None),
            Err(error) if !needs_head.contains(&true) => (
                resolve(settings, Purpose::Embed)?,
                Some(format!("{error:#}")),
            ),
            Err(error) => return Err(error),
        };
        let Resolved {
            options,
            card,
            origin,
            ..
        } = resolved.context("no config is printed")?;
        let file = match &origin {
            Origin::File(weights) => Some(weights.path().into()),
            _ => None,
        };
        let machine = options.machine.open_alone()?;
        let _precision = machine.precision().enter();
        let model = match no_head {
            None => options.tta.apply(origin.load(card, &machine)?),
            Some(_) => origin.backbone(card, &machine)?,
        };
        Ok(Self {
            classifier: Classifier::new(&model, machine.device()),
            no_head,
            file,
            loading: options.loading,
            precision: machine.precision(),
            gpu: cuda::current().map(Mutex::new),
            threads,
        })
    }

    /// Its architecture and preprocessing.
    pub fn card(&self) -> &ModelCard {
        self.classifier.card()
    }

    /// The names of the columns of its probabilities. A backbone has none.
    pub fn classes(&self) -> Vec<String> {
        let indices = (0..self.card().num_classes).filter(|_| self.no_head.is_none());
        indices.map(|it| self.card().class_name(it)).collect()
    }

    /// Where its weights came from, unless they are published ones.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The most images that it computes at a time.
    pub fn batch_size(&self) -> usize {
        self.loading.batch_size
    }

    /// A row for each of `files`, of NaN if it is skipped. It gives up once it `is_cancelled`.
    pub fn of_files(
        &self,
        files: &[PathBuf],
        output: Output,
        is_cancelled: &AtomicBool,
    ) -> Result<Vec<f32>> {
        // The caller could not tell which row belongs to which of a folder's images.
        if let Some(folder) = files.iter().find(|it| it.is_dir()) {
            let error = UsageError::new(format!("{} is a folder", folder.display()));
            return Err(error.help("give a list of its image files").into());
        }
        self.compute(output, || {
            let (images, mut input) = (Images::find(files)?, self.card().preprocessing);
            measure_range(&mut input, [&images], None);
            let mut rows = Vec::new();
            for loaded in (self.loading.one_pass(&images, &input)?).iter(Pass::evaluation()) {
                ensure!(!is_cancelled.load(Ordering::Relaxed), "it was cancelled");
                let batch = loaded?.batch;
                let values = self.of_batch(&batch, output)?;
                let width = values.len() / batch.len();
                rows.resize(files.len() * width, f32::NAN);
                for (row, &image) in values.chunks(width).zip(batch.labels()) {
                    rows[image * width..][..width].copy_from_slice(row);
                }
            }
            report_skipped([&images]);
            Ok(rows)
        })
    }

    /// A row for each of a batch of `images`, which are values and their `[height, width, channels]`.
    pub fn of_pixels(&self, images: &[(&[u8], [usize; 3])], output: Output) -> Result<Vec<f32>> {
        let input = self.card().preprocessing;
        self.loading.check_batch(images.len(), &input)?;
        self.compute(output, || {
            let transform = input.transforms().evaluation();
            let crops = images.par_iter().map(|&(values, shape)| {
                let image = Image::from_values(shape, values.into(), input.decoding)?;
                let crop = transform.apply(image, &mut SampleRng::seed_from_u64(0))?;
                Ok(crop.pixels().to_vec())
            });
            let pixels = crops.collect::<Result<Vec<_>>>()?.concat();
            let (count, side) = (images.len(), input.image_size);
            let batch = PixelBatch::new(pixels, [count, side, side, 3], vec![0; count])?;
            self.of_batch(&batch, output)
        })
    }

    fn compute<T: Send>(
        &self,
        output: Output,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        if let (Output::Probabilities, Some(reason)) = (output, &self.no_head) {
            return Err(bad_input(reason));
        }
        let gpu = (self.gpu.as_ref()).map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        let card = gpu.as_deref().cloned();
        on_own_threads(self.threads, || {
            let (_card, _precision) = (cuda::enter(card), self.precision.enter());
            catch_out_of_memory(work)
        })?
    }

    fn of_batch(&self, batch: &PixelBatch, output: Output) -> Result<Vec<f32>> {
        if output == Output::Features {
            return self.classifier.features(batch);
        }
        let predictions = self.classifier.predict_batch(batch)?;
        Ok(Vec::from_iter(
            predictions.iter().flat_map(|it| it.probabilities()),
        ))
    }
}

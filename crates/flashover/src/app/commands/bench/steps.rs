//! The loops that a benchmark times.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::Instant;

use crate::callbacks;
use crate::classifier::ImageClassifier;
use crate::cli::{Machine, exit_status};
use crate::data::{Pass, PixelBatch};
use crate::nn::profile::module_paths;
use crate::prelude::*;
use crate::profile::{self, Profile, Times};
use crate::train::conclude_recording;

use super::Options;
use super::laps::Laps;

pub struct Bench<'a> {
    pub options: &'a Options,
    pub machine: &'a Machine,
    pub loader: Loader<PixelBatch>,
    pub laps: &'a Laps,
}

impl Bench<'_> {
    /// Times the loop that `fit` runs.
    pub fn train(self, classifier: ImageClassifier) -> Result<(ExitCode, Option<Profile>)> {
        let options = self.options;
        let classifier = options.optimizer.apply(classifier, Schedule::constant())?;
        let laps = self.laps.clone();
        let stopwatch = callbacks::from_fn(move |event, context| {
            context.time_each_step();
            if event == Event::StepEnd {
                let timing = context.timing();
                laps.record(timing.samples, timing.total, timing.data)?;
            }
            Ok(())
        });
        let steps = options.pipeline.rounds.total();
        let mut trainer = (self.machine.apply(Trainer::builder()))
            .max_epochs(steps)
            .max_steps(steps as u64)
            .save(false)
            .progress(false)
            .callback(stopwatch);
        if let Some(profiler) = options.profiler.profiler() {
            trainer = trainer.profiler(profiler);
        }
        let fitted = trainer.build()?.fit(classifier, self.loader)?;
        Ok((exit_status(fitted.stop_reason), fitted.profile))
    }

    /// Times forward passes, each up to its logits' arrival from the device.
    pub fn infer(self, classifier: &ImageClassifier) -> Result<(ExitCode, Option<Profile>)> {
        const STAGE: &str = "predict_step";
        let (device, _precision) = (self.machine.device(), self.machine.precision().enter());
        let profiler = self.options.profiler.profiler();
        let recording = profiler.as_ref().map(Profiler::start);
        if let Some(recording) = &recording {
            recording.name_modules(module_paths(classifier));
        }
        let passes = std::iter::repeat_with(|| self.loader.iter(Pass::evaluation()));
        let (mut batches, mut times) = (passes.flatten(), Times::default());
        while !self.laps.is_complete() {
            let (start, step) = (Instant::now(), profile::step(STAGE));
            let wait = profile::span("data wait");
            let loaded = batches.next().expect("the passes never end")?;
            drop(wait);
            let (waited, pass) = (start.elapsed(), profile::span(STAGE));
            black_box(classifier.logits(&loaded.batch, device).into_data());
            drop((pass, step));
            let total = start.elapsed();
            times.data += waited;
            times.compute += total - waited;
            self.laps.record(loaded.samples, total, waited)?;
        }
        drop(batches);
        let finish = |it| conclude_recording(it, &times, device, (None, 0));
        let profile = recording.map(finish);
        Ok((ExitCode::SUCCESS, profile))
    }
}

//! `bench train` and `bench infer`.

pub mod construct;
mod laps;
mod steps;

use std::process::ExitCode;

use crate::classifier::ModelCard;
use crate::cli::{MachineOptions, ProfilerOptions, Settings, UsageError, print_result, value};
use crate::data::rand::{Rng, RngExt, SeedableRng, rngs::StdRng};
use crate::data::{ImageData, PixelBatch, Split};
use crate::prelude::*;
use clap::Args;
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::memory;
use crate::app::options::{
    AugmentOptions, InputOptions, LoaderOptions, ModelOptions, OptimizerOptions, Sizes, Source,
    TableOptions,
};
use crate::app::resolve::{Purpose, RecipeOption, Resolved, resolve};
use laps::Laps;
use steps::Bench;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pipeline: Pipeline,
    #[command(flatten)]
    optimizer: OptimizerOptions,
    #[command(flatten)]
    machine: MachineOptions,
    #[command(flatten)]
    profiler: ProfilerOptions,
}

// What makes batches, and how many: all that `bench data` takes.
#[derive(Args)]
pub struct Pipeline {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    table: TableOptions,
    #[command(flatten)]
    recipe: RecipeOption,
    #[command(flatten)]
    pub rounds: Rounds,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    pub loading: LoaderOptions,
    #[command(flatten)]
    pub augment: AugmentOptions,
    #[command(flatten)]
    input: InputOptions,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Benchmark")]
pub struct Rounds {
    /// Steps to time
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value::count)]
    pub bench_iterations: usize,
    /// Untimed warm-up steps
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(..=1_000_000_000))]
    pub bench_warmup: usize,
}

impl Rounds {
    fn total(self) -> usize {
        self.bench_warmup + self.bench_iterations
    }
}

#[derive(Clone, Copy)]
pub enum Work {
    Train,
    Infer,
}

pub fn run(mut settings: Settings, work: Work) -> Result<ExitCode> {
    profile_timed_steps(&mut settings)?;
    settings.set("drop_last", &json!(true))?;
    let Some(resolved) = resolve::<Options>(settings, Purpose::Time)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        mut settings,
        options,
        card,
        origin,
        data,
        ..
    } = resolved;
    let machine = match work {
        Work::Train => options.machine.open(&mut settings)?,
        Work::Infer => options.machine.open_alone()?,
    };
    let pipeline = &options.pipeline;
    let loader = match &data {
        Some(data) => real_batches(pipeline, data, &card, work)?,
        None => synthetic_batches(pipeline, &card, machine.replicas())?,
    };

    let classifier = origin.transfer(card.clone(), &machine)?;
    memory::advise_on_exhaustion();
    if let Work::Train = work {
        let batch = [pipeline.loading.batch_size, card.preprocessing.image_size];
        memory::check_training(&classifier, batch, &machine)?;
    }
    let laps = Laps::new(pipeline.rounds, settings.wants_json());
    let bench = Bench {
        options: &options,
        machine: &machine,
        loader,
        laps: &laps,
    };
    let (status, profile) = match work {
        Work::Train => bench.train(classifier)?,
        Work::Infer => bench.infer(&classifier.valid())?,
    };
    let summary = laps.summary(&card, pipeline.loading.batch_size, &machine)?;
    print_result(summary, profile.as_ref())?;
    machine.finish()?;
    Ok(status)
}

/// Has the profiler record the very steps that are timed.
fn profile_timed_steps(settings: &mut Settings) -> Result<()> {
    if let Some(steps) = settings.get::<ProfilerOptions>()?.steps() {
        settings.fall_back_on(&json!({ "bench_warmup": 0, "bench_iterations": steps }))?;
    }
    let rounds: Rounds = settings.get()?;
    Ok(settings.fall_back_on(&json!({
        "profile_warmup": rounds.bench_warmup,
        "profile_active": rounds.bench_iterations,
    }))?)
}

fn real_batches(
    options: &Pipeline,
    data: &ImageData,
    card: &ModelCard,
    work: Work,
) -> Result<Loader<PixelBatch>> {
    let (loading, input) = (&options.loading, &card.preprocessing);
    let images = data.split(match work {
        Work::Infer if data.has(Split::Validation) => Split::Validation,
        _ => Split::Train,
    })?;
    let (count, batch) = (images.len(), loading.batch_size);
    if count < batch {
        let error = UsageError::new(format!("{count} images do not fill a batch of {batch}"));
        return Err(error.help("lower --batch-size").into());
    }
    match work {
        Work::Train => options
            .augment
            .training(loading, data, &images, (input, &Sizes::of(card))),
        Work::Infer => loading.evaluation(&images, input),
    }
}

/// One batch of noise, again and again.
fn synthetic_batches(
    options: &Pipeline,
    card: &ModelCard,
    replicas: usize,
) -> Result<Loader<PixelBatch>> {
    let (count, side) = (options.loading.batch_size, card.preprocessing.image_size);
    options.loading.check_batch(count, &card.preprocessing)?;
    let mut rng = StdRng::seed_from_u64(0);
    let mut pixels = vec![0; count * side * side * 3];
    rng.fill_bytes(&mut pixels);
    let labels = (0..count).map(|_| rng.random_range(0..card.num_classes));
    let labels: Vec<usize> = labels.collect();
    let batch = move || PixelBatch::new(pixels.clone(), [count, side, side, 3], labels.clone());
    Ok(Loader::builder(vec![
        ();
        count.saturating_mul(replicas * options.rounds.total())
    ])
    .batch_size(count)
    .workers(0)
    .try_collate(move |_, _| Ok(batch()?)))
}

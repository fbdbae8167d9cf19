//! `bench construct`.

use std::process::ExitCode;
use std::time::Instant;

use crate::classifier::{ImageClassifier, ModelCard};
use crate::cli::{MachineOptions, Settings, UsageError, print};
use crate::data::rand::Rng;
use crate::data::{PixelBatch, available_memory};
use crate::nn::cpu;
use crate::nn::device::{is_gpu, wait_for};
use crate::nn::optim::Progress;
use crate::nn::state::{first_not_finite, replicate};
use crate::nn::summary::Depth;
use crate::prelude::*;
use anyhow::{bail, ensure};
use clap::Args;
use serde_json::{Map, json};

use super::laps::peak_rss_bytes;
use crate::app::options::{InputOptions, ModelOptions, OptimizerOptions, ScheduleOptions};
use crate::app::resolve::{Purpose, Resolved, resolve};

/// The run that a schedule spans.
const EPOCHS: u64 = 90;
const STEPS_PER_EPOCH: u64 = 100;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    optimizer: OptimizerOptions,
    #[command(flatten)]
    schedule: ScheduleOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    let Some(resolved) = resolve::<Options>(settings, Purpose::Build)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        settings,
        options,
        card,
        origin,
        ..
    } = resolved;
    let (count, weights) = (options.machine.replicas()?, origin.fetch()?);
    let machine = options.machine.open_alone()?;
    let device = machine.device();

    let mut phases = Phases::on(device);
    let first = phases.time("initialise", || {
        let mut model = ImageClassifier::new(card.clone(), device)?;
        if let Some(weights) = weights {
            model = weights.load_into(model)?;
        }
        let schedule = options
            .schedule
            .build(&options.optimizer, Monitor::max("val_top1"))?;
        Ok(options.optimizer.apply(model, schedule)?.train())
    })?;
    let parameters = first.summary(Depth::Top).parameters;
    if !is_gpu(device) {
        check_memory(parameters, count, &options)?;
    }
    let models = phases.time("copy", || {
        let copies = replicate(&first, count - 1, device);
        Ok([first].into_iter().chain(copies).collect::<Vec<_>>())
    })?;
    let mut optimizers: Vec<_> =
        phases.time("buffers", || models.iter().map(allocate).collect())?;
    phases.time("schedule", || schedule(&mut optimizers))?;
    let peak = peak_rss_bytes();

    check_steps(models.into_iter().zip(optimizers), device, &card)?;
    let (arch, seconds) = (&card.architecture, phases.total());
    let (device, threads) = (machine.device_name(), cpu::threads());
    if settings.wants_json() {
        let phases = (phases.seconds.iter()).map(|&(name, seconds)| (name.into(), json!(seconds)));
        print(json!({
            "seconds": seconds,
            "replicas": count,
            "parameters": parameters,
            "phases": Map::from_iter(phases),
            "peak_rss_bytes": peak,
            "arch": arch,
            "device": device,
            "threads": threads,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    print(format!(
        "{count} × {arch}, {parameters} parameters each, {device}, threads {threads}"
    ))?;
    for (name, seconds) in phases.seconds.into_iter().chain([("total", seconds)]) {
        print(format!("{name:<12} {:>9.1} ms", seconds * 1e3))?;
    }
    let peak = peak.map(|bytes| format!("; peak memory before that {} MiB", bytes >> 20));
    let peak = peak.unwrap_or_default();
    print(format!("each replica then took a step{peak}"))?;
    Ok(ExitCode::SUCCESS)
}

struct Phases<'a> {
    device: &'a Device,
    seconds: Vec<(&'static str, f64)>,
}

impl<'a> Phases<'a> {
    fn on(device: &'a Device) -> Self {
        let seconds = Vec::new();
        Self { device, seconds }
    }

    fn time<T>(&mut self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let result = work()?;
        wait_for(self.device)?;
        self.seconds.push((name, start.elapsed().as_secs_f64()));
        Ok(result)
    }

    fn total(&self) -> f64 {
        self.seconds.iter().map(|(_, seconds)| seconds).sum()
    }
}

/// Without this, the kernel would end the process, or another, for taking too much.
fn check_memory(parameters: usize, replicas: usize, options: &Options) -> Result<(), UsageError> {
    let buffers = 2 + options.optimizer.buffers();
    let gibibytes = |bytes: f64| bytes / f64::from(1 << 30);
    let needed = gibibytes(4.0 * parameters as f64 * buffers as f64 * replicas as f64);
    let available = gibibytes(available_memory() as f64);
    if available > 0.0 && needed > available {
        let cause = format!(
            "{replicas} replicas take {needed:.1} GiB, and {available:.1} GiB of memory is available"
        );
        return Err(UsageError::new(cause).help("lower --devices"));
    }
    Ok(())
}

fn allocate(model: &ImageClassifier) -> Result<Optimizers> {
    let mut optimizers = model.configure_optimizers();
    (optimizers.iter_mut()).try_for_each(|optimizer| optimizer.allocate(model))?;
    Ok(optimizers)
}

fn schedule(optimizers: &mut [Optimizers]) -> Result<()> {
    let start = Progress::new(0, STEPS_PER_EPOCH, EPOCHS * STEPS_PER_EPOCH);
    let all = optimizers.iter_mut().flat_map(|each| each.iter_mut());
    all.for_each(|optimizer| optimizer.seek(start));
    Ok(())
}

/// Has the replicas train on the same batch in turn. Each must find the loss and the gradients that
/// the first found, which shows that it is a true copy and that no other's step has reached it.
fn check_steps(
    replicas: impl Iterator<Item = (ImageClassifier, Optimizers)>,
    device: &Device,
    card: &ModelCard,
) -> Result<()> {
    let side = card.preprocessing.image_size;
    let mut pixels = vec![0; 2 * side * side * 3];
    random::next_rng().fill_bytes(&mut pixels);
    let batch = PixelBatch::new(pixels, [2, side, side, 3], vec![0, 0])?;
    let mut first = None;
    let device = &device.clone().autodiff();
    for (number, (mut model, mut optimizers)) in replicas.enumerate() {
        random::seek(0, &[], device);
        let loss = cross_entropy(model.logits(&batch, device), Tensor::zeros([2], device));
        let value: f64 = loss.clone().without_autodiff().into_scalar();
        optimizers.backward(&model, loss)?;
        let found = [value, optimizers[0].gradient_norm()];
        let expected = *first.get_or_insert(found);
        // A GPU's sums do not always run in one order.
        let agrees = |i: usize| (found[i] - expected[i]).abs() <= 1e-3 * expected[i].abs();
        ensure!(
            agrees(0) && agrees(1),
            "replica {number} has the loss and gradient norm {found:?}, and the first {expected:?}"
        );
        optimizers.step(&mut model)?;
        if let Some(name) = first_not_finite(&model) {
            bail!("replica {number}'s {name} is not finite after a step");
        }
    }
    Ok(())
}

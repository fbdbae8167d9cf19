//! Whole runs on the GPU that `FLASHOVER_TEST_DEVICE` names, or else on Vulkan's.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use flashover::callbacks::{self, WeightAveraging};
use flashover::classifier::{ImageClassifier, ModelCard};
use flashover::data::{Loader, PixelBatch};
use flashover::models::Architecture;
use flashover::nn::device::{Adapter, Choice};
use flashover::nn::optim::Clip;
use flashover::prelude::*;
use flashover::train::Checkpoint;

use crate::support::{Sandbox, TINY};

fn name() -> String {
    std::env::var("FLASHOVER_TEST_DEVICE").unwrap_or("vulkan".into())
}

fn adapter() -> Adapter {
    name().parse::<Choice>().unwrap().find().unwrap().unwrap()
}

fn device() -> Device {
    adapter().open().unwrap()
}

fn on_gpu() -> String {
    format!("--device {} --strict-device", name())
}

#[track_caller]
fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64) {
    assert!(!expected.is_empty() && actual.len() == expected.len());
    let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * b.abs().max(1.0);
    assert!(
        actual.iter().zip(expected).all(is_close),
        "{actual:?} is not {expected:?}"
    );
}

#[test]
fn the_gpu_is_listed() {
    let listed = Sandbox::new().json("devices");
    let mut rows = listed["devices"].as_array().unwrap().iter();
    let row = rows
        .find(|row| row["name"] == adapter().to_string())
        .unwrap();
    assert_eq!(row["precisions"][0], "32");
    assert!(!(row["software"] == true && row["default"] == true));
}

#[test]
fn a_tiny_net_learns() {
    let options = format!(
        "{} --drop-last --epochs 8 --lr 0.02 --augment none",
        on_gpu()
    );
    let result = Sandbox::new().fit(&options);
    assert_eq!(result["best_top1"], 100.0, "{result}");
}

#[test]
fn a_checkpoint_moves_between_the_gpu_and_the_cpu() {
    let sandbox = Sandbox::new();
    let recipe = "--epochs 1 --lr 0.001 --no-dropout --drop-last --ema 0.5 --resume auto";
    let (cpu, gpu) = ("--device cpu", &*on_gpu());
    sandbox.fit(&format!("{recipe} {cpu} --out whole"));
    for (device, last_step) in [(cpu, 1), (gpu, 3), (cpu, 5)] {
        sandbox.fit(&format!(
            "{recipe} {device} --out moved --max-steps {last_step}"
        ));
    }
    let losses = |run| sandbox.each_step(run, "train_loss");
    assert_close(&losses("moved"), &losses("whole"), 1e-3);

    let evaluate = |device: &str| {
        let result = sandbox.json(&format!("validate data --weights moved -b 4 {device}"));
        ["loss", "top1", "top5"].map(|key| result[key].as_f64().unwrap())
    };
    assert_close(&evaluate(gpu), &evaluate(cpu), 1e-4);
}

#[test]
fn the_profiler_gives_device_time_and_memory() {
    let sandbox = Sandbox::new();
    let table = sandbox.ok(&format!(
        "{TINY} {} --drop-last --epochs 1 --profiler ops",
        on_gpu()
    ));
    let table = table.stdout + &table.stderr;
    for part in ["conv_backward", "batch_norm", "device memory"] {
        assert!(table.contains(part), "no {part} in {table}");
    }
}

/// Asks for a terabyte in its third step.
#[derive(Module, Debug)]
struct Greedy {
    weight: burn::module::Param<Tensor<1>>,
}

impl Task for Greedy {
    type Batch = Vec<u8>;

    fn training_step(&self, _: &Vec<u8>, step: &mut Step) -> Result<Tensor<1>> {
        let side = if step.global_step() == 2 { 1 << 19 } else { 2 };
        let column = self.weight.val().reshape([1, 1]).repeat_dim(0, side);
        Ok(column
            .repeat_dim(1, side)
            .narrow(0, 0, 1)
            .narrow(1, 0, 1)
            .reshape([1]))
    }

    fn configure_optimizers(&self) -> Optimizers {
        Sgd::new(0.1).into()
    }
}

#[test]
fn running_out_of_memory_is_an_error_that_keeps_the_checkpoint() -> Result<()> {
    let (sandbox, device) = (Sandbox::new(), device());
    let weight = burn::module::Param::from_data([1.0], &device);
    let trainer = Trainer::builder().device(device).out(sandbox.path("run"));
    let mut trainer = trainer.max_epochs(1).checkpoint_every(1).build()?;
    let batches = Loader::builder(vec![0; 4]).batch_size(1).build();
    let error = trainer
        .fit(Greedy { weight }, batches)
        .unwrap_err()
        .to_string();
    for part in ["out of memory", "--batch-size", "--accumulate-grad-batches"] {
        assert!(error.contains(part), "{error}");
    }
    assert_eq!(Checkpoint::read(sandbox.path("run"))?.step(), Some(2));
    Ok(())
}

/// wgpu can only read a buffer by mapping it, and logs each time that it does.
struct Reads(AtomicUsize);

impl log::Log for Reads {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let is_wgpus = record.target().starts_with("wgpu_core");
        if is_wgpus && record.args().to_string().starts_with("Buffer::map_async") {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }

    fn flush(&self) {}
}

#[test]
fn only_a_step_that_logs_reads_from_the_device() -> Result<()> {
    static READS: Reads = Reads(AtomicUsize::new(0));
    log::set_logger(&READS).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    let device = device();

    let (sender, reads) = mpsc::channel();
    let count = callbacks::from_fn(move |event, _| {
        if event == Event::StepEnd {
            sender.send(READS.0.swap(0, Ordering::SeqCst))?;
        }
        Ok(())
    });
    let mut card = ModelCard::new(&Architecture::find("smallnet")?, 3);
    card.preprocessing.image_size = 8;
    let pixels = (0..768).map(|at| (at * 37) as u8).collect();
    let batch = PixelBatch::new(pixels, [4, 8, 8, 3], vec![0, 1, 2, 0])?;
    let batches = Loader::builder(vec![batch; 12]).batch_size(1);
    let trainer = Trainer::builder()
        .device(device.clone())
        .save(false)
        .progress(false);
    let trainer = trainer
        .max_epochs(1)
        .log_every_n_steps(4)
        .clip(Clip::Norm(1.0));
    let mut trainer = trainer
        .callback(WeightAveraging::ema(0.5))
        .callback(count)
        .build()?;
    let loader = batches.collate(|mut batches: Vec<PixelBatch>| batches.remove(0));
    trainer.fit(ImageClassifier::new(card, &device)?, loader)?;

    // Tuning, in the first steps, reads its timings.
    let has_read: Vec<_> = reads.try_iter().skip(4).map(|count| count > 0).collect();
    assert_eq!(has_read, [false, false, false, true].repeat(2));
    Ok(())
}

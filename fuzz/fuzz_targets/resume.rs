//! A run of one weight, resumed from a damaged checkpoint and `metrics.csv`.
//!
//! Random bytes are hardly ever a checkpoint, so the input is a list of edits to a real one.
#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use flashover::burn::module::Param;
use flashover::burn::tensor::{DType, TensorData};
use flashover::callbacks::{BestCheckpoint, EarlyStopping, WeightAveraging};
use flashover::nn::layers::BatchNorm2d;
use flashover::nn::optim::{AdamW, Monitor, Optimizer, Schedule};
use flashover::nn::state::StateDict;
use flashover::prelude::*;
use flashover::train::Resume;
use serde_json::Value;

const LAST: &str = "checkpoints/last.safetensors";

#[derive(Module, Debug)]
struct Slope {
    weight: Param<Tensor<1>>,
    /// Only for its buffers, of which one is an integer.
    norm: BatchNorm2d,
}

impl Task for Slope {
    type Batch = Vec<f32>;

    fn training_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<Tensor<1>> {
        let loss = self.weight.val() * batch[0];
        step.log("train_loss", &loss).on_epoch(true);
        Ok(loss)
    }

    fn validation_step(&self, _: &Vec<f32>, step: &mut Step) -> Result<()> {
        step.log("val_loss", self.weight.val());
        Ok(())
    }

    fn configure_optimizers(&self) -> Optimizers {
        let optimizer = Optimizer::from(AdamW::new(0.1));
        optimizer.schedule(Schedule::cosine().warmup(1)).into()
    }
}

fn fit(folder: &Path, steps: u64) -> Result<()> {
    let device = Device::flex();
    let task = Slope {
        weight: Param::from_data([1.0], &device),
        norm: BatchNorm2d::new(1).init(&device),
    };
    let loader = Loader::builder(vec![1.0; 2])
        .batch_size(1)
        .workers(0)
        .build();
    let trainer = Trainer::builder()
        .progress(false)
        .seed(1)
        .max_epochs(3)
        .max_steps(steps);
    let trainer = (trainer.out(folder).resume(Resume::Auto))
        .callback(BestCheckpoint::new(Monitor::min("val_loss")).top_k(2))
        .callback(EarlyStopping::new(Monitor::min("val_loss"), 2))
        .callback(WeightAveraging::ema(0.5));
    trainer
        .build()?
        .fit(task, Data::new().train(loader.clone()).val(loader))?;
    Ok(())
}

static SAVED: LazyLock<(StateDict, Vec<u8>)> = LazyLock::new(|| {
    let folder = flashover_fuzz::scratch();
    fit(folder, 3).unwrap();
    let metrics = fs::read(folder.join("metrics.csv")).unwrap();
    (StateDict::read(folder.join(LAST)).unwrap(), metrics)
});

/// The values that a number, a name or a list of the header may meet.
const ODD: [&str; 12] = [
    "0",
    "1",
    "7",
    "-1",
    "1e308",
    "18446744073709551615",
    "null",
    "true",
    "[]",
    "{}",
    "\"NaN\"",
    "[[1e308, 18446744073709551615], [0, 0], [1, 1]]",
];

/// The value that `path` leads to, with a byte for each level.
fn descend<'a>(value: &'a mut Value, path: &[u8]) -> &'a mut Value {
    let len = (value.as_object().map(|map| map.len())).or(value.as_array().map(Vec::len));
    let (Some(len @ 1..), [step @ 1..=255, rest @ ..]) = (len, path) else {
        return value;
    };
    let place = usize::from(*step) % len;
    match value {
        Value::Object(map) => descend(map.values_mut().nth(place).unwrap(), rest),
        list => descend(&mut list[place], rest),
    }
}

fn edit(state: &mut StateDict, [which, how, path @ ..]: [u8; 6]) {
    let (which, how) = (usize::from(which), usize::from(how));
    if which < 128 {
        let place = which % state.metadata().len();
        let text = state.metadata_mut().values_mut().nth(place).unwrap();
        let mut json: Value = text.parse().unwrap();
        *descend(&mut json, &path) = ODD[how % ODD.len()].parse().unwrap();
        *text = json.to_string();
        return;
    }
    let names: Vec<String> = state.iter().map(|(name, _)| name.into()).collect();
    let Some(name) = names.get(which % 32) else {
        return;
    };
    let bool = TensorData::from([true]).dtype();
    let dtype = [
        DType::F32,
        DType::F64,
        DType::F16,
        DType::I64,
        DType::U64,
        bool,
    ][how % 6];
    state.remove(name);
    if let Some(shape) = [&[1][..], &[], &[0], &[2], &[1, 1]].get(how / 6 % 6) {
        let len = dtype.size() * shape.iter().product::<usize>();
        let bytes = path.into_iter().cycle().take(len).collect();
        if let Ok(data) = TensorData::try_from_bytes_vec(bytes, shape.to_vec(), dtype) {
            state.insert(name, data);
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (Vec<[u8; 6]>, u8, &[u8])| {
    let ((edits, kept, more), (mut state, metrics)) = (input, SAVED.clone());
    edits
        .into_iter()
        .for_each(|change| edit(&mut state, change));
    let folder = flashover_fuzz::scratch();
    fs::create_dir(folder.join("checkpoints")).unwrap();
    state.write(folder.join(LAST)).unwrap();
    let kept = &metrics[..metrics.len().min(kept.into())];
    fs::write(folder.join("metrics.csv"), [kept, more].concat()).unwrap();
    // Any error will do, and no panic.
    let _ = fit(folder, 5);
});

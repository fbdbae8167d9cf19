//! The small tasks and data sets that the tests share.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use burn::module::{Module, Param};
use burn::nn::{BatchNorm, BatchNormConfig};
use burn::tensor::{Device, Tensor, TensorData, activation};
use flashover_data::rand::RngExt;
use flashover_data::{BoxError, Dataset, Loader, SampleRng};
use flashover_nn::layers::Dropout;
use flashover_nn::optim::{AdamW, Monitor, Optimizer, Optimizers, Schedule, Sgd};
use flashover_nn::random;
use flashover_nn::state::StateDict;
use flashover_train::callbacks::{self, BestCheckpoint, WeightAveraging};
use flashover_train::{
    Callback, Checkpoint, Context, Data, Event, FromHyperparameters, Result, Step, Task, Trainer,
    TrainerBuilder, is_bad_input,
};
use serde::{Deserialize, Serialize};

/// One weight, whose loss is itself times the batch's mean. The gradient is that mean.
#[derive(Module, Debug)]
pub struct Slope {
    pub weight: Param<Tensor<1>>,
    #[module(skip)]
    pub optimizers: Optimizers,
}

impl Slope {
    pub fn new() -> Self {
        Self::with(Sgd::new(0.1))
    }

    pub fn with(optimizers: impl Into<Optimizers>) -> Self {
        Self {
            weight: Param::from_data([1.0], &Device::flex()),
            optimizers: optimizers.into(),
        }
    }

    pub fn value(&self) -> f32 {
        self.weight.val().into_scalar()
    }
}

pub fn mean(batch: &[f32]) -> f32 {
    batch.iter().sum::<f32>() / batch.len() as f32
}

impl Task for Slope {
    type Batch = Vec<f32>;

    fn training_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<Tensor<1>> {
        let loss = self.weight.val() * mean(batch);
        step.log("train_loss", &loss).on_epoch(true);
        Ok(loss)
    }

    fn validation_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        step.log("val_mean", mean(batch));
        step.log("val_weight", self.weight.val());
        Ok(())
    }

    fn configure_optimizers(&self) -> Optimizers {
        self.optimizers.clone()
    }
}

pub fn numbers(values: &[f32], batch_size: usize) -> Loader<Vec<f32>> {
    Loader::builder(values.to_vec())
        .batch_size(batch_size)
        .workers(0)
        .build()
}

/// `batches` training batches whose gradient is 1, and one validation batch.
pub fn ones(batches: usize) -> Data<Vec<f32>> {
    Data::new()
        .train(numbers(&vec![1.0; batches], 1))
        .val(numbers(&[1.0], 1))
}

/// A regressor with everything that makes resuming hard: dropout, statistics and a schedule.
#[derive(Module, Debug)]
pub struct Regressor {
    hidden: Param<Tensor<2>>,
    norm: BatchNorm,
    dropout: Dropout,
    output: Param<Tensor<2>>,
    #[module(skip)]
    pub settings: Settings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub width: usize,
    pub automatic: bool,
    pub label: String,
}

impl Regressor {
    pub fn new() -> Self {
        Self::with(4, true)
    }

    pub fn with(width: usize, automatic: bool) -> Self {
        random::seed(3);
        let settings = Settings {
            width,
            automatic,
            label: "a, b".into(),
        };
        Self::from_hyperparameters(settings, &Device::flex()).unwrap()
    }

    fn loss(&self, batch: &[f32], device: &Device) -> Tensor<1> {
        let input = Tensor::from_data(TensorData::new(batch.to_vec(), [batch.len(), 1]), device);
        let hidden = self.norm.forward(input.clone().matmul(self.hidden.val()));
        let output = self
            .dropout
            .forward(activation::tanh(hidden))
            .matmul(self.output.val());
        (output - input.sin()).square().mean()
    }
}

impl Task for Regressor {
    type Batch = Vec<f32>;

    fn training_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<Tensor<1>> {
        let loss = self.loss(batch, step.device());
        step.log("train_loss", &loss).on_epoch(true);
        Ok(loss)
    }

    fn validation_step(&self, batch: &Vec<f32>, step: &mut Step) -> Result<()> {
        let loss = self.loss(batch, step.device());
        step.log("val_loss", loss);
        Ok(())
    }

    fn configure_optimizers(&self) -> Optimizers {
        Optimizer::from(AdamW::new(0.05))
            .schedule(Schedule::cosine().warmup(1))
            .into()
    }

    fn automatic_optimization(&self) -> bool {
        self.settings.automatic
    }

    fn hyperparameters(&self) -> Result<Option<serde_json::Value>> {
        Ok(Some(serde_json::to_value(&self.settings)?))
    }
}

impl FromHyperparameters for Regressor {
    type Hyperparameters = Settings;

    fn from_hyperparameters(settings: Settings, device: &Device) -> Result<Self> {
        Ok(Self {
            hidden: Param::from_tensor(random::normal([1, settings.width], device)),
            norm: BatchNormConfig::new(settings.width).init(device),
            dropout: Dropout::new(0.25),
            output: Param::from_tensor(random::normal([settings.width, 1], device)),
            settings,
        })
    }
}

/// Points on a line, each moved by a random amount whenever it is read.
struct Jittered(usize);

impl Dataset for Jittered {
    type Item = f32;

    fn len(&self) -> usize {
        self.0
    }

    fn item(&self, index: usize, rng: &mut SampleRng) -> Result<f32, BoxError> {
        Ok(index as f32 / 10.0 + rng.random_range(-0.1..0.1))
    }
}

/// Nine batches, the last of them short. Two at a time, they make five steps.
pub fn jittered() -> Data<Vec<f32>> {
    let train = Loader::builder(Jittered(35))
        .batch_size(4)
        .shuffle(true)
        .workers(2);
    Data::new()
        .train(train.build())
        .val(numbers(&[0.3, 1.1, 1.9, 2.7, 3.1], 2))
}

/// A trainer that prints nothing and writes no file.
pub fn quiet() -> TrainerBuilder {
    Trainer::builder().progress(false).save(false).seed(1)
}

/// A trainer that prints nothing and writes to `folder`.
pub fn saving(folder: &Path) -> TrainerBuilder {
    quiet().save(true).out(folder)
}

/// The 20 steps on [`jittered`] that resumed runs are compared on.
pub fn twenty_steps(folder: &Path) -> TrainerBuilder {
    saving(folder)
        .max_epochs(4)
        .accumulate_grad_batches(2)
        .log_every_n_steps(3)
        .callback(BestCheckpoint::new(Monitor::min("val_loss")))
        .callback(WeightAveraging::ema(0.5))
}

/// A callback that sends what `read` makes of each `wanted` event.
pub fn record<V: Send + 'static>(
    wanted: Event,
    read: impl Fn(&Context) -> V + Send + 'static,
) -> (impl Callback, Receiver<V>) {
    let (sender, receiver) = mpsc::channel();
    let callback = callbacks::from_fn(move |event, context| {
        if event == wanted {
            sender.send(read(context)).unwrap();
        }
        Ok(())
    });
    (callback, receiver)
}

pub fn checkpoint(folder: &Path, name: &str) -> Checkpoint {
    Checkpoint::read(folder.join(format!("checkpoints/{name}.safetensors"))).unwrap()
}

/// The rows of a run's `metrics.csv`, without their empty cells.
pub fn rows(folder: &Path) -> Vec<BTreeMap<String, f64>> {
    let reader = csv::Reader::from_path(folder.join("metrics.csv")).unwrap();
    let numbers = |row: csv::Result<BTreeMap<String, Option<f64>>>| {
        row.unwrap()
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    };
    reader.into_deserialize().map(numbers).collect()
}

/// Asserts that two run folders hold the same rows and the same checkpoints, bit for bit.
pub fn assert_same_run(found: &Path, expected: &Path) {
    let csv = |folder: &Path| std::fs::read_to_string(folder.join("metrics.csv")).unwrap();
    assert_eq!(csv(found), csv(expected));
    for name in [
        "checkpoints/last.safetensors",
        "checkpoints/best.safetensors",
    ] {
        let read = |folder: &Path| StateDict::read(folder.join(name)).unwrap();
        assert!(read(found) == read(expected), "{name} differs");
    }
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T>, expected: &str) {
    let error = outcome.unwrap_err();
    assert!(
        is_bad_input(&error) && format!("{error:#}").contains(expected),
        "{error:#}"
    );
}

#[track_caller]
pub fn assert_close(found: impl Into<f64>, expected: f64) {
    let found = found.into();
    assert!(
        (found - expected).abs() < 1e-6,
        "{found} instead of {expected}"
    );
}

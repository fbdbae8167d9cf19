//! The record of the images that some weights were trained and validated on.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use burn::tensor::TensorData;
use flashover_nn::state::StateDict;
use flashover_train::Checkpoint;
use serde_json::Value;

/// The record's name among the task's tensors, and in an export's metadata.
pub(super) const RECORD_KEY: &str = "data_record";

#[derive(Clone, Default, PartialEq)]
pub(crate) enum History {
    #[default]
    Unknown,
    /// The bytes of a [`DataRecord`](flashover_data::DataRecord), which few commands need to parse.
    Recorded(Arc<[u8]>),
    Format1(Format1Run),
}

/// What a checkpoint of format 1 has in place of a record.
#[derive(Clone, PartialEq)]
pub(crate) struct Format1Run {
    pub path: PathBuf,
    pub val_split: f64,
    /// The images in a step, and the epochs and the steps that the run has finished.
    global_batch: f64,
    epochs: f64,
    steps: f64,
}

impl Format1Run {
    pub(super) fn of(checkpoint: &Checkpoint, config: &Value) -> Option<Self> {
        let number = |key: &str| {
            config[key]
                .as_f64()
                .or_else(|| config[key].as_str()?.parse().ok())
        };
        let factors = ["batch_size", "accumulate_grad_batches", "devices"];
        Some(Self {
            path: config["path"].as_str()?.into(),
            val_split: number("val_split").filter(|it| (0.0..1.0).contains(it))?,
            global_batch: factors
                .map(|key| number(key).unwrap_or(1.0).max(1.0))
                .iter()
                .product(),
            epochs: checkpoint.epoch()? as f64 - number("start_epoch").unwrap_or(0.0),
            steps: checkpoint.step()? as f64,
        })
    }

    /// Whether so many training `images` explain its number of steps.
    pub fn could_train_on(&self, images: usize) -> bool {
        let per_epoch = images as f64 / self.global_batch;
        let possible = self.epochs * per_epoch.floor()..=(self.epochs + 1.0) * per_epoch.ceil();
        let is_whole_epochs = self.steps % self.epochs == 0.0;
        match is_whole_epochs {
            true => (self.steps / self.epochs - per_epoch).abs() < 1.0,
            false => self.epochs >= 1.0 && possible.contains(&self.steps),
        }
    }
}

impl History {
    /// The record that [`save`](Self::save) left in `state`.
    pub(super) fn load(state: &StateDict) -> Option<Self> {
        Some(Self::Recorded(state.get(RECORD_KEY)?.as_bytes().into()))
    }

    pub(super) fn save(&self, state: &mut StateDict) {
        if let Self::Recorded(bytes) = self {
            state.insert(RECORD_KEY, TensorData::new(bytes.to_vec(), [bytes.len()]));
        }
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("unknown"),
            Self::Recorded(bytes) => write!(f, "a record of {} bytes", bytes.len()),
            Self::Format1(run) => write!(f, "a run on {}", run.path.display()),
        }
    }
}

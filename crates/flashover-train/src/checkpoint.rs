//! The checkpoint format: one safetensors file with a JSON header.

use std::collections::BTreeMap;
use std::path::Path;

use flashover_nn::state::{StateDict, check_counts};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::require;
use crate::tracker::Tracker;
use crate::{Result, bad_input, run_folder};

/// Format 1 lacks `validation_id`, and leaves tasks to make up for what they did not store then.
const VERSION: u64 = 2;
const HEADER: &str = "flashover_checkpoint";
const AVERAGED: &str = "__averaged__";
const OPTIMIZERS: &str = "__optimizers__";
const CALLBACKS: &str = "__callbacks__";
const TASK: &str = "__task__";

/// Where a run stands between two optimizer steps.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub epoch: usize,
    pub step: u64,
    /// Those of the steps that changed nothing, because scaled gradients were not finite.
    #[serde(default)]
    pub skipped: u64,
    /// The samples of the epoch that have been trained on.
    pub samples: usize,
    /// Whether the validation, epoch end and row that follow the last step are still to come.
    pub unsettled: bool,
    pub validated_in_epoch: bool,
    /// The learning rate of the last step.
    pub lr: f64,
    /// Loggers have had every row before this step.
    pub next_row: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    version: u64,
    pub seed: u64,
    pub position: Position,
    pub optimizers: usize,
    pub metrics: Tracker,
    pub hyperparameters: Option<Value>,
    pub metadata: BTreeMap<String, Value>,
    pub validation_id: Option<String>,
}

impl Header {
    pub fn new(seed: u64, position: Position, optimizers: usize, metrics: Tracker) -> Self {
        Self {
            version: VERSION,
            seed,
            position,
            optimizers,
            metrics,
            hyperparameters: None,
            metadata: BTreeMap::new(),
            validation_id: None,
        }
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let shown = path.display();
        let damaged = |cause| bad_input(format_args!("the header of {shown} is damaged: {cause}"));
        let header: Value = serde_json::from_str(text).map_err(damaged)?;
        let version = &header["version"];
        require!(
            version
                .as_u64()
                .is_some_and(|it| (1..=VERSION).contains(&it)),
            "{shown} has format version {version}, and this release reads up to version {VERSION}\n  help: upgrade Flashover"
        );
        // The seed and the task's own values may be any number.
        for part in ["position", "optimizers", "metrics"] {
            check_counts(&header[part]).map_err(damaged)?;
        }
        serde_json::from_value(header).map_err(damaged)
    }
}

/// A saved run, or a plain state dict.
#[derive(Debug)]
pub struct Checkpoint {
    pub(crate) header: Option<Header>,
    pub(crate) weights: StateDict,
    pub(crate) averaged: StateDict,
    pub(crate) optimizers: StateDict,
    pub(crate) callbacks: StateDict,
    pub(crate) task: StateDict,
}

impl Checkpoint {
    /// Reads a safetensors file. A run folder stands for its best checkpoint, or else its last.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = run_folder::best_checkpoint(path.as_ref())?;
        Self::read_file(&path).map_err(|error| run_folder::suggest_other_checkpoint(error, &path))
    }

    fn read_file(path: &Path) -> Result<Self> {
        let mut dict = StateDict::read(path)?;
        let header = dict.metadata_mut().remove(HEADER);
        Ok(Self {
            header: header.map(|text| Header::parse(&text, path)).transpose()?,
            averaged: dict.unnest(AVERAGED),
            optimizers: dict.unnest(OPTIMIZERS),
            callbacks: dict.unnest(CALLBACKS),
            task: dict.unnest(TASK),
            weights: dict,
        })
    }

    pub(crate) fn into_file(self) -> Result<StateDict> {
        let mut dict = self.weights;
        dict.nest(AVERAGED, self.averaged);
        dict.nest(OPTIMIZERS, self.optimizers);
        dict.nest(CALLBACKS, self.callbacks);
        dict.nest(TASK, self.task);
        if let Some(header) = self.header {
            dict.metadata_mut()
                .insert(HEADER.into(), serde_json::to_string(&header)?);
        }
        Ok(dict)
    }

    /// Whether the file holds weights alone, so that it cannot be resumed.
    pub fn is_plain(&self) -> bool {
        self.header.is_none()
    }

    /// The epoch that the run would continue in.
    pub fn epoch(&self) -> Option<usize> {
        Some(self.header.as_ref()?.position.epoch)
    }

    /// The optimizer steps that the run had finished.
    pub fn step(&self) -> Option<u64> {
        Some(self.header.as_ref()?.position.step)
    }

    /// The run's seed.
    pub fn seed(&self) -> Option<u64> {
        Some(self.header.as_ref()?.seed)
    }

    /// What [`Task::hyperparameters`](crate::Task::hyperparameters) returned.
    pub fn hyperparameters(&self) -> Option<&Value> {
        self.header.as_ref()?.hyperparameters.as_ref()
    }

    /// What [`TrainerBuilder::metadata`](crate::TrainerBuilder::metadata) stored under `key`.
    pub fn metadata(&self, key: &str) -> Option<&Value> {
        self.header.as_ref()?.metadata.get(key)
    }

    /// What [`Task::on_save_checkpoint`](crate::Task::on_save_checkpoint) added.
    pub fn task_state(&self) -> &StateDict {
        &self.task
    }

    /// The weights to evaluate or export: the averaged ones, where the run kept them.
    pub fn into_weights(self) -> StateDict {
        if self.averaged.is_empty() {
            self.weights
        } else {
            self.averaged
        }
    }
}

//! Rebuilding a task from files.

use std::path::Path;

use burn::tensor::Device;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::require;
use crate::{Checkpoint, Result, Task, bad_input};

/// A task that can be built from what [`Task::hyperparameters`] returns.
pub trait FromHyperparameters: Task {
    /// The settings that shape the task.
    type Hyperparameters: DeserializeOwned;

    /// Builds the task with fresh weights.
    fn from_hyperparameters(
        hyperparameters: Self::Hyperparameters,
        device: &Device,
    ) -> Result<Self>;

    /// Loads the task on the CPU, from a checkpoint or from a run folder's best one.
    ///
    /// It has the averaged weights, where the run kept them. Call `valid()` on it for inference.
    fn load_from_checkpoint(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_from_checkpoint_on(path, &Device::flex())
    }

    /// Like [`load_from_checkpoint`](Self::load_from_checkpoint), on `device`.
    fn load_from_checkpoint_on(path: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let path = path.as_ref();
        let checkpoint = Checkpoint::read(path)?;
        let hyperparameters = checkpoint.hyperparameters().cloned().ok_or_else(|| {
            bad_input(format_args!(
                "{} holds no hyperparameters\n  help: implement `Task::hyperparameters` before \
                 training, or give them to `load_from_weights` as a CSV file",
                path.display()
            ))
        })?;
        restore(checkpoint, parse::<Self>(hyperparameters, path)?, device)
    }

    /// Loads the task on the CPU, from `weights` and a CSV file of `key,value` rows.
    ///
    /// Values are JSON, Python's `True`, `False` and `None`, or else text.
    fn load_from_weights(
        weights: impl AsRef<Path>,
        hyperparameters: impl AsRef<Path>,
    ) -> Result<Self> {
        let path = hyperparameters.as_ref();
        let hyperparameters = parse::<Self>(read_csv(path)?, path)?;
        restore(Checkpoint::read(weights)?, hyperparameters, &Device::flex())
    }
}

fn parse<T: FromHyperparameters>(values: Value, source: &Path) -> Result<T::Hyperparameters> {
    serde_json::from_value(values).map_err(|cause| {
        bad_input(format_args!(
            "the hyperparameters in {} do not fit the task: {cause}",
            source.display()
        ))
    })
}

fn restore<T: FromHyperparameters>(
    mut checkpoint: Checkpoint,
    hyperparameters: T::Hyperparameters,
    device: &Device,
) -> Result<T> {
    let extra = std::mem::take(&mut checkpoint.task);
    let mut task = checkpoint
        .into_weights()
        .load_into(T::from_hyperparameters(hyperparameters, device)?)?;
    task.on_load_checkpoint(&extra)?;
    Ok(task)
}

fn read_csv(path: &Path) -> Result<Value> {
    let unreadable = |cause| bad_input(format_args!("cannot read {}: {cause}", path.display()));
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .trim(csv::Trim::All)
        .from_path(path);
    let mut values = serde_json::Map::new();
    for (index, row) in reader.map_err(unreadable)?.records().enumerate() {
        let row = row.map_err(unreadable)?;
        require!(
            row.len() == 2,
            "{} has {} columns instead of a key and a value",
            path.display(),
            row.len()
        );
        let (key, text) = (&row[0], &row[1]);
        let is_header =
            index == 0 && key.eq_ignore_ascii_case("key") && text.eq_ignore_ascii_case("value");
        if !is_header && !key.is_empty() {
            values.insert(key.into(), parse_value(text));
        }
    }
    Ok(values.into())
}

fn parse_value(text: &str) -> Value {
    match text {
        "True" | "TRUE" => true.into(),
        "False" | "FALSE" => false.into(),
        "None" | "" => Value::Null,
        _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

//! `folds.json`, which marks the folder of a cross-validation.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use flashover_nn::state::write_atomically;
use flashover_train::{Result, bad_input};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Folds {
    version: u32,
    pub folds: usize,
    /// A hash of the images, their labels and their groups, from which the folds follow.
    pub data_id: String,
    /// The settings to resume with.
    pub config: Value,
    /// What `fit --json` has printed, once every fold is finished.
    pub result: Option<Value>,
}

impl Folds {
    pub const FILE: &str = "folds.json";
    pub const MOST: usize = 100;

    pub fn new(folds: usize, data_id: String, config: Value) -> Self {
        Self {
            version: VERSION,
            folds,
            data_id,
            config,
            result: None,
        }
    }

    /// `None` for any other folder.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(Self::FILE);
        if !file.is_file() {
            return Ok(None);
        }
        let refuse = |cause: String| bad_input(format!("cannot read {}: {cause}", file.display()));
        let bytes = fs::read(&file).map_err(|it| refuse(it.to_string()))?;
        let value: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        // A user may keep a file of this name beside a run.
        if value["data_id"].is_null() && !Self::run_of(folder, 0).exists() {
            return Ok(None);
        }
        if let Some(other) = value["version"]
            .as_u64()
            .filter(|&it| it != u64::from(VERSION))
        {
            return Err(refuse(format!(
                "it has format {other}, and this version reads format {VERSION}"
            )));
        }
        let this: Self = serde_json::from_slice(&bytes).map_err(|it| refuse(it.to_string()))?;
        match (2..=Self::MOST).contains(&this.folds) {
            true => Ok(Some(this)),
            false => Err(refuse(format!("there cannot be {} folds", this.folds))),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(Self::FILE);
        write_atomically(&path, |file| Ok(serde_json::to_writer(file, self)?))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// The run folder of one fold.
    pub fn run_of(folder: &Path, fold: usize) -> PathBuf {
        folder.join(format!("fold_{fold}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_and_a_later_one_refused() {
        let (folder, text) = (
            tempfile::tempdir().unwrap(),
            include_str!("../../tests/formats/folds-1.json"),
        );
        let read = |text: &str| {
            fs::write(folder.path().join(Folds::FILE), text).unwrap();
            Folds::read(folder.path())
        };
        let folds = read(text).unwrap().unwrap();
        assert!(folds.folds == 2 && folds.config["arch"] == "smallnet" && folds.result.is_some());
        assert_eq!(serde_json::to_string(&folds).unwrap(), text.trim());
        let error = read(&text.replace("\"version\":1", "\"version\":2")).unwrap_err();
        assert!(error.to_string().contains("format 2"), "{error}");
        assert!(read("[[0, 1], [2, 3]]").unwrap().is_none());
    }
}

//! What a file of weights says about the model that it belongs to.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flashover_data::{ColumnNames, DataRecord, Decoding, Interpolation, Preprocessing};
use flashover_models::Architecture;
use flashover_train::{Checkpoint, Result, bad_input};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::history::{Format1Run, History, RECORD_KEY};
use crate::cli::warn;

/// The key of an export's format in its metadata.
const VERSION_KEY: &str = "flashover_export";
/// Format 1 lacks the decoding and the record of the data.
const VERSION: &str = "2";
/// The limit on the data record in an export. A safetensors header may have 100 MB.
const MAX_RECORD_BYTES: usize = 60_000_000;
pub(crate) const MAX_CLASSES: usize = 1_000_000;
pub(crate) const MAX_SIDE: usize = 8192;
pub(super) const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
pub(super) const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];

/// Everything but the weights that it takes to use a classifier. Checkpoints and exports carry it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModelCard {
    /// A name that [`Architecture::find`] knows, or that of a [`HubModel`](super::HubModel).
    pub architecture: String,
    /// The number of logits.
    pub num_classes: usize,
    /// The names of the first classes; none if they are unknown.
    pub classes: Vec<String>,
    /// How an image becomes the model's input.
    pub preprocessing: InputFormat,
    /// Whether each logit has its own sigmoid, so that an image can have several tags.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub multi_label: bool,
    /// The columns of the table that it was trained from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) columns: Option<ColumnNames>,
    /// A hub model's config, so that building it again needs no network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<serde_json::Value>,
    #[serde(skip)]
    pub(crate) history: History,
}

/// How an image becomes a model's input.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InputFormat {
    /// The side of the square crop.
    pub image_size: usize,
    /// The shorter side before the centre crop.
    pub resize: usize,
    /// Whether both sides become `resize` long, whatever the image's proportions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stretch: bool,
    /// The filter that resizes.
    pub interpolation: Interpolation,
    /// Subtracted from each channel, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// What each channel is then divided by.
    pub std: [f32; 3],
    /// How a file's values become 8-bit RGB. Give it to each loader, with
    /// [`decoding`](flashover_data::ImageLoaderBuilder::decoding).
    #[serde(default = "decoding_of_format_1")]
    pub decoding: Decoding,
}

fn decoding_of_format_1() -> Decoding {
    Decoding::PLAIN
}

impl InputFormat {
    /// The transforms that give this input, up to the normalisation, which the model applies.
    pub fn transforms(&self) -> Preprocessing {
        Preprocessing::new(self.image_size, self.resize)
            .interpolation(self.interpolation)
            .stretch(self.stretch)
            .mean(self.mean)
    }
}

impl ModelCard {
    /// A model with unnamed classes and the architecture's ImageNet preprocessing.
    pub fn new(architecture: &Architecture, num_classes: usize) -> Self {
        Self {
            architecture: architecture.name().into(),
            num_classes,
            classes: Vec::new(),
            preprocessing: InputFormat {
                image_size: architecture.image_size(),
                resize: architecture.resize(),
                stretch: false,
                interpolation: (architecture.interpolation().parse())
                    .expect("an architecture names a known filter"),
                mean: IMAGENET_MEAN,
                std: IMAGENET_STD,
                decoding: Decoding::default(),
            },
            multi_label: false,
            columns: None,
            config: architecture.config().cloned(),
            history: History::Unknown,
        }
    }

    /// Looks up its architecture, which has its default image size and not the card's.
    pub fn find_architecture(&self) -> Result<Architecture> {
        match &self.config {
            Some(config) => {
                Architecture::from_config(&self.architecture, config).map_err(bad_input)
            }
            None => Architecture::find(&self.architecture).map_err(bad_input),
        }
    }

    /// A class's name, or its index as text if it has none.
    pub(crate) fn class_name(&self, index: usize) -> String {
        (self.classes.get(index).cloned()).unwrap_or_else(|| index.to_string())
    }

    /// The card in a checkpoint of an [`ImageClassifier`](super::ImageClassifier).
    pub fn of(checkpoint: &Checkpoint) -> Option<Self> {
        let mut card = Self::deserialize(checkpoint.hyperparameters()?).ok()?;
        if let Some(history) = History::load(checkpoint.task_state()) {
            card.history = history;
        } else if let Some(config) = checkpoint.metadata("config") {
            // Format 1 has both only among the run's settings.
            card.preprocessing.decoding.ignore_exif |= config["ignore_exif"] == true;
            card.history =
                Format1Run::of(checkpoint, config).map_or(History::Unknown, History::Format1);
        }
        Some(card)
    }

    /// Refuses sizes that no model has, before anything is allocated for them.
    pub(super) fn check(&self) -> Result<()> {
        let sizes = [
            ("number of classes", self.num_classes, MAX_CLASSES),
            ("image size", self.preprocessing.image_size, MAX_SIDE),
            ("resize", self.preprocessing.resize, MAX_SIDE),
        ];
        for (what, size, most) in sizes {
            if !(1..=most).contains(&size) {
                return Err(bad_input(format!(
                    "a classifier's {what} is from 1 to {most}, not {size}"
                )));
            }
        }
        Ok(())
    }

    /// The metadata of an export, whose values must be text.
    pub(super) fn to_metadata(&self) -> Result<BTreeMap<String, String>> {
        let entries = [
            // Hugging Face's loaders refuse a file whose metadata lacks this.
            ("format", "pt".into()),
            (VERSION_KEY, VERSION.into()),
            ("architecture", self.architecture.clone()),
            ("num_classes", self.num_classes.to_string()),
            ("classes", serde_json::to_string(&self.classes)?),
            ("preprocessing", serde_json::to_string(&self.preprocessing)?),
        ];
        let mut metadata = BTreeMap::from(entries.map(|(key, text)| (key.into(), text)));
        if self.multi_label {
            metadata.insert("multi_label".into(), "true".into());
        }
        if let Some(columns) = &self.columns {
            metadata.insert("columns".into(), serde_json::to_string(columns)?);
        }
        if let Some(config) = &self.config {
            metadata.insert("config".into(), config.to_string());
        }
        if let History::Recorded(bytes) = &self.history {
            match DataRecord::from_bytes(bytes)?.without_labels().to_bytes() {
                bytes if bytes.len() > MAX_RECORD_BYTES => {
                    warn("the run has too many images for the export to record them");
                }
                bytes => drop(metadata.insert(RECORD_KEY.into(), BASE64_STANDARD.encode(bytes))),
            }
        }
        Ok(metadata)
    }

    /// `None` for the metadata of another tool's file.
    pub(super) fn from_metadata(metadata: &BTreeMap<String, String>) -> Result<Option<Self>> {
        match metadata.get(VERSION_KEY).map(String::as_str) {
            None => Ok(None),
            Some("1" | VERSION) => Ok(Some(Self {
                architecture: metadata.get("architecture").cloned().unwrap_or_default(),
                num_classes: field(metadata, "num_classes")?,
                classes: field(metadata, "classes")?,
                preprocessing: field(metadata, "preprocessing")?,
                multi_label: optional(metadata, "multi_label")?.unwrap_or(false),
                columns: optional(metadata, "columns")?,
                config: optional(metadata, "config")?,
                history: match metadata
                    .get(RECORD_KEY)
                    .map(|text| BASE64_STANDARD.decode(text))
                {
                    None => History::Unknown,
                    Some(bytes) => {
                        History::Recorded(bytes.map_err(|it| damaged(RECORD_KEY, it))?.into())
                    }
                },
            })),
            Some(other) => Err(bad_input(format!(
                "it is an export of format {other}, and this version reads up to format {VERSION}"
            ))),
        }
    }
}

fn field<T: DeserializeOwned>(metadata: &BTreeMap<String, String>, key: &str) -> Result<T> {
    serde_json::from_str(metadata.get(key).map_or("", String::as_str))
        .map_err(|error| damaged(key, error))
}

fn optional<T: DeserializeOwned>(
    metadata: &BTreeMap<String, String>,
    key: &str,
) -> Result<Option<T>> {
    (metadata.contains_key(key).then(|| field(metadata, key))).transpose()
}

fn damaged(key: &str, cause: impl std::fmt::Display) -> flashover_train::Error {
    bad_input(format!("its metadata \"{key}\" is damaged: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_format() -> BTreeMap<String, String> {
        serde_json::from_str(include_str!("../../tests/formats/export-metadata-1.json")).unwrap()
    }

    #[test]
    fn the_first_export_format_is_read_with_its_own_decoding() {
        let card = ModelCard::from_metadata(&first_format()).unwrap().unwrap();
        let mut expected = ModelCard::new(&Architecture::find("resnet18").unwrap(), 2);
        expected.classes = vec!["cat".into(), "dog, \"big\"".into()];
        expected.preprocessing.decoding = Decoding::PLAIN;
        assert_eq!(card, expected);
        let rewritten = ModelCard::from_metadata(&card.to_metadata().unwrap());
        assert_eq!(rewritten.unwrap(), Some(expected));
    }

    #[test]
    fn an_export_of_format_2_keeps_its_tags_and_columns() {
        let text = include_str!("../../tests/formats/export-metadata-2-tags.json");
        let metadata = serde_json::from_str(text).unwrap();
        let card = ModelCard::from_metadata(&metadata).unwrap().unwrap();
        assert!(card.multi_label && card.columns.as_ref().unwrap().separator == Some('|'));
        assert_eq!(card.to_metadata().unwrap(), metadata);
    }

    #[test]
    fn an_export_of_format_2_keeps_a_hub_models_config() {
        let text = include_str!("../../tests/formats/export-metadata-2-hub.json");
        let metadata = serde_json::from_str(text).unwrap();
        let card = ModelCard::from_metadata(&metadata).unwrap().unwrap();
        assert_eq!(
            card.find_architecture().unwrap().family(),
            "transformers_vit"
        );
        assert!(card.preprocessing.stretch);
        assert_eq!(card.to_metadata().unwrap(), metadata);
    }

    #[test]
    fn a_later_export_format_is_refused() {
        let mut metadata = first_format();
        metadata.insert(VERSION_KEY.into(), "3".into());
        let error = ModelCard::from_metadata(&metadata).unwrap_err();
        assert!(error.to_string().contains("format 3"), "{error}");
    }
}

//! A model on the Hugging Face hub, or in a folder that timm or transformers has written.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use flashover_data::download;
use flashover_models::Architecture;
use flashover_train::{Result, bad_input};
use serde::Deserialize;
use serde_json::Value as Json;

use super::{imagenet, processor, read_downloaded};
use crate::classifier::{ModelCard, Weights};
use crate::cli::warn;

const CONFIG: &str = "config.json";
const PROCESSOR: &str = "preprocessor_config.json";
const WEIGHTS: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];
/// A config with ImageNet-21k's labels and their descriptions has a few MB.
const MAX_CONFIG_BYTES: u64 = 64 << 20;

/// timm's ResNet, ConvNeXt, EfficientNet or ViT, or transformers' ResNet, ViT or DINOv2, with its
/// own config, weights, labels and preprocessing.
#[derive(Clone, Debug)]
pub struct HubModel {
    location: Location,
    card: ModelCard,
}

#[derive(Clone, Debug)]
enum Location {
    Repository(String),
    Folder(PathBuf),
}

/// What both libraries' configs say of the classes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    num_classes: Option<usize>,
    label_names: Option<Vec<String>>,
    architectures: Option<Vec<String>>,
    id2label: Option<BTreeMap<usize, String>>,
    problem_type: Option<String>,
}

/// timm writes the name of a repository with a prefix.
fn without_hub_prefix(name: &str) -> &str {
    let prefixes = ["hf-hub:", "hf_hub:"].iter();
    prefixes.fold(name, |name, prefix| name.trim_start_matches(prefix))
}

/// Only the folder's own name, so that cards and exports leak no path.
fn name_of_folder(folder: &Path) -> String {
    format!("./{}", folder.file_name().unwrap_or_default().display())
}

impl HubModel {
    /// Whether `name` is a hub model's, to [`open`](Self::open), and not a built-in architecture's.
    pub fn is_meant(name: &str) -> bool {
        name.contains(std::path::is_separator)
            || (Self::is_folder(name.as_ref()) && Architecture::find(name).is_err())
    }

    pub(crate) fn is_folder(path: &Path) -> bool {
        path.join(CONFIG).is_file() && WEIGHTS.iter().any(|it| path.join(it).is_file())
    }

    /// Whether opening `typed` may have given a model with this `name`.
    pub(crate) fn may_be_called(typed: &str, name: &str) -> bool {
        without_hub_prefix(typed) == name || name_of_folder(typed.as_ref()) == name
    }

    /// Reads the configs in the folder `name`, or else those of the repository `OWNER/NAME`, which
    /// are [downloaded](download::from_hugging_face) once. The weights are not read yet.
    pub fn open(name: &str) -> Result<Self> {
        match Path::new(name).is_dir() {
            true => Self::in_folder(name.as_ref()),
            false => Self::read(
                Location::Repository(without_hub_prefix(name).into()),
                without_hub_prefix(name),
            ),
        }
    }

    pub(crate) fn in_folder(folder: &Path) -> Result<Self> {
        Self::read(Location::Folder(folder.into()), &name_of_folder(folder))
    }

    fn read(location: Location, name: &str) -> Result<Self> {
        let config = location.json(CONFIG)?;
        let architecture = Architecture::from_config(name, &config).map_err(bad_input)?;
        let damaged = |cause: String| bad_input(format!("cannot use {name}: {cause}"));
        let labels = Labels::deserialize(&config)
            .map_err(|it| damaged(format!("its labels are damaged: {it}")))?;
        let mut card = ModelCard::new(&architecture, 0);
        card.multi_label = labels.problem_type.as_deref() == Some("multi_label_classification");
        let input = card.preprocessing;
        let input = match config["model_type"]
            .as_str()
            .filter(|_| config["architecture"].is_null())
        {
            None => {
                (card.num_classes, card.classes) = labels.of_timm();
                processor::of_timm(&config, input)
            }
            Some(kind) => {
                (card.num_classes, card.classes) = labels.of_transformers();
                let settings = match &location {
                    Location::Folder(folder) if !folder.join(PROCESSOR).exists() => {
                        warn(format!(
                            "{name} has no {PROCESSOR}, so it gets the usual preprocessing of its type"
                        ));
                        Json::Object(Default::default())
                    }
                    _ => location.json(PROCESSOR)?,
                };
                processor::of_transformers(kind, &settings, input)
            }
        };
        card.preprocessing = input.map_err(damaged)?;
        Ok(Self { location, card })
    }

    /// Its architecture, classes and preprocessing. A model without a head has 0 classes.
    pub fn card(&self) -> &ModelCard {
        &self.card
    }

    /// Reads its weights, after a download if they are not in the cache yet.
    pub fn fetch(&self) -> Result<Weights> {
        let mut weights = match &self.location {
            Location::Repository(name) => read_downloaded(&download::from_hugging_face(name)?)?,
            Location::Folder(folder) => {
                let files = WEIGHTS.map(|name| folder.join(name));
                Weights::read(files.iter().find(|it| it.exists()).unwrap_or(&files[0]))?
            }
        };
        let architecture = self.card.find_architecture()?;
        if let Some(base) = architecture.family().strip_prefix("transformers_") {
            weights = weights.within_base_model(base, architecture.heads()[0]);
        }
        Ok(weights.with_card(self.card.clone()))
    }
}

impl Location {
    fn json(&self, file: &str) -> Result<Json> {
        let path = match self {
            Self::Repository(name) => download::file_from_hugging_face(name, file)?,
            Self::Folder(folder) => folder.join(file),
        };
        let refuse = |cause: &dyn std::fmt::Display| {
            bad_input(format!("cannot read {}: {cause}", path.display()))
        };
        if fs::metadata(&path).map_err(|it| refuse(&it))?.len() > MAX_CONFIG_BYTES {
            return Err(refuse(&"it has more than 64 MiB"));
        }
        let bytes = fs::read(&path).map_err(|it| refuse(&it))?;
        serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|it| refuse(&it))
    }
}

impl Labels {
    /// timm takes a thousand classes without names for ImageNet's.
    fn of_timm(self) -> (usize, Vec<String>) {
        let count = self.num_classes.unwrap_or(imagenet::COUNT);
        match self.label_names {
            Some(names) if names.len() == count => (count, names),
            _ if count == imagenet::COUNT => (count, imagenet::names()),
            _ => (count, Vec::new()),
        }
    }

    /// transformers omits `id2label` for two classes, and calls unnamed ones `LABEL_0` and so on.
    fn of_transformers(self) -> (usize, Vec<String>) {
        let has_head = match &self.architectures {
            Some(classes) => (classes.iter()).any(|it| it.ends_with("ForImageClassification")),
            None => self.id2label.is_some(),
        };
        let Some(labels) = self.id2label.filter(|_| has_head) else {
            return (2 * usize::from(has_head), Vec::new());
        };
        let is_named = labels.keys().copied().eq(0..labels.len())
            && labels
                .iter()
                .any(|(index, name)| *name != format!("LABEL_{index}"));
        (
            labels.len(),
            labels.into_values().filter(|_| is_named).collect(),
        )
    }
}

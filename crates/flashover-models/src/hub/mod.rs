//! Architectures that a `config.json` of timm's or of transformers' describes, under that
//! library's own parameter names.

mod timm;
mod transformers;

use std::collections::HashMap;
use std::fmt;
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::architecture::Build;
use crate::{Architecture, Family, Model, Spec};

/// More than any published model of these families has. It keeps a config from using up the memory.
const MOST_PARAMETERS: usize = 1_500_000_000;

const SUPPORTED: &str =
    "timm's ResNet, ConvNeXt, EfficientNet and ViT, and transformers' ResNet, ViT and DINOv2";

/// A config describes a model that cannot be built.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} is not supported: {cause}\n  help: the supported models are {SUPPORTED}")]
pub struct UnsupportedModel {
    name: String,
    cause: String,
}

/// What a config says about its model. Reading one fails with the cause, as text.
struct Blueprint {
    family: Family,
    image_size: usize,
    /// Roughly how many there are. It is 0 where no config can make the model large.
    parameters: usize,
    build: Box<dyn Fn(Spec) -> Model + Send + Sync>,
}

pub(crate) struct Hub {
    config: Json,
    blueprint: Blueprint,
}

impl Hub {
    pub(crate) fn build(&self, spec: Spec) -> Model {
        (self.blueprint.build)(spec)
    }
}

impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config.fmt(f)
    }
}

impl Architecture {
    /// The one that `config` describes, under `name`. That is the `config.json` of timm's ResNet,
    /// ConvNeXt, EfficientNet or ViT, or of transformers' ResNet, ViT or DINOv2.
    pub fn from_config(name: &str, config: &Json) -> Result<Self, UnsupportedModel> {
        // Architectures are `Copy`, so each lives on, and is made only once.
        static KNOWN: LazyLock<Mutex<HashMap<[String; 2], Architecture>>> =
            LazyLock::new(Mutex::default);

        let mut config = config.clone();
        if let Some(entries) = config.as_object_mut() {
            entries.retain(|key, _| !key.contains("label") && !key.starts_with('_'));
        }
        let key = [name.into(), config.to_string()];
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(architecture) = known.get(&key) {
            return Ok(*architecture);
        }
        let blueprint = match (
            config["architecture"].as_str(),
            config["model_type"].as_str(),
        ) {
            (Some(variant), _) => timm::read(variant, &config),
            (None, Some(kind)) => transformers::read(kind, &config),
            (None, None) => Err("its config has neither `architecture` nor `model_type`".into()),
        };
        let blueprint = blueprint.and_then(|it| match it.parameters {
            ..=MOST_PARAMETERS => Ok(it),
            count => Err(format!(
                "it has about {count} parameters, and the limit is {MOST_PARAMETERS}"
            )),
        });
        let blueprint = blueprint.map_err(|cause| UnsupportedModel {
            name: name.into(),
            cause,
        })?;
        let (family, size) = (blueprint.family, blueprint.image_size);
        let hub = Box::leak(Box::new(Hub { config, blueprint }));
        let architecture = family.member(name.to_owned().leak(), Build::Hub(hub));
        Ok(*known
            .entry(key)
            .or_insert(architecture.input(size, size * 8 / 7)))
    }

    /// What [`from_config`](Self::from_config) needs to make it again, without the labels.
    pub fn config(&self) -> Option<&'static Json> {
        match self.build {
            Build::Code(_) => None,
            Build::Hub(hub) => Some(&hub.config),
        }
    }
}

fn parse<T: DeserializeOwned>(config: &Json) -> Result<T, String> {
    T::deserialize(config).map_err(|cause| format!("its config is damaged: {cause}"))
}

/// Refuses a setting that is none of the `supported` values.
fn one_of<T: PartialEq + fmt::Debug>(key: &str, value: &T, supported: &[T]) -> Result<(), String> {
    match supported.contains(value) {
        true => Ok(()),
        false => Err(format!("its `{key}` is {value:?}")),
    }
}

/// Refuses a size that no model has, before anything is allocated for it.
fn within(key: &str, value: usize, most: usize) -> Result<(), String> {
    match (1..=most).contains(&value) {
        true => Ok(()),
        false => Err(format!("its {key} is {value}, and not from 1 to {most}")),
    }
}

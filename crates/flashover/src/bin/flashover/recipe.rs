//! Bundles of settings, which rank just above the defaults.

use std::fs;
use std::path::Path;

use clap::{Args, ValueEnum};
use flashover::cli::{Settings, UsageError};
use flashover::train::Result;
use serde_json::{Value, json};

use crate::demo;
use crate::options::{ModelOptions, Source};

#[derive(Args)]
pub struct RecipeOption {
    /// A bundle of settings; any of them can still be given
    #[arg(long, value_name = "NAME")]
    recipe: Option<Recipe>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Recipe {
    /// The ImageNet reference scripts'
    Imagenet,
    /// The DirectML samples'
    Directml,
    /// Lightning's profiler example: a few small steps from pretrained weights
    Profile,
}

impl Recipe {
    fn settings(self, model: &ModelOptions) -> Value {
        match self {
            Self::Imagenet => json!({
                "batch_size": 256,
                "lr": 0.1,
                "schedule": "multistep",
                "epochs": 90,
                "drop_last": true,
            }),
            Self::Directml => json!({
                "path": "cifar10",
                "image_size": model.arch.image_size(),
                "lr": 0.001,
                "schedule": "constant",
                "epochs": 50,
            }),
            Self::Profile => json!({
                "path": "cifar10",
                "image_size": 224,
                "batch_size": 2,
                "lr": 0.001,
                "limit_train_batches": 15,
                "limit_val_batches": 15,
                "limit_test_batches": 15,
                "epochs": 1,
                "profiler": "ops",
            }),
        }
    }
}

/// Falls back on the weights that `--recipe` starts from. They are settled before its other
/// settings, since what they carry ranks above those.
pub fn apply_start(settings: &mut Settings) -> Result<()> {
    if let Some(Recipe::Profile) = settings.get::<RecipeOption>()?.recipe {
        settings.fall_back_on(&json!({ "pretrained": true }))?;
    }
    Ok(())
}

/// Falls back on the settings of `--recipe`, and says whether one was named.
pub fn apply_named(settings: &mut Settings) -> Result<bool> {
    let Some(recipe) = settings.get::<RecipeOption>()?.recipe else {
        return Ok(false);
    };
    let model = settings.get()?;
    settings.fall_back_on(&recipe.settings(&model))?;
    Ok(true)
}

/// `--resume auto` starts afresh where a run ended before its first checkpoint. Without DATA, that
/// would put the demo in its place.
fn refuse_the_demo_for_a_lost_run(settings: &Settings) -> Result<(), UsageError> {
    let given = settings.to_json();
    let is_auto_without_data = given["resume"] == "auto" && !settings.is_set("path");
    let Some(out) = given["out"].as_str().filter(|_| is_auto_without_data) else {
        return Ok(());
    };
    let config = Path::new(out).join("config.yaml");
    match fs::read_to_string(&config) {
        Ok(text) if !text.lines().any(|line| line == "path: demo") => {
            let cause = format!("the run in {out} has no checkpoint to take its settings from");
            let help = format!("add --config {} to start it again", config.display());
            Err(UsageError::new(cause).help(help))
        }
        _ => Ok(()),
    }
}

/// Falls back on the settings of `--recipe`, or else on the data set's own.
pub fn apply(settings: &mut Settings) -> Result<()> {
    let named = apply_named(settings)?;
    refuse_the_demo_for_a_lost_run(settings)?;
    settings.fall_back_on(&json!({ "path": "demo" }))?;
    let path = settings.get::<Source>()?.path.unwrap_or_default();
    if named || path.as_os_str() != "demo" {
        return Ok(());
    }
    let mut demo = demo::settings();
    // Its rate and momentum were tuned for its optimizer, and would wreck another.
    if settings.is_set("optimizer") && settings.to_json()["optimizer"] != demo["optimizer"] {
        for key in ["lr", "nesterov", "weight_decay"] {
            demo[key] = Value::Null;
        }
    }
    if settings.to_json()["momentum"] == 0.0 {
        demo["nesterov"] = Value::Null;
    }
    Ok(settings.fall_back_on(&demo)?)
}

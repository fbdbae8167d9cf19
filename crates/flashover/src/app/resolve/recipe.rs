//! Bundles of settings, which rank just above the defaults.

use std::fs;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::{Origin, Purpose, demo};
use crate::cli::{Settings, UsageError};
use crate::train::{Result, config_of};

#[derive(Args)]
pub struct RecipeOption {
    /// A bundle of settings; any of them can still be given
    #[arg(long, value_name = "NAME")]
    recipe: Option<Recipe>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Recipe {
    /// The head first and then the rest; the default where weights get a new head
    Finetune,
    /// The ImageNet reference scripts'
    Imagenet,
    /// The DirectML samples'
    Directml,
    /// Lightning's profiler example: a few small steps from pretrained weights
    Profile,
}

impl Recipe {
    fn of(settings: &Settings) -> Option<Self> {
        Self::from_str(&settings.read::<String>("recipe")?, true).ok()
    }

    fn settings(self, image_size: usize) -> Value {
        match self {
            // Its settings follow from the data.
            Self::Finetune => json!({}),
            Self::Imagenet => json!({
                "batch_size": 256,
                "lr": 0.1,
                "schedule": "multistep",
                "epochs": 90,
                "drop_last": true,
            }),
            Self::Directml => json!({
                "path": "cifar10",
                "image_size": image_size,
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

/// Whether `--recipe` starts from published weights, which rank above its other settings.
pub fn is_pretrained(settings: &Settings) -> bool {
    Recipe::of(settings) == Some(Recipe::Profile)
}

/// `--resume auto` starts afresh where a run ended before its first checkpoint. Without DATA, that
/// would put the demo in its place.
fn refuse_the_demo_for_a_lost_run(settings: &Settings) -> Result<(), UsageError> {
    let is_auto = settings
        .read::<String>("resume")
        .is_some_and(|it| it == "auto");
    let Some(out) = settings
        .path("out")
        .filter(|_| is_auto && !settings.is_set("path"))
    else {
        return Ok(());
    };
    let (config, out) = (config_of(&out), out.display());
    match fs::read_to_string(&config) {
        Ok(text) if !text.lines().any(|line| line == "path: demo") => {
            let cause = format!("the run in {out} has no checkpoint to take its settings from");
            let help = format!("add --config {} to start it again", config.display());
            Err(UsageError::new(cause).help(help))
        }
        _ => Ok(()),
    }
}

/// Falls back on the settings of `--recipe`, and on the demo for DATA.
pub fn apply(settings: &mut Settings, origin: &Origin, purpose: Purpose) -> Result<()> {
    if let Some(recipe) = Recipe::of(settings) {
        let size = origin.blank(settings)?.preprocessing.image_size;
        settings.fall_back_on(&recipe.settings(size))?;
    }
    if matches!(purpose, Purpose::Train | Purpose::Evaluate | Purpose::Load) {
        refuse_the_demo_for_a_lost_run(settings)?;
        settings.fall_back_on(&json!({ "path": "demo" }))?;
    }
    Ok(())
}

/// Falls back on the demo's own settings, if it is DATA and there is no recipe.
pub fn apply_demo(settings: &mut Settings) -> Result<()> {
    if settings.is_set("recipe")
        || settings
            .path("path")
            .is_none_or(|it| it.as_os_str() != "demo")
    {
        return Ok(());
    }
    let mut demo = demo::settings();
    // Its rate and momentum were tuned for its optimizer, and would wreck another.
    if settings.is_set("optimizer")
        && settings.read::<String>("optimizer").as_deref() != demo["optimizer"].as_str()
    {
        for key in ["lr", "nesterov", "weight_decay"] {
            demo[key] = Value::Null;
        }
    }
    if settings.read("momentum") == Some(0.0) {
        demo["nesterov"] = Value::Null;
    }
    Ok(settings.fall_back_on(&demo)?)
}

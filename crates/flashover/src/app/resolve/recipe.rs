//! Bundles of settings, which rank just above the defaults.

use std::fs;

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::{Origin, Purpose, demo};
use crate::classifier::is_airbench;
use crate::cli::{Settings, UsageError};
use crate::train::{Result, config_of};

#[derive(Args)]
#[command(next_help_heading = "Presets")]
pub struct RecipeOption {
    /// A preset of options; those that you give override it
    #[arg(long, value_name = "NAME")]
    recipe: Option<Recipe>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Recipe {
    /// Train the head, then the whole model; the default when loaded weights get a new head
    Finetune,
    /// The settings of the ImageNet reference scripts
    Imagenet,
    /// After FFCV's ResNet recipes: 32 epochs, on crops that are small and then grow
    ImagenetFast,
    /// Keller Jordan's airbench: eight epochs of a small net for images of 32 px
    CifarFast,
    /// The settings of the DirectML samples
    Directml,
    /// Lightning's profiler example: a few small steps from pretrained weights
    Profile,
}

impl Recipe {
    fn of(settings: &Settings) -> Option<Self> {
        Self::from_str(&settings.read::<String>("recipe")?, true).ok()
    }

    /// The recipe's settings, some of which depend on those `given`. `image_size` is the
    /// architecture's.
    fn settings(self, given: &Settings, image_size: usize) -> Value {
        let number = |key, otherwise: usize| match given.is_set(key) {
            true => given.read(key).unwrap_or(otherwise),
            false => otherwise,
        };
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
            Self::ImagenetFast => {
                // Random crops enlarge what they show, so validation gains from a larger side.
                let side = number("image_size", 256);
                let train_size = number("train_size", (side * 3 / 4).max(8));
                json!({
                    "image_size": side,
                    "train_size": train_size,
                    "start_size": (train_size * 5 / 6).max(8),
                    "resize_ramp": [0.72, 0.84],
                    "tta": true,
                    "batch_size": 256,
                    "drop_last": true,
                    "epochs": 32,
                    "schedule": "linear",
                    "warmup": number("epochs", 32).div_ceil(16).min(2),
                    "label_smoothing": 0.1,
                    "norm_weight_decay": 0,
                })
            }
            Self::CifarFast => {
                let arch = given
                    .read::<String>("arch")
                    .filter(|_| given.is_set("arch"));
                let is_own = arch.is_none_or(|it| is_airbench(&it));
                json!({
                    "path": "cifar10",
                    "arch": "airbench",
                    "optimizer": if is_own { "airbench" } else { "muon" },
                    "image_size": 32,
                    "mean": [0.4914, 0.4822, 0.4465],
                    "std": [0.247, 0.2435, 0.2616],
                    "augment": "shift",
                    "alternate_flips": true,
                    "batch_size": 2000,
                    "drop_last": true,
                    "epochs": 8,
                    "schedule": "linear",
                    "label_smoothing": 0.2,
                    "tta": true,
                    "tta_shift": 1,
                    // Six views of 10,000 images take almost half as long as an epoch.
                    "check_val_every_n_epoch": number("epochs", 8).max(1),
                    "num_sanity_val_steps": 0,
                    "print_freq": 5,
                })
            }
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
fn refuse_demo_on_resume(settings: &Settings) -> Result<(), UsageError> {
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
        let bundle = recipe.settings(settings, size);
        settings.fall_back_on(&bundle)?;
    }
    if matches!(purpose, Purpose::Train | Purpose::Evaluate | Purpose::Load) {
        refuse_demo_on_resume(settings)?;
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

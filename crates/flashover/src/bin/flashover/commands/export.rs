//! `export`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use flashover::burn::tensor::Device;
use flashover::classifier::ImageClassifier;
use flashover::cli::{Settings, UsageError, print};
use flashover::train::{Checkpoint, Result};
use serde_json::json;

use crate::options::{InputOptions, ModelOptions};

#[derive(Args)]
pub struct Options {
    /// A checkpoint, or a run folder for its best
    #[arg(value_name = "CHECKPOINT")]
    checkpoint: PathBuf,
    /// The .safetensors file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// The architecture of another tool's state dict
    #[arg(long, short, value_name = "NAME")]
    arch: Option<String>,
    #[command(flatten)]
    input: InputOptions,
}

pub fn run(mut settings: Settings) -> Result<ExitCode> {
    if settings.wants_config() {
        return settings.print_config();
    }
    let Options {
        checkpoint, output, ..
    } = settings.get()?;
    check_destination(&checkpoint, &output)?;
    let weights = ModelOptions::read_weights(&mut settings, &checkpoint)?;
    let mut card = settings.get::<ModelOptions>()?.card_of(&weights)?;
    card.preprocessing = InputOptions::resolve(&mut settings, &card.preprocessing, None)?;

    // Going through a model proves that the file fits its architecture.
    let classifier = weights.load_into(ImageClassifier::new(card, &Device::flex())?)?;
    if let Some(folder) = output.parent() {
        fs::create_dir_all(folder).map_err(|error| {
            UsageError::new(format!("cannot create {}: {error}", folder.display()))
        })?;
    }
    classifier.export(&output)?;

    let card = classifier.card();
    let (architecture, classes) = (&card.architecture, card.num_classes);
    let path = output.to_string_lossy();
    match settings.wants_json() {
        true => print(json!({ "path": path, "arch": architecture, "num_classes": classes }))?,
        false => print(format!("wrote {path}: {architecture}, {classes} classes"))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn check_destination(checkpoint: &Path, output: &Path) -> Result<(), UsageError> {
    if output.extension().is_none_or(|end| end != "safetensors") {
        let error = UsageError::new(format!("{} is no .safetensors file", output.display()));
        let renamed = output.with_extension("safetensors");
        return Err(error.help(format!("write -o {}", renamed.display())));
    }
    let (Ok(source), Ok(target)) = (checkpoint.canonicalize(), output.canonicalize()) else {
        return Ok(());
    };
    let victim = match target == source {
        true => "its source",
        false if Checkpoint::read(&target).is_ok_and(|file| !file.is_plain()) => "a checkpoint",
        false => return Ok(()),
    };
    let cause = format!("the export would replace {victim}, {}", output.display());
    Err(UsageError::new(cause).help("give -o another name"))
}

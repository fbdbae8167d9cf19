//! `export`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::burn::tensor::Device;
use crate::classifier::{History, Weights};
use crate::cli::{Settings, UsageError, print};
use crate::data::path_text;
use crate::nn::graph::Onnx;
use crate::train::{Checkpoint, Result};
use clap::Args;
use serde_json::json;

use crate::app::options::{ClassesOption, InputOptions};
use crate::app::resolve::{Origin, Purpose, Resolved, resolve};

#[derive(Args)]
pub struct Options {
    /// A checkpoint, or a run folder to take its best one
    #[arg(value_name = "CHECKPOINT")]
    checkpoint: PathBuf,
    /// The .safetensors or .onnx file to write
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// The architecture, if CHECKPOINT is a plain PyTorch state dict
    #[arg(long, short, value_name = "NAME")]
    arch: Option<String>,
    #[command(flatten)]
    classes: ClassesOption,
    #[command(flatten)]
    input: InputOptions,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if !settings.is_set("checkpoint") {
        // For the error that names what is missing.
        settings.get::<Options>()?;
    }
    let Some(resolved) = resolve::<Options>(settings, Purpose::Apply)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        settings,
        options,
        mut card,
        origin,
        ..
    } = resolved;
    if let Origin::File(weights) = &origin {
        weights.require_one("an export")?;
    }
    let output = options.output;
    check_destination(&options.checkpoint, &output)?;
    let record = origin.record(None)?;
    card.history = record.map_or(History::Unknown, |it| {
        History::Recorded(it.to_bytes().into())
    });

    // Going through a model proves that the file fits its architecture.
    let classifier = origin.whole(card, &Device::flex())?;
    if let Some(folder) = output.parent() {
        fs::create_dir_all(folder).map_err(|error| {
            UsageError::new(format!("cannot create {}: {error}", folder.display()))
        })?;
    }
    match is_onnx(&output) {
        true => classifier.export_onnx(&output)?,
        false => classifier.export(&output)?,
    }

    let card = classifier.card();
    let (architecture, classes) = (&card.architecture, card.num_classes);
    let path = path_text(&output);
    match settings.wants_json() {
        true => print(json!({ "path": path, "arch": architecture, "num_classes": classes }))?,
        false => print(format!("wrote {path}: {architecture}, {classes} classes"))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn is_onnx(output: &Path) -> bool {
    output.extension().is_some_and(|end| end == "onnx")
}

fn check_destination(checkpoint: &Path, output: &Path) -> Result<(), UsageError> {
    if !is_onnx(output) && output.extension().is_none_or(|end| end != "safetensors") {
        let error = UsageError::new(format!(
            "{} is no .safetensors or .onnx file",
            output.display()
        ));
        let renamed = output.with_extension("safetensors");
        return Err(error.help(format!("write -o {}", renamed.display())));
    }
    let (Ok(source), Ok(target)) = (checkpoint.canonicalize(), output.canonicalize()) else {
        return Ok(());
    };
    // A program may have made the file only to reserve its name.
    if target.metadata().is_ok_and(|it| it.len() == 0) {
        return Ok(());
    }
    let existing = match target == source {
        true => "its source",
        false if is_onnx(output) && Onnx::is_export(&target) => return Ok(()),
        false if Checkpoint::read(&target).is_ok_and(|file| !file.is_plain()) => "a checkpoint",
        false if !Weights::read(&target).is_ok_and(|file| file.card().is_some()) => {
            "a file that is no export"
        }
        false => return Ok(()),
    };
    let cause = format!("the export would replace {existing}, {}", output.display());
    Err(UsageError::new(cause).help("give -o another name"))
}

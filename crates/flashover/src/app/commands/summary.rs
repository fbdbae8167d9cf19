//! `summary`.

use std::process::ExitCode;

use crate::classifier::ImageClassifier;
use crate::cli::{MachineOptions, Settings, print};
use crate::data::PixelBatch;
use crate::nn::summary::{Depth, Summary};
use crate::train::Result;
use clap::{Args, ValueEnum};

use crate::app::options::{InputOptions, ModelOptions};
use crate::app::resolve::{Purpose, Resolved, resolve};

#[derive(Args)]
pub struct Options {
    /// List the top-level modules, or all of them
    #[arg(long, value_name = "MODE", default_value = "top")]
    mode: Mode,
    #[command(flatten)]
    model: ModelOptions,
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    machine: MachineOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// The model's own parts
    Top,
    /// Every module at any depth
    Full,
}

pub fn run(settings: Settings) -> Result<ExitCode> {
    let Some(resolved) = resolve::<Options>(settings, Purpose::Build)? else {
        return Ok(ExitCode::SUCCESS);
    };
    let Resolved {
        settings,
        options,
        card,
        ..
    } = resolved;
    let side = card.preprocessing.image_size;
    let image = PixelBatch::new(vec![0; side * side * 3], [1, side, side, 3], vec![0])?;
    let device = options.machine.open_cpu()?;
    let depth = match options.mode {
        Mode::Top => Depth::Top,
        Mode::Full => Depth::Full,
    };
    let summary = Summary::new(&ImageClassifier::new(card, &device)?, depth, |model| {
        model.logits(&image, &device);
    });
    match settings.wants_json() {
        true => print(serde_json::to_string(&summary)?)?,
        false => print(summary)?,
    }
    Ok(ExitCode::SUCCESS)
}

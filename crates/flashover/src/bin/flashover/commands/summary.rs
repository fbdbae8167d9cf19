//! `summary`.

use std::process::ExitCode;

use clap::{Args, ValueEnum};
use flashover::classifier::ImageClassifier;
use flashover::cli::{MachineOptions, Settings, print};
use flashover::data::PixelBatch;
use flashover::nn::summary::{Depth, Summary};
use flashover::train::Result;

use crate::options::{InputOptions, ModelOptions, Start};

#[derive(Args)]
pub struct Options {
    /// Which modules get a row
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

pub fn run(mut settings: Settings) -> Result<ExitCode> {
    let start = Start::resolve(&mut settings)?;
    let options: Options = settings.get()?;
    let mut card = match &start {
        Some(Start::File(weights)) => options.model.card_of(weights)?,
        _ => options.model.blank_card(),
    };
    card.preprocessing = InputOptions::resolve(&mut settings, &card.preprocessing, None)?;
    if settings.wants_config() {
        return settings.print_config();
    }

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

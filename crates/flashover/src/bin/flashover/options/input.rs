use clap::Args;
use flashover::classifier::InputFormat;
use flashover::cli::{Settings, UsageError, value, warn};
use flashover::data::{Augment, ImageData, Interpolation};
use flashover::train::Result;
use serde_json::json;

use super::choice;

#[derive(Args)]
#[command(next_help_heading = "Preprocessing")]
pub struct InputOptions {
    /// The side of the crop that the model sees [default: the model's]
    #[arg(long, value_name = "PIXELS", value_parser = side)]
    image_size: Option<usize>,
    /// The shorter side before the centre crop [default: the model's, scaled with --image-size]
    #[arg(long, value_name = "PIXELS", value_parser = side)]
    resize: Option<usize>,
    /// The filter that resizes; some architectures have bicubic as their own default
    #[arg(long, value_name = "FILTER", default_value = "bilinear")]
    #[arg(value_parser = choice::<Interpolation>(Interpolation::NAMES))]
    interpolation: Interpolation,
    /// Subtracted from red, green and blue, on a scale of 0 to 1; one value serves all three
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = mean)]
    #[arg(default_value = "0.485,0.456,0.406")]
    mean: Vec<f64>,
    /// What each channel is then divided by
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = value::positive)]
    #[arg(default_value = "0.229,0.224,0.225")]
    std: Vec<f64>,
}

fn side(text: &str) -> Result<usize, String> {
    let side = text.parse().ok().filter(|side| (8..=8192).contains(side));
    side.ok_or_else(|| "write a whole number from 8 to 8192".into())
}

fn mean(text: &str) -> Result<f64, String> {
    let mean = value::non_negative(text).ok().filter(|&mean| mean <= 1.0);
    mean.ok_or_else(|| "write a number from 0 to 1; divide a mean of pixel values by 255".into())
}

impl InputOptions {
    /// Falls back on the preprocessing that some weights were trained with.
    pub fn inherit(settings: &mut Settings, input: &InputFormat) -> Result<()> {
        // Through text, so that 0.485 does not become the double that is nearest to its float.
        let mut inherited: serde_json::Value = serde_json::to_string(input)?.parse()?;
        let given = settings.get::<Self>()?.image_size;
        if given.is_some_and(|size| size != input.image_size) {
            inherited["resize"].take();
        }
        Ok(settings.fall_back_on(&inherited)?)
    }

    /// Falls back on the filter of `model`, and on both its sizes if no crop size was given.
    pub fn resolve_sizes(settings: &mut Settings, model: &InputFormat) -> Result<()> {
        settings.fall_back_on(&json!({ "interpolation": model.interpolation }))?;
        if !settings.is_set("image_size") {
            let sizes = json!({ "image_size": model.image_size, "resize": model.resize });
            settings.fall_back_on(&sizes)?;
        }
        Ok(())
    }

    /// Settles the preprocessing for `data`, starting from the `model`'s own.
    pub fn resolve(
        settings: &mut Settings,
        model: &InputFormat,
        data: Option<&ImageData>,
    ) -> Result<InputFormat> {
        Self::resolve_sizes(settings, model)?;
        let given: Self = settings.get()?;
        let mut input = *model;
        input.image_size = given.image_size.unwrap_or(model.image_size);
        // Thumbnails are cropped already, and training sees them whole.
        let whole = data.is_some_and(|d| Augment::for_size(d.native_size()) == Augment::Cifar);
        input.resize = given.resize.unwrap_or(match whole {
            true => input.image_size,
            false => (input.image_size * model.resize / model.image_size.max(1)).min(8192),
        });
        if input.resize < input.image_size {
            let (resize, size) = (input.resize, input.image_size);
            warn(format!(
                "--resize {resize} is below --image-size {size}, so images get black borders"
            ));
        }
        input.interpolation = given.interpolation;
        input.mean = channels("--mean", &given.mean)?;
        input.std = channels("--std", &given.std)?;
        settings.fall_back_on(&json!({ "resize": input.resize }))?;
        Ok(input)
    }
}

fn channels(flag: &str, values: &[f64]) -> Result<[f32; 3], UsageError> {
    match *values {
        [all] => Ok([all as f32; 3]),
        [red, green, blue] => Ok([red, green, blue].map(|value| value as f32)),
        _ => Err(
            UsageError::new(format!("{flag} has {} values", values.len()))
                .help("give one, or one each for red, green and blue"),
        ),
    }
}

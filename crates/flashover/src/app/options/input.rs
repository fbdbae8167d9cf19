use clap::Args;

use super::choice;
use crate::classifier::MAX_SIDE;
use crate::cli::value;
use crate::data::Interpolation;

#[derive(Args)]
#[command(next_help_heading = "Preprocessing")]
pub struct InputOptions {
    /// The model's input size, a square crop [default: the model's]
    #[arg(long, value_name = "PIXELS", value_parser = side)]
    image_size: Option<usize>,
    /// Resize the shorter side to this before the centre crop [default: the model's, scaled with
    /// --image-size]
    #[arg(long, value_name = "PIXELS", value_parser = side)]
    resize: Option<usize>,
    /// The resize filter; some models default to bicubic
    #[arg(long, value_name = "FILTER", default_value = "bilinear")]
    #[arg(value_parser = choice::<Interpolation>(Interpolation::NAMES))]
    interpolation: Interpolation,
    /// The normalisation mean, on a scale of 0 to 1; one value or three
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = mean)]
    #[arg(default_value = "0.485,0.456,0.406")]
    mean: Vec<f64>,
    /// The normalisation standard deviation; one value or three
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', value_parser = value::positive)]
    #[arg(default_value = "0.229,0.224,0.225")]
    std: Vec<f64>,
    /// Ignore EXIF orientation, as torchvision does
    #[arg(long)]
    ignore_exif: bool,
}

pub(super) fn side(text: &str) -> Result<usize, String> {
    let side = text
        .parse()
        .ok()
        .filter(|side| (8..=MAX_SIDE).contains(side));
    side.ok_or_else(|| format!("write a whole number from 8 to {MAX_SIDE}"))
}

fn mean(text: &str) -> Result<f64, String> {
    let mean = value::non_negative(text).ok().filter(|&mean| mean <= 1.0);
    mean.ok_or_else(|| "write a number from 0 to 1; divide a mean of pixel values by 255".into())
}

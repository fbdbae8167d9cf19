//! How an image becomes the model's input, by one rule for every command.

use serde_json::{Value, json};

use super::{Origin, Purpose};
use crate::classifier::{InputFormat, MAX_SIDE, ModelCard};
use crate::cli::{Settings, UsageError, note, warn};
use crate::data::{Augment, ImageData, Images, ValueRange};
use crate::train::Result;

/// Falls back on the preprocessing that some weights were trained with.
pub fn inherit(settings: &mut Settings, input: &InputFormat) -> Result<()> {
    // Through text, so that 0.485 does not become the double that is nearest to its float.
    let mut inherited: Value = serde_json::to_string(input)?.parse()?;
    inherited["ignore_exif"] = input.decoding.ignore_exif.into();
    if (settings.read::<usize>("image_size")).is_some_and(|size| size != input.image_size) {
        inherited["resize"].take();
    }
    Ok(settings.fall_back_on(&inherited)?)
}

/// Falls back on the filter of `model`, and on both its sizes if no crop size was given.
pub fn fall_back_on_sizes(settings: &mut Settings, model: &InputFormat) -> Result<()> {
    settings.fall_back_on(&json!({ "interpolation": model.interpolation }))?;
    if !settings.is_set("image_size") {
        let sizes = json!({ "image_size": model.image_size, "resize": model.resize });
        settings.fall_back_on(&sizes)?;
    }
    Ok(())
}

/// Derives the resize that goes with the crop, from the weights' `own` ratio or else the
/// architecture's, and the augmentation that suits the data that a model `trains_on`.
pub fn derive(
    settings: &mut Settings,
    own: Option<InputFormat>,
    blank: &ModelCard,
    trains_on: Option<&ImageData>,
) -> Result<()> {
    let model = own.unwrap_or(blank.preprocessing);
    let size = settings.read("image_size").unwrap_or(model.image_size);
    // Thumbnails are cropped already, and a model sees them whole. Finished weights go by their own
    // size and never by the files, which differ from one command to the next.
    let native_size = match trains_on {
        Some(data) => data.native_size(),
        None => Some(size).filter(|_| own.is_none()),
    };
    let augment = Augment::for_size(native_size);
    let resize = match augment {
        Augment::Cifar => size,
        _ => (size * model.resize / model.image_size.max(1)).clamp(8, MAX_SIDE),
    };
    let augment = trains_on.map(|_| augment);
    Ok(settings.fall_back_on(&json!({ "resize": resize, "augment": augment }))?)
}

/// The preprocessing that `settings` have come to, in place of the architecture's `input`.
pub fn format(
    settings: &Settings,
    origin: &Origin,
    purpose: Purpose,
    mut input: InputFormat,
) -> Result<InputFormat> {
    input.image_size = settings.read("image_size").unwrap_or(input.image_size);
    input.resize = settings.read("resize").unwrap_or(input.resize);
    if input.resize < input.image_size {
        let (resize, size) = (input.resize, input.image_size);
        warn(format!(
            "--resize {resize} is below --image-size {size}, so images get black borders"
        ));
    }
    input.interpolation = settings
        .read("interpolation")
        .unwrap_or(input.interpolation);
    let values = settings.to_json();
    input.mean = channels("--mean", &values["mean"])?;
    input.std = channels("--std", &values["std"])?;
    // A new run uses the current decoding rules, whatever its initial weights were trained with.
    let is_new_run = purpose == Purpose::Train && !matches!(origin, Origin::Resumed { .. });
    if let Some(card) = origin.card().filter(|_| !is_new_run) {
        input.decoding = card.preprocessing.decoding;
    }
    input.decoding.ignore_exif = settings.is_on("ignore_exif");
    Ok(input)
}

fn channels(flag: &str, values: &Value) -> Result<[f32; 3], UsageError> {
    // A number such as `.5` is no JSON, so it is kept as text.
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let values: Vec<_> = values
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(number)
        .collect();
    match values[..] {
        [all] => Ok([all as f32; 3]),
        [red, green, blue] => Ok([red, green, blue].map(|value| value as f32)),
        _ => Err(
            UsageError::new(format!("{flag} has {} values", values.len()))
                .help("give one, or one each for red, green and blue"),
        ),
    }
}

/// Measures the value range of images with more than 8 bits, unless `input` has one already. The
/// `preferred` range is kept if it covers them all.
pub fn measure_range<'a>(
    input: &mut InputFormat,
    images: impl IntoIterator<Item = &'a Images>,
    preferred: Option<ValueRange>,
) {
    if input.decoding.value_range != ValueRange::Unknown {
        return;
    }
    input.decoding.value_range = match (ValueRange::of(images), preferred) {
        (ValueRange::Unknown, Some(known @ ValueRange::Between(_))) => known,
        (ValueRange::Between([low, high]), Some(known @ ValueRange::Between([least, most])))
            if least <= low && high <= most =>
        {
            known
        }
        (measured, _) => {
            if measured != ValueRange::Unknown {
                note(format!(
                    "images of more than 8 bits are read in the range {measured}, which these files span"
                ));
            }
            measured
        }
    };
}

//! A hub model's own preprocessing, as timm and transformers carry it out.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::classifier::{InputFormat, MAX_SIDE};

fn parse<T: DeserializeOwned>(settings: &Json) -> Result<T, String> {
    T::deserialize(settings).map_err(|cause| format!("its preprocessing is damaged: {cause}"))
}

fn unsupported<T>(what: impl std::fmt::Display) -> Result<T, String> {
    Err(format!(
        "its preprocessing has {what}, which is not supported"
    ))
}

fn checked(input: InputFormat) -> Result<InputFormat, String> {
    let has_sides = [input.image_size, input.resize]
        .iter()
        .all(|it| (1..=MAX_SIDE).contains(it));
    match has_sides && input.std.iter().all(|it| it.is_normal() && *it > 0.0) {
        true => Ok(input),
        false => unsupported("a size or a deviation that is out of range"),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Timm {
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    interpolation: Option<String>,
    mean: Option<[f32; 3]>,
    std: Option<[f32; 3]>,
}

/// `input` has the architecture's size and ImageNet's normalisation.
pub(super) fn of_timm(config: &Json, mut input: InputFormat) -> Result<InputFormat, String> {
    let own: Timm = parse(config.get("pretrained_cfg").unwrap_or(config))?;
    let filter = own.interpolation.as_deref().unwrap_or("bicubic");
    input.interpolation =
        (filter.parse()).or_else(|_| unsupported(format!("the filter {filter:?}")))?;
    input.resize = (input.image_size as f64 / own.crop_pct.unwrap_or(0.875)) as usize;
    input.stretch = match own.crop_mode.as_deref() {
        None | Some("center") => false,
        Some("squash") => true,
        Some(other) => return unsupported(format!("the crop mode {other:?}")),
    };
    (input.mean, input.std) = (own.mean.unwrap_or(input.mean), own.std.unwrap_or(input.std));
    checked(input)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Processor {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    size: Option<Size>,
    crop_size: Option<Size>,
    crop_pct: Option<f64>,
    do_center_crop: Option<bool>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    /// One of Pillow's numbers.
    resample: Option<u8>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Size {
    Side(usize),
    Shorter { shortest_edge: usize },
    Both { height: usize, width: usize },
}

impl Size {
    fn side(self) -> Result<usize, String> {
        match self {
            Self::Both { height, width } if height != width => {
                unsupported(format!("images of {width}×{height}"))
            }
            Self::Side(side)
            | Self::Shorter {
                shortest_edge: side,
            }
            | Self::Both { width: side, .. } => Ok(side),
        }
    }
}

/// For a model of this `kind`. What `settings` leave out has their processor's default.
pub(super) fn of_transformers(
    kind: &str,
    settings: &Json,
    mut input: InputFormat,
) -> Result<InputFormat, String> {
    let own: Processor = parse(settings)?;
    let named = own.image_processor_type.or(own.feature_extractor_type);
    let processor = match named.as_deref() {
        None => kind,
        Some(name) if name.starts_with("ConvNext") => "resnet",
        Some(name) if name.starts_with("ViT") => "vit",
        Some(name) if name.starts_with("Bit") => "dinov2",
        Some(name) => return unsupported(format!("the type {name:?}")),
    };
    let side = |size: Option<Size>| size.map(Size::side).transpose();
    let (size, crop) = (side(own.size)?, side(own.crop_size)?);
    (input.resize, input.image_size, input.stretch) = match processor {
        // From this size on, ConvNeXt's processor takes the whole image.
        "resnet" => match size.unwrap_or(224) {
            size @ 384.. => (size, size, true),
            size => (
                (size as f64 / own.crop_pct.unwrap_or(0.875)) as usize,
                size,
                false,
            ),
        },
        "vit" => {
            let size = size.unwrap_or(input.image_size);
            (size, size, !matches!(own.size, Some(Size::Shorter { .. })))
        }
        _ => {
            let crop = crop.unwrap_or(input.image_size.min(224));
            let resize = size.unwrap_or(crop * 8 / 7);
            let crop = if own.do_center_crop == Some(false) {
                resize
            } else {
                crop
            };
            (resize, crop, matches!(own.size, Some(Size::Both { .. })))
        }
    };
    let filter = match own
        .resample
        .unwrap_or(if processor == "vit" { 2 } else { 3 })
    {
        2 => "bilinear",
        3 => "bicubic",
        other => return unsupported(format!("Pillow's filter {other}")),
    };
    input.interpolation = filter.parse().expect("both are known");
    if own.do_rescale == Some(false)
        || own
            .rescale_factor
            .is_some_and(|it| (it * 255.0 - 1.0).abs() > 1e-6)
    {
        return unsupported("pixels on another scale than 0 to 1");
    }
    let usual = if processor == "vit" {
        [[0.5; 3]; 2]
    } else {
        [input.mean, input.std]
    };
    [input.mean, input.std] = match own.do_normalize {
        Some(false) => [[0.0; 3], [1.0; 3]],
        _ => [
            own.image_mean.unwrap_or(usual[0]),
            own.image_std.unwrap_or(usual[1]),
        ],
    };
    checked(input)
}

#[cfg(test)]
mod tests {
    use flashover_models::Architecture;
    use serde_json::json;

    use super::*;
    use crate::classifier::ModelCard;

    fn usual() -> InputFormat {
        ModelCard::new(&Architecture::find("resnet18").unwrap(), 2).preprocessing
    }

    fn geometry(input: Result<InputFormat, String>) -> String {
        let input = input.unwrap();
        let how = if input.stretch {
            "stretched"
        } else {
            "cropped"
        };
        format!(
            "{} of {} {how} {}",
            input.image_size, input.resize, input.interpolation
        )
    }

    #[test]
    fn each_processor_gives_its_own_resize_and_crop() {
        let bit =
            json!({"size": {"shortest_edge": 256}, "crop_size": {"height": 224, "width": 224}});
        for (kind, settings, expected) in [
            (
                "resnet",
                json!({"size": 224, "crop_pct": 0.875}),
                "224 of 256 cropped bicubic",
            ),
            (
                "resnet",
                json!({"size": {"shortest_edge": 384}}),
                "384 of 384 stretched bicubic",
            ),
            ("vit", json!({"size": 224}), "224 of 224 stretched bilinear"),
            ("dinov2", bit, "224 of 256 cropped bicubic"),
        ] {
            assert_eq!(
                geometry(of_transformers(kind, &settings, usual())),
                expected
            );
        }
        let timm = json!({"pretrained_cfg": {"crop_pct": 0.95, "crop_mode": "squash"}});
        assert_eq!(
            geometry(of_timm(&timm, usual())),
            "224 of 235 stretched bicubic"
        );
    }

    #[test]
    fn what_cannot_be_done_is_named() {
        for (settings, cause) in [
            (json!({"size": {"height": 224, "width": 448}}), "448×224"),
            (json!({"resample": 1}), "filter 1"),
            (json!({"image_std": [0, 1, 1]}), "out of range"),
            (
                json!({"image_processor_type": "DetrImageProcessor"}),
                "Detr",
            ),
        ] {
            let error = of_transformers("vit", &settings, usual()).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

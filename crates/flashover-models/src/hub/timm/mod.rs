//! timm's models. Its config names a variant, whose shape is in timm's code, and so in ours.

mod convnext;
mod efficientnet;
mod resnet;
mod vit;

use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::{Blueprint, one_of, parse, within};

/// Arguments of a model that leave its arithmetic in evaluation as it is.
const HARMLESS: [&str; 6] = [
    "num_classes",
    "img_size",
    "dynamic_img_size",
    "drop_rate",
    "drop_path_rate",
    "pretrained",
];

#[derive(Deserialize)]
struct Config {
    global_pool: Option<String>,
    #[serde(default)]
    model_args: Map<String, Json>,
    #[serde(default)]
    pretrained_cfg: Input,
}

#[derive(Default, Deserialize)]
struct Input {
    input_size: Option<[usize; 3]>,
}

pub(super) fn read(variant: &str, config: &Json) -> Result<Blueprint, String> {
    let config: Config = parse(config)?;
    let is_known =
        |key: &str| HARMLESS.contains(&key) || ["in_chans", "global_pool"].contains(&key);
    if let Some(key) = config.model_args.keys().find(|key| !is_known(key)) {
        return Err(format!(
            "it is timm's {variant:?} with the argument {key:?}"
        ));
    }
    let [channels, height, width] = config.pretrained_cfg.input_size.unwrap_or([3, 224, 224]);
    one_of(
        "input_size",
        &[channels, height, width],
        &[[3, height, height]],
    )?;
    let given = config.model_args.get("img_size");
    let size = given.map_or(Ok(height), |size| parse(size.get(0).unwrap_or(size)))?;
    within("image size", size, 2048)?;

    let convolutional = (resnet::read(variant, size))
        .or_else(|| convnext::read(variant, size))
        .or_else(|| efficientnet::read(variant, size));
    let (blueprint, pool) = match convolutional {
        Some(blueprint) => (Some(blueprint), "avg"),
        None => (vit::read(variant, size), "token"),
    };
    let blueprint = blueprint.ok_or_else(|| format!("it is timm's {variant:?}"))?;
    one_of(
        "global_pool",
        &config.global_pool.as_deref().unwrap_or(pool),
        &[pool],
    )?;
    // timm records these in every config that it writes.
    for (key, usual) in [("in_chans", Json::from(3)), ("global_pool", pool.into())] {
        if let Some(given) = config.model_args.get(key).filter(|&it| *it != usual) {
            return Err(format!("its `{key}` is {given}"));
        }
    }
    Ok(blueprint)
}

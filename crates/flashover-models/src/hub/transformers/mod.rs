//! transformers' models, under the names that its classes for image classification store. A
//! missing key of a config has transformers' default.

mod resnet;
mod vit;

use serde_json::Value as Json;

use super::Blueprint;

pub(super) fn read(kind: &str, config: &Json) -> Result<Blueprint, String> {
    match kind {
        "resnet" => resnet::read(config),
        "vit" => vit::read(config, vit::Kind::Vit),
        "dinov2" => vit::read(config, vit::Kind::Dinov2),
        _ => Err(format!("its type is {kind:?}")),
    }
}

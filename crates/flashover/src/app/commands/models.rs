//! `models`.

use std::process::ExitCode;

use crate::classifier::Pretrained;
use crate::cli::{Settings, print};
use crate::models::Architecture;
use crate::train::Result;
use clap::Args;
use serde_json::json;

#[derive(Args)]
pub struct Options {}

pub fn run(settings: Settings) -> Result<ExitCode> {
    if settings.wants_config() {
        return settings.print_config();
    }
    let tags = |model| Pretrained::of(model).map(|weights| weights.tag());
    if settings.wants_json() {
        let describe = |model: &'static Architecture| {
            json!({
                "name": model.name(),
                "family": model.family(),
                "image_size": model.image_size(),
                "resize": model.resize(),
                "interpolation": model.interpolation(),
                "pretrained": tags(model).collect::<Vec<_>>(),
            })
        };
        let models: Vec<_> = Architecture::all().iter().map(describe).collect();
        print(json!({ "models": models }))?;
    } else {
        print(format!("{:20}Input  Pretrained, the default first", "Name"))?;
        for model in Architecture::all() {
            let (name, size) = (model.name(), model.image_size());
            let tags = tags(model).collect::<Vec<_>>().join(" ");
            print(format!("{name:20}{size:>5}  {tags}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

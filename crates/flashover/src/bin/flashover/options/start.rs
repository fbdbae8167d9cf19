use clap::Args;
use flashover::classifier::{Pretrained, Weights};
use flashover::cli::{Settings, UsageError};
use flashover::train::Result;
use serde_json::json;

use super::{InputOptions, ModelOptions};
use crate::recipe;

/// The weights that `--weights` or `--pretrained` names.
pub enum Start {
    File(Weights),
    /// Not fetched yet, so that a mistake in the other options costs no download.
    Published(Pretrained),
}

// `--arch` as it was typed, with any tag.
#[derive(Args)]
struct Named {
    #[arg(long)]
    arch: String,
}

impl Start {
    /// Falls back on the architecture and preprocessing of the weights, if any were named.
    pub fn resolve(settings: &mut Settings) -> Result<Option<Self>> {
        recipe::apply_start(settings)?;
        let Named { arch } = settings.get()?;
        if arch.contains('.') {
            settings.fall_back_on(&json!({ "pretrained": true }))?;
        }
        let given: ModelOptions = settings.get()?;
        if let Some(path) = given.weights {
            let weights = ModelOptions::read_weights(settings, &path)?;
            return Ok(Some(Self::File(weights)));
        }
        if !given.pretrained {
            return Ok(None);
        }
        let published = Pretrained::find(&arch)?;
        settings.fall_back_on(&json!({ "arch": arch }))?;
        InputOptions::inherit(settings, &published.card().preprocessing)?;
        Ok(Some(Self::Published(published)))
    }

    pub fn fetch(self) -> Result<Weights> {
        match self {
            Self::File(weights) => Ok(weights),
            Self::Published(published) => published.fetch(),
        }
    }

    /// The weights of a command that cannot do without. `purpose` ends "there are no weights to".
    pub fn require(start: Option<Self>, purpose: &str) -> Result<Weights> {
        let help = "give --weights a checkpoint, a run folder or an export, or give --pretrained";
        let missing = || UsageError::new(format!("there are no weights to {purpose}")).help(help);
        start.ok_or_else(missing)?.fetch()
    }
}

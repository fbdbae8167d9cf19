use std::path::{Path, PathBuf};

use clap::Args;
use flashover::classifier::{ModelCard, Pretrained, Weights};
use flashover::cli::{Settings, UsageError};
use flashover::models::Architecture;
use flashover::train::Result;
use serde_json::json;

use super::InputOptions;

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// An architecture that `models` lists; a tag, as in resnet50.a1_in1k, picks pretrained weights
    #[arg(
        long,
        short,
        visible_alias = "model",
        alias = "model.name",
        value_name = "NAME"
    )]
    #[arg(default_value = "resnet18", value_parser = architecture)]
    pub arch: Architecture,
    /// The number of logits [default: from the weights or DATA, else 1000]
    #[arg(long, value_name = "N", value_parser = classes)]
    pub num_classes: Option<usize>,
    /// A checkpoint, a run folder, an export, or with --arch another tool's weights
    #[arg(long, visible_alias = "pretrained-weights", value_name = "FILE")]
    pub weights: Option<PathBuf>,
    /// Use ImageNet weights, downloaded once, with their own preprocessing; --weights wins
    #[arg(long)]
    pub pretrained: bool,
}

fn architecture(name: &str) -> Result<Architecture> {
    let untagged = name.split('.').next().unwrap_or(name);
    if untagged != name {
        Pretrained::find(name)?;
    }
    Ok(Architecture::find(untagged)?)
}

fn classes(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|n| (1..=1_000_000).contains(n));
    count.ok_or_else(|| "write a whole number from 1 to 1000000".into())
}

impl ModelOptions {
    /// Reads weights, and falls back on the architecture and preprocessing that they carry.
    pub fn read_weights(settings: &mut Settings, path: &Path) -> Result<Weights> {
        let weights = Weights::read(path)?;
        match weights.card() {
            Some(card) => Self::inherit(settings, card, path)?,
            None if settings.is_set("arch") => {}
            None => {
                let cause = format!("{} does not name its architecture", path.display());
                return Err(UsageError::new(cause).help("name it with --arch").into());
            }
        }
        Ok(weights)
    }

    /// Falls back on the `card` of the file at `path`, which `--arch` may not contradict.
    pub fn inherit(settings: &mut Settings, card: &ModelCard, path: &Path) -> Result<()> {
        settings.fall_back_on(&json!({ "arch": card.architecture }))?;
        let (given, saved) = (settings.get::<Self>()?.arch.name(), &card.architecture);
        if given != saved {
            let cause = format!("{} holds a {saved}, not a {given}", path.display());
            let help = "leave out --arch to use the file's";
            return Err(UsageError::new(cause).help(help).into());
        }
        InputOptions::inherit(settings, &card.preprocessing)
    }

    /// The card of a model with fresh weights and the architecture's own preprocessing.
    pub fn blank_card(&self) -> ModelCard {
        ModelCard::new(&self.arch, self.num_classes.unwrap_or(1000))
    }

    /// The card of `weights` that are to be used as they are.
    pub fn card_of(&self, weights: &Weights) -> Result<ModelCard> {
        let head = weights.num_classes(&self.arch)?;
        if let Some(given) = self.num_classes.filter(|&given| given != head) {
            let path = weights.path().display();
            let cause = format!("--num-classes is {given}, but the head in {path} has {head}");
            return Err(UsageError::new(cause).help("leave it out").into());
        }
        let mut card = weights.card().cloned().unwrap_or(self.blank_card());
        card.num_classes = head;
        Ok(card)
    }

    /// The card of a model that is to learn `classes`.
    pub fn card_for(&self, classes: &[String]) -> Result<ModelCard> {
        let (needed, given) = (classes.len(), self.num_classes.unwrap_or(classes.len()));
        if given < needed {
            let cause = format!("--num-classes is {given}, but the data has {needed} classes");
            return Err(UsageError::new(cause).help("leave it out").into());
        }
        let mut card = ModelCard::new(&self.arch, given);
        card.classes = classes.to_vec();
        Ok(card)
    }
}

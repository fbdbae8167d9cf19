use std::path::PathBuf;

use clap::Args;

use crate::classifier::{HubModel, ImageClassifier, MAX_CLASSES, Pretrained};
use crate::models::Architecture;
use crate::train::{Result, bad_input};

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// A name from `flashover models`, a name with a pretrained tag (resnet50.a1_in1k), or a
    /// Hugging Face model (OWNER/NAME or its folder)
    #[arg(
        long,
        short,
        visible_alias = "model",
        alias = "model.name",
        value_name = "NAME"
    )]
    #[arg(default_value = "resnet18", value_parser = arch)]
    arch: String,
    /// The number of classes [default: from the weights or DATA, else 1000]
    #[arg(long, value_name = "N", value_parser = classes)]
    num_classes: Option<usize>,
    /// Load a checkpoint, a run folder, an export, or (with --arch) a PyTorch state dict
    #[arg(long, visible_alias = "pretrained-weights", value_name = "FILE")]
    weights: Option<PathBuf>,
    /// Download and use ImageNet weights and their preprocessing, unless --weights is given
    #[arg(long)]
    pretrained: bool,
    #[command(flatten)]
    classes: ClassesOption,
}

#[derive(Args)]
pub struct ClassesOption {
    /// A file of class names, one per line, in logit order [default: from the weights or DATA]
    #[arg(long, value_name = "FILE")]
    classes: Option<PathBuf>,
    /// Multi-label classification: an image has any number of tags [default: from the weights]
    #[arg(long)]
    multi_label: bool,
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Model")]
pub struct TtaOptions {
    /// Test-time augmentation: average with the flipped image (twice the time)
    #[arg(long)]
    tta: bool,
    /// Also average over diagonal shifts by this much (three times the time); 0 is off
    #[arg(long, value_name = "PIXELS", default_value_t = 0)]
    tta_shift: u16,
}

impl TtaOptions {
    pub fn apply(self, classifier: ImageClassifier) -> ImageClassifier {
        classifier.tta(self.tta).tta_shift(self.tta_shift)
    }

    /// A suffix for the validation's id, since scores with different augmentations are not
    /// comparable.
    pub fn id(self) -> String {
        match (self.tta, self.tta_shift) {
            (false, 0) => String::new(),
            (mirrors, shift) => format!(" views {mirrors} {shift}"),
        }
    }
}

/// Checks the name. A hub model is looked up later, since that may need the network.
fn arch(name: &str) -> Result<String> {
    if !HubModel::is_meant(name) {
        architecture(name)?;
    }
    Ok(name.into())
}

/// The architecture of a name that may have a tag.
pub fn architecture(name: &str) -> Result<Architecture> {
    let untagged = name.split('.').next().unwrap_or(name);
    if untagged != name {
        Pretrained::find(name)?;
    }
    Architecture::find(untagged).map_err(bad_input)
}

fn classes(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|n| (1..=MAX_CLASSES).contains(n));
    count.ok_or_else(|| format!("write a whole number from 1 to {MAX_CLASSES}"))
}

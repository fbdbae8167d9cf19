//! Where a run's first weights come from.

use std::path::{Path, PathBuf};

use flashover::burn::tensor::Device;
use flashover::classifier::{ImageClassifier, ModelCard, Weights};
use flashover::cli::{Settings, UsageError, note};
use flashover::models::Architecture;
use flashover::train::{Checkpoint, Result};

use crate::options::{ModelOptions, Start};

pub enum Origin {
    Scratch,
    Weights(Start),
    /// The trainer loads the weights of the checkpoint that it resumes.
    Resumed(PathBuf, ModelCard),
}

impl Origin {
    pub fn start(settings: &mut Settings) -> Result<Self> {
        Ok(Start::resolve(settings)?.map_or(Self::Scratch, Self::Weights))
    }

    /// Falls back on the settings of the run that saved the checkpoint at `path`.
    pub fn resume(settings: &mut Settings, path: PathBuf) -> Result<Self> {
        let Some(card) = Self::recall(settings, &path)? else {
            let cause = format!("{} is no checkpoint of a classifier's run", path.display());
            let help = "--weights starts a new run from a file's weights";
            return Err(UsageError::new(cause).help(help).into());
        };
        ModelOptions::inherit(settings, &card, &path)?;
        Ok(Self::Resumed(path, card))
    }

    /// Like [`resume`](Self::resume), for a file that may hold nothing but weights.
    pub fn recall(settings: &mut Settings, path: impl AsRef<Path>) -> Result<Option<ModelCard>> {
        let checkpoint = Checkpoint::read(path)?;
        let card = ModelCard::of(&checkpoint);
        let (given, saved) = (
            settings.to_json(),
            card.as_ref().map(|card| card.preprocessing),
        );
        settings.resume_from(&checkpoint, &["val_split", "weights", "pretrained"])?;
        // The saved resize went with the saved crop.
        let size = given["image_size"].as_u64();
        if (size.zip(saved)).is_some_and(|(size, saved)| size != saved.image_size as u64) {
            settings.set("resize", &given["resize"])?;
        }
        Ok(card)
    }

    pub fn build(self, card: ModelCard, device: &Device) -> Result<ImageClassifier> {
        let classifier = ImageClassifier::new(card, device)?;
        match self {
            Self::Scratch => Ok(classifier),
            Self::Weights(start) => transfer(start.fetch()?, classifier),
            Self::Resumed(path, saved) => match difference(&saved, classifier.card()) {
                None => Ok(classifier),
                Some(difference) => {
                    let cause = format!("cannot resume {}: {difference}", path.display());
                    let help = "--weights starts a new run from it, with a new head";
                    Err(UsageError::new(cause).help(help).into())
                }
            },
        }
    }
}

/// Loads `weights` into `classifier`, without their head if it is for other classes.
pub fn transfer(weights: Weights, classifier: ImageClassifier) -> Result<ImageClassifier> {
    let ours = classifier.card();
    let architecture = &Architecture::find(&ours.architecture)?;
    let mut theirs = match weights.card() {
        Some(card) => card.clone(),
        // A backbone may come without any head.
        None => ModelCard::new(architecture, weights.num_classes(architecture).unwrap_or(0)),
    };
    theirs.classes = theirs.classes_as_in(&ours.classes);
    let Some(difference) = difference(&theirs, ours) else {
        return weights.load_into(classifier);
    };
    let path = weights.path().to_owned();
    let classifier = weights.load_backbone_into(classifier)?;
    note(format!(
        "replacing the head of {}: {difference}",
        path.display()
    ));
    Ok(classifier)
}

/// How the classes of a file differ from those of the run, if they do.
fn difference(file: &ModelCard, run: &ModelCard) -> Option<String> {
    let named = !file.classes.is_empty() && !run.classes.is_empty();
    let missing = |card: &ModelCard, from: &ModelCard| {
        let mut classes = card.classes.iter().filter(|_| named);
        classes.find(|class| !from.classes.contains(class)).cloned()
    };
    if let Some(class) = missing(run, file) {
        Some(format!("it lacks the data's class \"{class}\""))
    } else if let Some(class) = missing(file, run) {
        Some(format!(
            "it has the class \"{class}\", which the data lacks"
        ))
    } else if file.num_classes != run.num_classes {
        let (theirs, ours) = (file.num_classes, run.num_classes);
        Some(format!("it has {theirs} classes, not {ours}"))
    } else {
        (named && file.classes != run.classes).then(|| "its classes are in another order".into())
    }
}

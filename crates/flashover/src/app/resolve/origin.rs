//! Where a command's initial weights come from.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;

use super::{Purpose, classes, finetune, history, input, recipe};
use crate::app::options::{LoaderOptions, architecture};
use crate::burn::tensor::Device;
use crate::classifier::{HubModel, ImageClassifier, ModelCard, Pretrained, Weights};
use crate::cli::{Machine, Settings, UsageError, note};
use crate::data::{DataRecord, ImageData, Images, some_of};
use crate::train::{Checkpoint, Result};

/// The options that a resumed run always takes from its checkpoint.
pub const FIXED: [&str; 7] = [
    "val_split",
    "folds",
    "fold",
    "weights",
    "pretrained",
    "classes",
    "fit_head",
];

/// The pixels that a whitening layer is estimated from: those of 5,000 CIFAR images.
const WHITENING_PIXELS: usize = 5000 * 32 * 32;

pub enum Origin {
    Scratch,
    File(Weights),
    /// Not fetched yet, so that a mistake in the other options costs no download.
    Published(Box<dyn FnOnce() -> Result<Weights>>, ModelCard),
    /// The trainer loads the weights of the checkpoint that it resumes.
    Resumed {
        path: PathBuf,
        card: ModelCard,
    },
}

impl Origin {
    /// Reads the checkpoint or the weights that `settings` name, and falls back on what they carry.
    pub(super) fn read(settings: &mut Settings, purpose: Purpose) -> Result<Self> {
        let resumed = match purpose {
            Purpose::Train | Purpose::Evaluate => settings.checkpoint()?,
            _ => None,
        };
        let origin = match resumed {
            Some(path) => Self::resume(settings, path, purpose)?,
            None => Self::start(settings)?,
        };
        if let (Self::File(weights), Purpose::Train) = (&origin, purpose) {
            weights.require_one("training")?;
        }
        match (&origin, origin.card()) {
            (Self::File(weights), None) if !settings.is_set("arch") => {
                let cause = format!(
                    "{} does not name its architecture",
                    weights.path().display()
                );
                return Err(UsageError::new(cause).help("name it with --arch").into());
            }
            (Self::File(weights), Some(card)) => inherit(settings, card, weights.path())?,
            (Self::Resumed { path, .. }, Some(card)) => inherit(settings, card, path)?,
            (_, Some(card)) => input::inherit(settings, &card.preprocessing)?,
            (_, None) if HubModel::is_meant(&arch(settings)) => {
                let model = HubModel::open(&arch(settings))?;
                input::inherit(settings, &model.card().preprocessing)?;
            }
            (_, None) => {}
        }
        Ok(origin)
    }

    fn resume(settings: &mut Settings, path: PathBuf, purpose: Purpose) -> Result<Self> {
        let checkpoint = Checkpoint::read(&path)?;
        if settings.command() == "fit" {
            // The card has the resize that goes with the saved crop, and the names of the classes.
            let resize = settings.read::<usize>("resize");
            settings.resume_from(&checkpoint, &FIXED)?;
            settings.set("resize", &json!(resize))?;
        }
        match (purpose, ModelCard::of(&checkpoint)) {
            (Purpose::Train, Some(card)) => Ok(Self::Resumed { path, card }),
            (Purpose::Train, None) => {
                let cause = format!("{} is no checkpoint of a classifier's run", path.display());
                let help = "--weights starts a new run from a file's weights";
                Err(UsageError::new(cause).help(help).into())
            }
            (_, card) => {
                if card.is_some() {
                    settings.set("classes", &json!(null))?;
                }
                Ok(Self::File(Weights::of(checkpoint, &path)?))
            }
        }
    }

    fn start(settings: &mut Settings) -> Result<Self> {
        let arch = arch(settings);
        let is_of_hub = HubModel::is_meant(&arch);
        let is_tuned = finetune::is_named(settings) && !settings.is_set("weights");
        if arch.contains('.') || is_of_hub || is_tuned || recipe::is_pretrained(settings) {
            settings.fall_back_on(&json!({ "pretrained": true }))?;
        }
        // `export` calls its weights the checkpoint.
        if let Some(path) = settings.path("checkpoint").or(settings.path("weights")) {
            return Ok(Self::File(Weights::read(path)?));
        }
        if !settings.is_on("pretrained") {
            return Ok(Self::Scratch);
        }
        settings.fall_back_on(&json!({ "arch": arch }))?;
        if is_of_hub {
            let model = HubModel::open(&arch)?;
            let card = model.card().clone();
            return Ok(Self::Published(Box::new(move || model.fetch()), card));
        }
        let published = Pretrained::find(&arch)?;
        Ok(Self::Published(
            Box::new(move || published.fetch()),
            published.card(),
        ))
    }

    /// A card for the architecture that `settings` have come to, with unnamed classes.
    pub(super) fn blank(&self, settings: &Settings) -> Result<ModelCard> {
        let (name, classes) = (arch(settings), settings.read("num_classes").unwrap_or(1000));
        let own = match self.card().filter(|card| card.config.is_some()) {
            Some(card) => card.clone(),
            None if HubModel::is_meant(&name) => HubModel::open(&name)?.card().clone(),
            None => return Ok(ModelCard::new(&architecture(&name)?, classes)),
        };
        let mut blank = ModelCard::new(&own.find_architecture()?, classes);
        let decoding = blank.preprocessing.decoding;
        blank.preprocessing = own.preprocessing;
        blank.preprocessing.decoding = decoding;
        Ok(blank)
    }

    /// What the weights say about their model; another tool's say nothing.
    pub fn card(&self) -> Option<&ModelCard> {
        match self {
            Self::Scratch => None,
            Self::File(weights) => weights.card(),
            Self::Published(_, card) | Self::Resumed { card, .. } => Some(card),
        }
    }

    /// The record of the images that these weights have seen, if they have one. `given` is DATA.
    pub fn record(&self, given: Option<(&Path, &ImageData)>) -> Result<Option<DataRecord>> {
        let is_resumed = matches!(self, Self::Resumed { .. });
        match self.card() {
            Some(card) => history::record_of(card, given, is_resumed),
            None => Ok(None),
        }
    }

    pub fn fetch(self) -> Result<Option<Weights>> {
        match self {
            Self::File(weights) => Ok(Some(weights)),
            Self::Published(fetch, _) => fetch().map(Some),
            Self::Scratch | Self::Resumed { .. } => Ok(None),
        }
    }

    /// The model of `card` with all of these weights.
    pub fn load(self, card: ModelCard, machine: &Machine) -> Result<ImageClassifier> {
        self.whole(card, machine.device())?
            .checked_on(machine, false)
    }

    /// The model of `card` with these weights, except for the head.
    pub fn backbone(self, card: ModelCard, machine: &Machine) -> Result<ImageClassifier> {
        let weights = self.fetch()?.context("there are no weights")?;
        let classifier = ImageClassifier::new(card, machine.device())?;
        weights
            .load_backbone_into(classifier)?
            .checked_on(machine, false)
    }

    /// Like [`load`](Self::load), without checking a GPU against the CPU.
    pub fn whole(self, card: ModelCard, device: &Device) -> Result<ImageClassifier> {
        let weights = self.fetch()?;
        let classifier = ImageClassifier::new(card, device)?;
        match weights {
            Some(weights) => weights.load_into(classifier),
            None => Ok(classifier),
        }
    }

    /// [`transfer`](Self::transfer) for training on `images`, which set a new whitening layer.
    pub fn for_training(
        self,
        card: ModelCard,
        machine: &Machine,
        (loading, images): (&LoaderOptions, &Images),
    ) -> Result<ImageClassifier> {
        let (is_new, input) = (matches!(self, Self::Scratch), card.preprocessing);
        let classifier = self.transfer(card, machine)?;
        if !is_new || !classifier.whitens() {
            return Ok(classifier);
        }
        let count = WHITENING_PIXELS.div_ceil(input.image_size.pow(2));
        classifier.whiten(&loading.one_pass(&images.sample(count), &input)?)
    }

    /// The model of `card` with these weights, and a new head if theirs has other classes.
    pub fn transfer(self, card: ModelCard, machine: &Machine) -> Result<ImageClassifier> {
        let (architecture, device) = (card.find_architecture()?, machine.device());
        let reason = classes::why_new_head(&self, &architecture, &card);
        let Some(reason) = reason.filter(|_| !matches!(self, Self::Resumed { .. })) else {
            return self.whole(card, device)?.checked_on(machine, true);
        };
        let weights = self.fetch()?.expect("only weights have a head");
        let (path, dropped) = (weights.path().to_owned(), weights.head_keys(&architecture));
        let classifier = weights.load_backbone_into(ImageClassifier::new(card, device)?)?;
        let dropped = match dropped.is_empty() {
            true => String::new(),
            false => format!("; dropping {}", some_of(dropped.into_iter())),
        };
        note(format!(
            "replacing the head of {}: {reason}{dropped}",
            path.display()
        ));
        classifier.checked_on(machine, true)
    }
}

fn arch(settings: &Settings) -> String {
    settings.read("arch").unwrap_or_default()
}

/// Falls back on the `card` of the file at `path`, which `--arch` may not contradict.
fn inherit(settings: &mut Settings, card: &ModelCard, path: &Path) -> Result<()> {
    settings.fall_back_on(&json!({ "arch": card.architecture }))?;
    let (typed, saved) = (arch(settings), &card.architecture);
    let given = match card.config.is_some() || HubModel::is_meant(&typed) {
        true => typed.as_str(),
        false => architecture(&typed)?.name(),
    };
    if given != saved && !HubModel::may_be_called(given, saved) {
        let cause = format!("{} holds a {saved}, not a {given}", path.display());
        let help = "leave out --arch to use the file's";
        return Err(UsageError::new(cause).help(help).into());
    }
    input::inherit(settings, &card.preprocessing)
}

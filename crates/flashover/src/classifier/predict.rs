//! Classifying images with finished weights.

use std::path::Path;
use std::sync::Arc;

use burn::prelude::*;
use flashover_data::rand::SeedableRng;
use flashover_data::{Image, PixelBatch, SampleRng, ValueRange};
use flashover_train::{Result, bad_input};
use serde::Serialize;

use super::answers::{likely_tags, probabilities};
use super::{ImageClassifier, ModelCard, Weights, pretrained};

/// A trained model together with its preprocessing and class names.
///
/// ```no_run
/// use flashover::classifier::Classifier;
///
/// let prediction = Classifier::load("runs/version_0")?.predict("tulip.jpg")?;
/// for guess in prediction.top(3) {
///     println!("{}: {:.2}", guess.class, guess.probability);
/// }
/// # Ok::<(), flashover::train::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Classifier {
    model: ImageClassifier,
    device: Device,
}

/// What a [`Classifier`] makes of one image.
#[derive(Clone, Debug)]
pub struct Prediction {
    card: Arc<ModelCard>,
    logits: Vec<f32>,
}

/// One class of a [`Prediction`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Guess {
    /// Its place among the logits.
    pub index: usize,
    /// Its name, or its index as text if it has none.
    pub class: String,
    /// The softmax of its logit, or the sigmoid if the model is multi-label.
    pub probability: f32,
}

impl Classifier {
    /// Reads a checkpoint, a run folder, an export or a cross-validation, to predict on the CPU.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::of(Weights::read(path)?)
    }

    /// Fetches the weights that [`Pretrained::find`](super::Pretrained::find) or
    /// [`HubModel::open`](super::HubModel::open) finds, to predict on the CPU.
    pub fn pretrained(name: &str) -> Result<Self> {
        Self::of(pretrained::fetch(name)?)
    }

    fn of(weights: Weights) -> Result<Self> {
        let Some(mut card) = weights.card().cloned() else {
            return Err(bad_input(format!(
                "{} does not name its architecture\n  help: `flashover export --arch NAME` writes a copy that does",
                weights.path().display()
            )));
        };
        let architecture = card.find_architecture()?;
        card.num_classes = weights.num_classes(&architecture)?;
        let device = Device::flex();
        let model = weights.load_into(ImageClassifier::new(card, &device)?)?;
        Ok(Self::new(&model, &device))
    }

    /// Predicts with a copy of `model`, whose weights are on `device`, in evaluation mode.
    pub fn new(model: &ImageClassifier, device: &Device) -> Self {
        Self {
            model: model.valid(),
            device: device.clone().without_autodiff(),
        }
    }

    /// The architecture, classes and preprocessing.
    pub fn card(&self) -> &ModelCard {
        self.model.card()
    }

    /// Classifies an image file, decoded as the training images were. Weights that have seen no
    /// image of more than 8 bits take the range of such an image from the file itself.
    pub fn predict(&self, image: impl AsRef<Path>) -> Result<Prediction> {
        let mut decoding = self.card().preprocessing.decoding;
        if decoding.value_range == ValueRange::Unknown {
            decoding.value_range = ValueRange::of_file(image.as_ref());
        }
        self.predict_image(Image::open_with(image, decoding)?)
    }

    /// Classifies pixels of any size.
    pub fn predict_image(&self, image: Image) -> Result<Prediction> {
        let transform = self.card().preprocessing.transforms().evaluation();
        let crop = transform.apply(image, &mut SampleRng::seed_from_u64(0))?;
        let shape = [1, crop.height(), crop.width(), 3];
        let batch = PixelBatch::new(crop.pixels().into(), shape, vec![0])?;
        Ok(self.predict_batch(&batch)?.remove(0))
    }

    /// Classifies images that are resized and cropped already, as the [`card`](Self::card) says.
    /// Their labels play no part.
    pub fn predict_batch(&self, batch: &PixelBatch) -> Result<Vec<Prediction>> {
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let ([_, height, width, _], side) = (batch.shape(), self.card().preprocessing.image_size);
        if [width, height] != [side, side] {
            return Err(bad_input(format!(
                "the images are {width}×{height}, but the model takes {side}×{side}\n  help: `predict_image` resizes and crops"
            )));
        }
        let logits = self.model.logits(batch, &self.device).into_data();
        let logits: Vec<f32> = logits.iter().collect();
        let prediction = |logits: &[f32]| Prediction {
            card: self.model.setup.card.clone(),
            logits: logits.into(),
        };
        let rows = logits.chunks_exact(self.card().num_classes);
        Ok(rows.map(prediction).collect())
    }

    /// The pooled features of such a batch, row after row.
    pub(crate) fn features(&self, batch: &PixelBatch) -> Result<Vec<f32>> {
        self.model.require_one("used for features")?;
        let features = self.model.features(batch, &self.device);
        Ok(features.into_data().iter().collect())
    }
}

impl Prediction {
    /// The model's output, one value for each class.
    pub fn logits(&self) -> &[f32] {
        &self.logits
    }

    /// The likeliest class.
    pub fn best(&self) -> Guess {
        self.top(1).remove(0)
    }

    /// The `k` likeliest classes, or all if there are fewer. Of equals, the first comes first.
    pub fn top(&self, k: usize) -> Vec<Guess> {
        let probabilities = self.probabilities();
        let mut order: Vec<_> = self.logits.iter().enumerate().collect();
        order.sort_by(|a, b| b.1.total_cmp(a.1));
        let guess = |(index, _)| Guess {
            index,
            class: self.card.class_name(index),
            probability: probabilities[index],
        };
        order.into_iter().take(k).map(guess).collect()
    }

    /// Each class's probability. Those of a multi-label model need not add up to 1.
    pub fn probabilities(&self) -> Vec<f32> {
        probabilities(&self.logits, self.card.multi_label)
    }

    /// What the model says that the image shows, the likeliest first: the tags that are more likely
    /// than not if it is multi-label, and otherwise its one best class.
    pub fn labels(&self) -> Vec<Guess> {
        match self.card.multi_label {
            true => self.top(likely_tags(&self.logits).len()),
            false => self.top(1),
        }
    }
}

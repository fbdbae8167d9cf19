//! Image classification as a [`Task`].

mod accuracy;
mod answers;
mod card;
mod check;
mod export;
mod features;
mod folds;
mod head;
mod history;
mod module;
mod names;
mod predict;
mod pretrained;
mod regression;
mod scores;
mod suspects;
mod tags;
mod views;
mod weights;
mod whitening;

use std::sync::Arc;

use burn::prelude::*;
use flashover_data::PixelBatch;
use flashover_models::Model;
use flashover_nn::device::computes_on_gpu;
use flashover_nn::ops::{
    UploadedImages, add, cross_entropy, normalize_images, scale_scalar, soft_cross_entropy,
};
use flashover_nn::optim::{Optimizers, Sgd};
use flashover_nn::state::StateDict;
use flashover_train::{Event, FromHyperparameters, Output, Result, Scalar, Step, Task, bad_input};

pub(crate) use answers::{Answer, probabilities};
pub use card::{InputFormat, ModelCard};
pub(crate) use card::{MAX_CLASSES, MAX_SIDE};
pub(crate) use features::FeatureCache;
pub(crate) use folds::Folds;
pub use head::HeadFit;
pub(crate) use history::{Format1Run, History};
pub use predict::{Classifier, Guess, Prediction};
pub use pretrained::{HubModel, Pretrained};
pub(crate) use scores::{Kind, Scores, mean, wilson};
pub(crate) use suspects::suspicions;
pub use weights::{ClassOrder, Weights};
pub(crate) use whitening::is_airbench;

/// The name of what [`Task::upload`] leaves for a step.
const IMAGES: &str = "images";
/// Marks the checkpoint of a run that was stopped before its [`HeadFit`] was done.
const UNFITTED_HEAD: &str = "unfitted_head";

/// A model that learns from [`PixelBatch`]es by cross-entropy.
///
/// It logs `train_loss`, `train_top1` and `train_top5`, and the same for `val` and `test`.
/// `train_loss` includes the share of any auxiliary heads. Accuracies are percentages.
/// Its parameters have the names that its model's own library gives them.
///
/// With a [`multi_label`](ModelCard::multi_label) card it learns by binary cross-entropy. It then
/// logs the losses, and `map`, `macro_f1` and `micro_f1` for `val` and `test`.
#[derive(Clone)]
pub struct ImageClassifier {
    model: Model,
    /// The other models of an ensemble, which only evaluates and predicts.
    others: Vec<Model>,
    setup: Setup,
}

/// All of a classifier that is not a tensor.
#[derive(Clone)]
struct Setup {
    card: Arc<ModelCard>,
    heads: &'static [&'static str],
    optimizers: Arc<dyn Fn() -> Optimizers + Send + Sync>,
    label_smoothing: f32,
    class_weights: Option<Arc<[f32]>>,
    views: views::Views,
    keeps_logits: bool,
    automatic_optimization: bool,
    /// The first stage of a fit, until it is done.
    head_fit: Option<HeadFit>,
    /// Cached features, for a frozen backbone and images that are not augmented.
    training_features: Option<Arc<FeatureCache>>,
    validation_features: Option<Arc<FeatureCache>>,
}

impl ImageClassifier {
    /// A freshly initialised model, to be trained by SGD at a rate of 0.1 with momentum 0.9.
    pub fn new(card: ModelCard, device: &Device) -> Result<Self> {
        let architecture = card.find_architecture()?;
        card.check()?;
        let size = card.preprocessing.image_size;
        let architecture = architecture.with_image_size(size).map_err(bad_input)?;
        Ok(Self {
            model: architecture.build(card.num_classes, device),
            others: Vec::new(),
            setup: Setup {
                card: Arc::new(card),
                heads: architecture.heads(),
                optimizers: Arc::new(|| Sgd::new(0.1).momentum(0.9).into()),
                label_smoothing: 0.0,
                class_weights: None,
                views: views::Views::default(),
                keeps_logits: false,
                automatic_optimization: true,
                head_fit: None,
                training_features: None,
                validation_features: None,
            },
        })
    }

    /// Sets what makes the optimizers and their schedules.
    #[must_use]
    pub fn optimizers(mut self, make: impl Fn() -> Optimizers + Send + Sync + 'static) -> Self {
        self.setup.optimizers = Arc::new(make);
        self
    }

    /// Spreads this share of each training target evenly over the classes.
    #[must_use]
    pub fn label_smoothing(mut self, share: f32) -> Self {
        self.setup.label_smoothing = share;
        self
    }

    /// Weighs each training image's loss so that all classes count alike, given how many images
    /// each has. The weights' mean over those images is 1.
    #[must_use]
    pub fn balanced(mut self, counts: &[usize]) -> Self {
        let present = counts.iter().filter(|&&count| count > 0).count();
        let each = counts.iter().sum::<usize>() as f64 / present.max(1) as f64;
        let weight =
            |class: usize| (each / counts.get(class).map_or(1, |&it| it.max(1)) as f64) as f32;
        self.setup.class_weights = Some((0..self.card().num_classes).map(weight).collect());
        self
    }

    /// Turns dropout and stochastic depth off, in training too.
    #[must_use]
    pub fn without_dropout(mut self) -> Self {
        self.model = self.model.without_dropout();
        self
    }

    /// Whether to step the optimizer from [`Task::manual_step`], which gives the same weights.
    #[must_use]
    pub fn manual_optimization(mut self, manual: bool) -> Self {
        self.setup.automatic_optimization = !manual;
        self
    }

    /// The architecture, classes and preprocessing.
    pub fn card(&self) -> &ModelCard {
        &self.setup.card
    }

    /// The model itself, which takes normalised images. Of an ensemble, the first.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The paths of the layers that give logits: the head, and then any auxiliary ones.
    pub fn heads(&self) -> &'static [&'static str] {
        self.setup.heads
    }

    /// Normalises the images on `device` and returns their logits, `[images, classes]`.
    ///
    /// # Panics
    /// If the architecture cannot take images of this size.
    pub fn logits(&self, batch: &PixelBatch, device: &Device) -> Tensor<2> {
        self.classify(self.images(batch, device, &Output::default()))
    }

    /// Like [`logits`](Self::logits), for the pooled features that the head takes.
    pub fn features(&self, batch: &PixelBatch, device: &Device) -> Tensor<2> {
        (self.model).features(self.images(batch, device, &Output::default()))
    }

    fn require_one(&self, participle: &str) -> Result<()> {
        match self.others.is_empty() {
            true => Ok(()),
            false => Err(bad_input(format!(
                "the mean of several models cannot be {participle}"
            ))),
        }
    }

    fn images(&self, batch: &PixelBatch, device: &Device, uploaded: &Output) -> Tensor<4> {
        let InputFormat { mean, std, .. } = self.card().preprocessing;
        match uploaded.find::<UploadedImages>(IMAGES) {
            Some(images) => images.normalize(mean, std),
            None => normalize_images(batch.pixels(), batch.shape(), mean, std, device),
        }
    }

    fn step_logits(&self, batch: &PixelBatch, step: &Step) -> Tensor<2> {
        let cache = self.setup.validation_features.as_deref();
        (self.cached_logits(cache.filter(|_| !self.uses_tta()), batch, step))
            .unwrap_or_else(|| self.classify(self.images(batch, step.device(), step.uploaded())))
    }

    /// Refuses a label that has no logit, so call it before anything else.
    fn check_labels(&self, batch: &PixelBatch) -> Result<()> {
        if batch.is_multi_label() && !self.card().multi_label {
            return Err(bad_input(
                "the images have tags, but the model's card is not `multi_label`",
            ));
        }
        let classes = self.card().num_classes;
        let mut labels = (0..batch.len()).flat_map(|image| batch.tags(image));
        match labels.find(|&&label| label >= classes) {
            Some(label) => Err(bad_input(format!(
                "an image has the label {label}, but the model has {classes} classes"
            ))),
            None => Ok(()),
        }
    }

    /// The cross-entropy, smoothed and weighted if it `is_training`.
    fn loss(&self, batch: &PixelBatch, logits: Tensor<2>, is_training: bool) -> Result<Tensor<1>> {
        self.check_labels(batch)?;
        let (classes, device) = (self.card().num_classes, &logits.device());
        let (smoothing, weights) = match is_training {
            true => (
                self.setup.label_smoothing,
                self.setup.class_weights.as_deref(),
            ),
            false => (0.0, None),
        };
        if self.card().multi_label {
            return Ok(Self::tag_loss(batch, logits, smoothing, weights));
        }
        if !batch.is_mixed() && smoothing == 0.0 && weights.is_none() {
            return Ok(cross_entropy(logits, labels(batch, device)));
        }
        let mut targets = batch.targets(classes, smoothing);
        if let Some(weights) = weights {
            // By the image's own classes. Weighing each target would smooth towards the rare ones.
            let shares = batch.targets(classes, 0.0);
            for (row, shares) in targets.chunks_mut(classes).zip(shares.chunks(classes)) {
                let weight: f32 = shares.iter().zip(weights).map(|(a, b)| a * b).sum();
                row.iter_mut().for_each(|target| *target *= weight);
            }
        }
        let targets = TensorData::new(targets, logits.dims());
        Ok(soft_cross_entropy(
            logits,
            Tensor::from_data(targets, device),
        ))
    }

    /// Each metric of a batch but its loss. Tags have none.
    fn accuracies(&self, batch: &PixelBatch, logits: &Tensor<2>) -> Vec<(&'static str, Scalar)> {
        if self.card().multi_label {
            return Vec::new();
        }
        let percentages = accuracy::top_k(logits.clone(), labels(batch, &logits.device()), [1, 5]);
        ["top1", "top5"].into_iter().zip(percentages).collect()
    }

    fn evaluate(&self, batch: &PixelBatch, step: &mut Step, stage: &str) -> Result<()> {
        let logits = self.step_logits(batch, step);
        let loss = self.loss(batch, logits.clone(), false)?;
        for (name, value) in [("loss", loss.into())]
            .into_iter()
            .chain(self.accuracies(batch, &logits))
        {
            step.log(format!("{stage}_{name}"), value)
                .progress_bar(true);
        }
        self.output_answers(batch, logits, step);
        Ok(())
    }
}

fn labels(batch: &PixelBatch, device: &Device) -> Tensor<1, Int> {
    let labels: Vec<i64> = batch.labels().iter().map(|&label| label as i64).collect();
    Tensor::from_data(&labels[..], device)
}

impl Task for ImageClassifier {
    type Batch = PixelBatch;

    fn training_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<Tensor<1>> {
        self.require_one("trained")?;
        let cache = self.setup.training_features.as_deref();
        let (main, auxiliary) = match self.cached_logits(cache, batch, step) {
            Some(main) => (main, Vec::new()),
            None => {
                let images = self.images(batch, step.device(), step.uploaded());
                let logits = self.model.forward_with_auxiliary(images);
                (logits.main, logits.auxiliary)
            }
        };
        let mut loss = self.loss(batch, main.clone(), true)?;
        let accuracies = self.accuracies(batch, &main);
        for (logits, weight) in auxiliary {
            loss = add(loss, scale_scalar(self.loss(batch, logits, true)?, weight));
        }
        (step.log("train_loss", &loss).on_epoch(true)).progress_bar(true);
        for (name, value) in accuracies {
            (step.log(format!("train_{name}"), value).on_epoch(true)).progress_bar(true);
        }
        Ok(loss)
    }

    /// Outputs the batch's `indices`, a `Vec<usize>`, and `guesses`, a `Tensor<2>` with a row for
    /// each image: the likeliest class, its log-probability, and that of the image's label. A
    /// multi-label model outputs its `logits` in place of `guesses`.
    fn validation_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<()> {
        self.evaluate(batch, step, "val")
    }

    /// Outputs what [`validation_step`](Self::validation_step) does.
    fn test_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<()> {
        self.evaluate(batch, step, "test")
    }

    fn validation_epoch_end(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        self.log_tag_scores("val", outputs, step)
    }

    fn test_epoch_end(&mut self, outputs: &[Vec<Output>], step: &mut Step) -> Result<()> {
        self.log_tag_scores("test", outputs, step)
    }

    /// Outputs `logits`, a `Tensor<2>`.
    fn predict_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<()> {
        let logits = self.step_logits(batch, step);
        step.output("logits", logits);
        Ok(())
    }

    fn upload(batch: &PixelBatch, device: &Device) -> Output {
        let mut uploaded = Output::default();
        if computes_on_gpu(device) {
            let images = UploadedImages::new(batch.pixels(), batch.shape(), device);
            uploaded.insert(IMAGES, images);
        }
        uploaded
    }

    fn configure_optimizers(&self) -> Optimizers {
        (self.setup.optimizers)()
    }

    fn automatic_optimization(&self) -> bool {
        self.setup.automatic_optimization
    }

    fn on_event(&mut self, event: Event, step: &mut Step) -> Result<()> {
        match event {
            Event::FitStart => self.fit_head(step),
            _ => Ok(()),
        }
    }

    fn on_save_checkpoint(&self, extra: &mut StateDict) -> Result<()> {
        if self.setup.head_fit.is_some() {
            (extra.metadata_mut()).insert(UNFITTED_HEAD.into(), "true".into());
        }
        self.card().history.save(extra);
        Ok(())
    }

    fn on_load_checkpoint(&mut self, extra: &StateDict) -> Result<()> {
        if !extra.metadata().contains_key(UNFITTED_HEAD) {
            self.setup.head_fit = None;
        }
        // A run that is resumed has brought its record up to date already.
        if self.card().history == History::Unknown
            && let Some(history) = History::load(extra)
        {
            Arc::make_mut(&mut self.setup.card).history = history;
        }
        Ok(())
    }

    fn hyperparameters(&self) -> Result<Option<serde_json::Value>> {
        Ok(Some(serde_json::to_value(self.card())?))
    }
}

impl FromHyperparameters for ImageClassifier {
    type Hyperparameters = ModelCard;

    fn from_hyperparameters(card: ModelCard, device: &Device) -> Result<Self> {
        Self::new(card, device)
    }
}

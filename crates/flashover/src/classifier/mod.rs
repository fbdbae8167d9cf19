//! Image classification as a [`Task`].

mod accuracy;
mod card;
mod features;
mod head;
mod history;
mod module;
mod names;
mod predict;
mod pretrained;
mod regression;
mod weights;

use std::sync::Arc;

use burn::prelude::*;
use burn::tensor::activation::log_softmax;
use flashover_data::PixelBatch;
use flashover_models::{Architecture, Model};
use flashover_nn::device::is_gpu;
use flashover_nn::ops::{UploadedImages, cross_entropy, normalize_images, soft_cross_entropy};
use flashover_nn::optim::{Optimizers, Sgd};
use flashover_nn::state::StateDict;
use flashover_train::{Event, FromHyperparameters, Output, Result, Scalar, Step, Task, bad_input};

pub use card::{InputFormat, ModelCard};
pub(crate) use features::FeatureCache;
pub use head::HeadFit;
pub(crate) use history::{History, OldRun};
pub use predict::{Classifier, Guess, Prediction};
pub use pretrained::Pretrained;
pub use weights::{ClassOrder, Weights};

/// The name of what [`Task::upload`] leaves for a step.
const IMAGES: &str = "images";
/// Marks the checkpoint of a run that was stopped before its [`HeadFit`] was done.
const UNFITTED_HEAD: &str = "unfitted_head";

/// A model that learns from [`PixelBatch`]es by cross-entropy.
///
/// It logs `train_loss`, `train_top1` and `train_top5`, and the same for `val` and `test`.
/// `train_loss` includes the share of any auxiliary heads. Accuracies are percentages.
/// Its parameters have torchvision's names.
#[derive(Clone)]
pub struct ImageClassifier {
    model: Model,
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
    averages_mirror: bool,
    automatic_optimization: bool,
    /// The first stage of a fit, until it is done.
    head_fit: Option<HeadFit>,
    /// For a frozen backbone, and images whose view does not change.
    training_features: Option<Arc<FeatureCache>>,
    validation_features: Option<Arc<FeatureCache>>,
}

impl ImageClassifier {
    /// A freshly initialised model, to be trained by SGD at a rate of 0.1 with momentum 0.9.
    pub fn new(card: ModelCard, device: &Device) -> Result<Self> {
        let architecture = Architecture::find(&card.architecture).map_err(bad_input)?;
        card.check()?;
        let size = card.preprocessing.image_size;
        let architecture = architecture.with_image_size(size).map_err(bad_input)?;
        Ok(Self {
            model: architecture.build(card.num_classes, device),
            setup: Setup {
                card: Arc::new(card),
                heads: architecture.heads(),
                optimizers: Arc::new(|| Sgd::new(0.1).momentum(0.9).into()),
                label_smoothing: 0.0,
                class_weights: None,
                averages_mirror: false,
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

    /// Test-time augmentation: whether evaluating and predicting average the probabilities of an
    /// image and its mirror image. The logits are then the logarithms of those means.
    #[must_use]
    pub fn tta(mut self, on: bool) -> Self {
        self.setup.averages_mirror = on;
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

    fn classify(&self, images: Tensor<4>) -> Tensor<2> {
        if !self.setup.averages_mirror {
            return self.model.forward(images);
        }
        let [a, b] =
            [images.clone(), images.flip([2])].map(|view| log_softmax(self.model.forward(view), 1));
        // From the larger, so that an unlikely class does not round to a probability of 0.
        let gap = (a.clone() - b.clone()).abs();
        a.max_pair(b) + gap.neg().exp().log1p() - std::f32::consts::LN_2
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
        (self.cached_logits(cache, batch, step))
            .unwrap_or_else(|| self.classify(self.images(batch, step.device(), step.uploaded())))
    }

    /// Refuses a label that has no logit, so call it before anything else.
    fn check_labels(&self, labels: &[usize]) -> Result<()> {
        let classes = self.card().num_classes;
        match labels.iter().find(|&&label| label >= classes) {
            Some(label) => Err(bad_input(format!(
                "an image has the label {label}, but the model has {classes} classes"
            ))),
            None => Ok(()),
        }
    }

    /// The cross-entropy, smoothed and weighted if it `is_training`.
    fn loss(&self, batch: &PixelBatch, logits: Tensor<2>, is_training: bool) -> Result<Tensor<1>> {
        self.check_labels(batch.labels())?;
        let (classes, device) = (self.card().num_classes, &logits.device());
        let (smoothing, weights) = match is_training {
            true => (
                self.setup.label_smoothing,
                self.setup.class_weights.as_deref(),
            ),
            false => (0.0, None),
        };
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

    /// Logs the loss, top-1 and top-5 under `names`, and returns the logits.
    fn evaluate(&self, batch: &PixelBatch, step: &mut Step, names: [&str; 3]) -> Result<Tensor<2>> {
        let logits = self.step_logits(batch, step);
        let loss = self.loss(batch, logits.clone(), false)?;
        let [top1, top5] = accuracies(batch, &logits);
        step.log(names[0], &loss).progress_bar(true);
        step.log(names[1], top1).progress_bar(true);
        step.log(names[2], top5).progress_bar(true);
        Ok(logits)
    }
}

fn labels(batch: &PixelBatch, device: &Device) -> Tensor<1, Int> {
    let labels: Vec<i64> = batch.labels().iter().map(|&label| label as i64).collect();
    Tensor::from_data(&labels[..], device)
}

/// The percentages of top-1 and top-5, which stay on the device.
fn accuracies(batch: &PixelBatch, logits: &Tensor<2>) -> [Scalar; 2] {
    accuracy::top_k(logits.clone(), labels(batch, &logits.device()), [1, 5])
}

impl Task for ImageClassifier {
    type Batch = PixelBatch;

    fn training_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<Tensor<1>> {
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
        let [top1, top5] = accuracies(batch, &main);
        for (logits, weight) in auxiliary {
            loss = loss + self.loss(batch, logits, true)? * weight;
        }
        (step.log("train_loss", &loss).on_epoch(true)).progress_bar(true);
        (step.log("train_top1", top1).on_epoch(true)).progress_bar(true);
        (step.log("train_top5", top5).on_epoch(true)).progress_bar(true);
        Ok(loss)
    }

    /// Outputs the batch's `indices`, a `Vec<usize>`, and `guesses`, a `Tensor<2>` with a row for
    /// each image: the likeliest class, its log-probability, and that of the image's label.
    fn validation_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<()> {
        let logits = self.evaluate(batch, step, ["val_loss", "val_top1", "val_top5"])?;
        let guesses = accuracy::guesses(logits, labels(batch, step.device()));
        step.output("indices", batch.indices().to_vec());
        step.output("guesses", guesses);
        Ok(())
    }

    fn test_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<()> {
        self.evaluate(batch, step, ["test_loss", "test_top1", "test_top5"])?;
        Ok(())
    }

    /// Outputs `logits`, a `Tensor<2>`.
    fn predict_step(&self, batch: &PixelBatch, step: &mut Step) -> Result<()> {
        let logits = self.step_logits(batch, step);
        step.output("logits", logits);
        Ok(())
    }

    fn upload(batch: &PixelBatch, device: &Device) -> Output {
        let mut uploaded = Output::default();
        if is_gpu(device) {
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

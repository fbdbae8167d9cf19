//! The first stage of fine-tuning: the head alone, on the features of the backbone as it is.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use burn::prelude::*;
use flashover_data::{Loader, Pass, PixelBatch};
use flashover_nn::state::{StateDict, parameter_names};
use flashover_train::{Result, Step, bad_input};
use serde::{Deserialize, Serialize};

use super::regression::{Examples, Regression};
use super::{FeatureCache, ImageClassifier, accuracy};

/// Fits a classifier's head to convergence, as logistic regression on frozen features.
///
/// [`ImageClassifier::head_first`] has a fit begin with it. The features of all the images are
/// held in memory.
#[derive(Clone)]
pub struct HeadFit {
    loader: Loader<PixelBatch>,
    decay: Option<f64>,
    cache: Option<Arc<FeatureCache>>,
}

impl HeadFit {
    /// On the training images that `loader` yields, which should be an evaluation loader.
    pub fn new(loader: Loader<PixelBatch>) -> Self {
        Self {
            loader,
            decay: None,
            cache: None,
        }
    }

    /// The L2 penalty, for features that are centred and scaled to a mean square length of 1.
    /// Without it, cross-validation on the same images chooses one.
    #[must_use]
    pub fn decay(mut self, decay: f64) -> Self {
        self.decay = Some(decay);
        self
    }

    /// Also stores the features in `cache`, for training on the same images.
    pub(crate) fn cache_features(self, cache: Option<Arc<FeatureCache>>) -> Self {
        Self { cache, ..self }
    }
}

/// What a rank tells the others after each of its batches.
#[derive(Serialize, Deserialize)]
enum Message {
    /// The images' indices and classes, and their features in Base64.
    Batch(Vec<usize>, Vec<Vec<usize>>, String),
    Done,
    Interrupted,
}

/// An image's index, label or tags, and features.
type Row = (usize, Vec<usize>, Vec<f32>);

impl ImageClassifier {
    /// Has the next fit begin by fitting the head. It logs `train_loss`, `train_top1` and
    /// `train_top5` for that, and a run that is stopped meanwhile repeats it when it resumes.
    ///
    /// It fails for SqueezeNet, whose head takes no pooled features.
    pub fn head_first(mut self, fit: HeadFit) -> Result<Self> {
        if self.model.head().is_none() {
            return Err(bad_input(format!(
                "the head of {} takes no pooled features, so it cannot be fitted on them",
                self.card().architecture
            )));
        }
        self.setup.head_fit = Some(fit);
        Ok(self)
    }

    pub(super) fn fit_head(&mut self, step: &mut Step) -> Result<()> {
        let Some(fit) = self.setup.head_fit.clone() else {
            return Ok(());
        };
        let Some(rows) = self.valid().gather_features(&fit, step)? else {
            return Ok(());
        };
        // The trainer gives the other ranks the weights of the first.
        let decay = match step.rank() {
            0 => self.solve(rows, fit.decay, step)?,
            _ => None,
        };
        if let Some(decay) = step.gather_ranks(decay)?[0] {
            step.record_choice("head_decay", decay);
            self.setup.head_fit = None;
        }
        Ok(())
    }

    /// Each rank computes its shard, and rank 0 gathers them all. `None` if a signal interrupts it.
    fn gather_features(&self, fit: &HeadFit, step: &Step) -> Result<Option<Vec<Row>>> {
        let device = step.device().clone().without_autodiff();
        let pass = Pass::evaluation().shard(step.rank(), step.world_size());
        let (mut batches, mut rows) = (fit.loader.iter(pass), Vec::new());
        loop {
            let own = match batches.next().transpose()? {
                _ if step.is_interrupted() => Message::Interrupted,
                None => Message::Done,
                Some(loaded) => {
                    self.features_message(&loaded.batch, fit.cache.as_deref(), &device)?
                }
            };
            let mut is_done = true;
            for message in step.gather_ranks(own)? {
                match message {
                    Message::Interrupted => return Ok(None),
                    Message::Done => {}
                    Message::Batch(indices, labels, text) => {
                        is_done = false;
                        if step.rank() == 0 {
                            rows.extend(rows_of(indices, labels, &text)?);
                        }
                    }
                }
            }
            if is_done {
                rows.sort_by_key(|row: &Row| row.0);
                return Ok(Some(rows));
            }
        }
    }

    fn features_message(
        &self,
        batch: &PixelBatch,
        cache: Option<&FeatureCache>,
        device: &Device,
    ) -> Result<Message> {
        self.check_labels(batch)?;
        let values = match cache {
            Some(cache) => cache.of(self, batch, device),
            None => self.features(batch, device).into_data().iter().collect(),
        };
        if !values.iter().all(|value: &f32| value.is_finite()) {
            return Err(bad_input("the weights give features that are not finite"));
        }
        let bytes: Vec<u8> = values.into_iter().flat_map(f32::to_le_bytes).collect();
        let text = BASE64_STANDARD.encode(bytes);
        Ok(Message::Batch(
            batch.indices().into(),
            (0..batch.len())
                .map(|image| batch.tags(image).into())
                .collect(),
            text,
        ))
    }

    /// Returns the decay that it has used, unless a signal has cut it short.
    fn solve(
        &mut self,
        rows: Vec<Row>,
        decay: Option<f64>,
        step: &mut Step,
    ) -> Result<Option<f64>> {
        if rows.is_empty() {
            return Err(bad_input("there are no images to fit the head on"));
        }
        let [weight, bias] = ["weight", "bias"].map(|part| format!("{}.{part}", self.heads()[0]));
        let card = self.setup.card.clone();
        let examples = Examples {
            labels: rows.iter().map(|row| row.1.clone()).collect(),
            features: rows.into_iter().flat_map(|row| row.2).collect(),
            weights: match &self.setup.class_weights {
                Some(weights) => weights.to_vec(),
                None => vec![1.0; card.num_classes],
            },
            are_tags: card.multi_label,
        };
        let labels = Vec::from_iter(examples.labels.iter().flatten().map(|&label| label as i64));
        let regression = Regression::new(examples, parameter_names(self).contains(&bias));
        let Some(solution) = regression.fit(decay, &|| step.is_interrupted())? else {
            return Ok(None);
        };

        let mut head = StateDict::default();
        head.insert(weight, solution.weight);
        (solution.bias.into_iter()).for_each(|values| head.insert(&bias, values));
        head.load_part(self)?;
        step.log("train_loss", solution.loss).progress_bar(true);
        if !card.multi_label {
            let labels = Tensor::from_data(&labels[..], &solution.logits.device());
            let [top1, top5] = accuracy::top_k(solution.logits, labels, [1, 5]);
            step.log("train_top1", top1).progress_bar(true);
            step.log("train_top5", top5).progress_bar(true);
        }
        Ok(Some(solution.decay))
    }
}

fn rows_of(indices: Vec<usize>, labels: Vec<Vec<usize>>, text: &str) -> Result<Vec<Row>> {
    let bytes = BASE64_STANDARD.decode(text)?;
    let features = (bytes.chunks(bytes.len() / indices.len()))
        .map(|row| Vec::from_iter(row.as_chunks().0.iter().copied().map(f32::from_le_bytes)));
    let rows = indices.into_iter().zip(labels).zip(features);
    Ok(rows
        .map(|((index, label), row)| (index, label, row))
        .collect())
}

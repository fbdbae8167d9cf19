//! A model's prediction for each image of an evaluation, beside its label.

use burn::prelude::*;
use flashover_data::PixelBatch;
use flashover_train::{Output, Result, Step};

use super::{ImageClassifier, accuracy, labels};

#[derive(Clone, Debug, Default)]
pub(crate) struct Answer {
    /// The image's index in its loader.
    pub index: usize,
    /// Its label, or its tags.
    pub classes: Vec<usize>,
    /// The likeliest class, unless the model gives tags or its logits are not numbers.
    pub guess: Option<usize>,
    /// Of the guess, and of the label.
    pub log_probabilities: [f32; 2],
    /// Only kept where they are needed: for tags, for two classes, or on request.
    pub logits: Vec<f32>,
}

impl ImageClassifier {
    /// Has evaluation steps output their logits, however many classes there are.
    pub(crate) fn keeping_logits(mut self, keeps: bool) -> Self {
        self.setup.keeps_logits = keeps;
        self
    }

    pub(super) fn output_answers(&self, batch: &PixelBatch, logits: Tensor<2>, step: &mut Step) {
        let card = self.card();
        let classes = Vec::from_iter((0..batch.len()).map(|image| batch.tags(image).to_vec()));
        step.output("indices", batch.indices().to_vec());
        step.output("classes", classes);
        if card.multi_label || card.num_classes == 2 || self.setup.keeps_logits {
            step.output("logits", logits.clone());
        }
        if !card.multi_label {
            let guesses = accuracy::guesses(logits, labels(batch, step.device()));
            step.output("guesses", guesses);
        }
    }
}

impl Answer {
    /// Gathers the answers in the `outputs` of all ranks, sorted by image. Every rank must call it.
    pub fn gather(outputs: &[Vec<Output>], step: &Step) -> Result<Vec<Self>> {
        let mut own = Vec::new();
        for output in outputs.iter().flatten() {
            let indices = output.get::<Vec<usize>>("indices")?;
            // As bits, since JSON has no NaN.
            let rows = |name| -> Result<Vec<Vec<u32>>> {
                let Some(tensor) = output.find::<Tensor<2>>(name) else {
                    return Ok(vec![Vec::new(); indices.len()]);
                };
                let data = tensor.clone().try_into_data()?;
                let bits: Vec<_> = data.iter().map(f32::to_bits).collect();
                Ok(bits.chunks(tensor.dims()[1]).map(Into::into).collect())
            };
            let classes = output.get::<Vec<Vec<usize>>>("classes")?.iter().cloned();
            let numbers = rows("guesses")?.into_iter().zip(rows("logits")?);
            own.extend(indices.iter().copied().zip(classes).zip(numbers));
        }
        let mut all = step.all_gather(own)?.concat();
        all.sort_unstable();
        let answers = all.into_iter().map(|((index, classes), (guess, logits))| {
            let guess = <[u32; 3]>::try_from(guess).map(|bits| bits.map(f32::from_bits));
            let [guess, of_guess, of_label] = guess.unwrap_or([f32::NAN; 3]);
            Self {
                index,
                classes,
                guess: (!of_label.is_nan()).then_some(guess as usize),
                log_probabilities: [of_guess, of_label],
                logits: logits.into_iter().map(f32::from_bits).collect(),
            }
        });
        Ok(answers.collect())
    }

    pub fn has(&self, class: usize) -> bool {
        self.classes.contains(&class)
    }

    /// The likeliest class, or the tags that are more likely than not.
    pub fn guesses(&self, is_multi_label: bool) -> Vec<usize> {
        match is_multi_label {
            true => likely_tags(&self.logits),
            false => self.guess.into_iter().collect(),
        }
    }
}

pub(super) fn likely_tags(logits: &[f32]) -> Vec<usize> {
    (0..logits.len()).filter(|&tag| logits[tag] > 0.0).collect()
}

/// The softmax of `logits`, or for tags the sigmoid of each.
pub(crate) fn probabilities(logits: &[f32], is_multi_label: bool) -> Vec<f32> {
    let logits = logits.iter().copied().map(f64::from);
    if is_multi_label {
        return logits
            .map(|it| (1.0 + (-it).exp()).recip() as f32)
            .collect();
    }
    let largest = logits.clone().fold(f64::MIN, f64::max);
    let weights = logits.map(|logit| (logit - largest).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| (weight / total) as f32).collect()
}

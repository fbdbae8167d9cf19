//! Multi-label classification, by binary cross-entropy.

use burn::prelude::*;
use burn::tensor::activation::log_sigmoid;
use flashover_data::PixelBatch;
use flashover_train::{Output, Result, Step};

use super::scores::Kind;
use super::{Answer, ImageClassifier, Scores};

/// The mean over all logits. `positive` and `negative` weight the two terms of each.
pub(super) fn binary_cross_entropy(
    logits: Tensor<2>,
    [positive, negative]: [Tensor<2>; 2],
) -> Tensor<1> {
    (log_sigmoid(logits.clone()) * positive + log_sigmoid(logits.neg()) * negative)
        .mean()
        .neg()
}

impl ImageClassifier {
    /// As PyTorch's `BCEWithLogitsLoss`, with `weights` for its `pos_weight`.
    pub(super) fn tag_loss(
        batch: &PixelBatch,
        logits: Tensor<2>,
        smoothing: f32,
        weights: Option<&[f32]>,
    ) -> Tensor<1> {
        let (shape, device) = (logits.dims(), logits.device());
        let mut positive = batch.targets(shape[1], 0.0);
        (positive.iter_mut()).for_each(|it| *it += smoothing * (0.5 - *it));
        let negative = positive.iter().map(|it| 1.0 - it).collect();
        let weights = weights.unwrap_or_default().iter().cycle();
        (positive.iter_mut().zip(weights)).for_each(|(it, weight)| *it *= weight);
        let targets =
            [positive, negative].map(|it| Tensor::from_data(TensorData::new(it, shape), &device));
        binary_cross_entropy(logits, targets)
    }

    /// Weighs the loss of each tag so that the `images` with it count as much as those without,
    /// given how many have each.
    #[must_use]
    pub fn balanced_tags(mut self, counts: &[usize], images: usize) -> Self {
        let weight = |tag: usize| {
            let count = counts.get(tag).copied().unwrap_or(0);
            images.saturating_sub(count).max(1) as f32 / count.max(1) as f32
        };
        self.setup.class_weights = Some((0..self.card().num_classes).map(weight).collect());
        self
    }

    /// mAP and F1 cannot be averaged over batches, so they are computed at the end of the pass.
    pub(super) fn log_tag_scores(
        &self,
        stage: &str,
        outputs: &[Vec<Output>],
        step: &mut Step,
    ) -> Result<()> {
        if !self.card().multi_label {
            return Ok(());
        }
        for (loader, own) in outputs.chunks(1).enumerate() {
            let scores = Scores::without_bootstrap(&Answer::gather(own, step)?, self.card());
            let Kind::Tags { map, micro_f1, .. } = scores.kind else {
                unreachable!("the card is for tags")
            };
            let suffix = match outputs.len() {
                1 => String::new(),
                _ => format!("/dataloader_idx_{loader}"),
            };
            for (name, value) in [
                ("map", map),
                ("macro_f1", scores.macro_f1),
                ("micro_f1", micro_f1),
            ] {
                (step.log(format!("{stage}_{name}{suffix}"), value))
                    .progress_bar(name != "macro_f1");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_loss_and_its_gradient_are_pytorchs() {
        let cases: Vec<Value> =
            serde_json::from_str(include_str!("../../tests/golden/tag_loss.json")).unwrap();
        assert!(!cases.is_empty());
        for case in cases {
            let floats =
                |key: &str| -> Vec<f32> { serde_json::from_value(case[key].clone()).unwrap() };
            let labels: Vec<usize> = serde_json::from_value(case["labels"].clone()).unwrap();
            let (weights, count) = (floats("weights"), labels.len());
            let batch = PixelBatch::new(vec![0; 3 * count], [count, 1, 1, 3], labels).unwrap();
            let data = TensorData::new(floats("logits"), [count, weights.len()]);
            let logits = Tensor::<2>::from_data(data, &Device::flex().autodiff()).require_grad();
            let smoothing = case["smoothing"].as_f64().unwrap() as f32;
            let loss = ImageClassifier::tag_loss(&batch, logits.clone(), smoothing, Some(&weights));
            let gradient = logits.grad(&loss.backward()).unwrap().into_data();
            let found = gradient.iter::<f32>().chain([loss.into_scalar::<f32>()]);
            for (found, expected) in found.zip(floats("gradient_and_loss")) {
                assert!(
                    (found - expected).abs() <= 1e-6 + 1e-5 * expected.abs(),
                    "{found} {expected}"
                );
            }
        }
    }
}

//! Softmax cross-entropy.

use rayon::prelude::*;

/// What each row of logits should have predicted.
#[derive(Clone, Copy, Debug)]
pub enum Targets<'a> {
    /// One class for each row.
    Classes(&'a [usize]),
    /// One weight for each logit.
    Probabilities(&'a [f32]),
}

/// The mean loss over the rows of `[rows, classes]`, and its gradient with respect to the logits.
pub fn cross_entropy(logits: &[f32], classes: usize, targets: Targets) -> (f32, Vec<f32>) {
    let rows = logits.len() / classes;
    let share = (rows as f32).recip();
    let mut grad = logits.to_vec();
    let of_row = |(row, grad): (usize, &mut [f32])| {
        let logits = &logits[row * classes..][..classes];
        let largest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        grad.iter_mut()
            .for_each(|logit| *logit = (*logit - largest).exp());
        let sum: f64 = grad.iter().copied().map(f64::from).sum();
        let log_sum = sum.ln();
        let surprise = |logit: f32| log_sum - f64::from(logit - largest);
        match targets {
            Targets::Classes(labels) => {
                grad.iter_mut().for_each(|grad| *grad *= share / sum as f32);
                grad[labels[row]] -= share;
                surprise(logits[labels[row]])
            }
            Targets::Probabilities(all) => {
                let weights = &all[row * classes..][..classes];
                let scale = weights.iter().sum::<f32>() / sum as f32;
                for (grad, weight) in grad.iter_mut().zip(weights) {
                    *grad = (*grad * scale - weight) * share;
                }
                // A class that a logit of minus infinity rules out costs nothing unless it is right.
                let terms = weights.iter().zip(logits);
                terms
                    .filter(|(weight, _)| **weight != 0.0)
                    .map(|(&weight, &logit)| f64::from(weight) * surprise(logit))
                    .sum()
            }
        }
    };
    let tasks = grad.par_chunks_mut(classes).enumerate();
    let losses: Vec<f64> = tasks.with_min_len(8192 / classes).map(of_row).collect();
    ((losses.iter().sum::<f64>() / rows as f64) as f32, grad)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, random};

    fn reference(logits: &[f32], classes: usize, weights: &[f32]) -> (f64, Vec<f64>) {
        let rows = (logits.len() / classes) as f64;
        let (mut loss, mut grad) = (0.0, Vec::new());
        for (logits, weights) in logits.chunks(classes).zip(weights.chunks(classes)) {
            let sum: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
            let mass = f64::from(weights.iter().sum::<f32>());
            for (&logit, &weight) in logits.iter().zip(weights) {
                let probability = f64::from(logit).exp() / sum;
                loss -= f64::from(weight) * probability.ln() / rows;
                grad.push((probability * mass - f64::from(weight)) / rows);
            }
        }
        (loss, grad)
    }

    #[test]
    fn a_class_that_is_ruled_out_costs_nothing() {
        let logits = [0.0, f32::NEG_INFINITY, 0.0];
        for targets in [
            Targets::Classes(&[0]),
            Targets::Probabilities(&[1.0, 0.0, 0.0]),
        ] {
            let (loss, grad) = cross_entropy(&logits, 3, targets);
            assert_close(&[loss], &[2f64.ln()]);
            assert_close(&grad, &[-0.5, 0.0, 0.5]);
        }
    }

    #[test]
    fn classes_and_probabilities_match_the_reference() {
        for (rows, classes) in [(1, 1), (3, 7), (33, 1001)] {
            // Large enough that a plain `exp` overflows in f32.
            let logits: Vec<_> = random(rows * classes, 1)
                .iter()
                .map(|x| x * 5.0 + 100.0)
                .collect();
            let labels: Vec<_> = (0..rows).map(|row| row * 5 % classes).collect();
            let is_label = |i: usize| f32::from(labels[i / classes] == i % classes);
            let one_hot: Vec<_> = (0..logits.len()).map(is_label).collect();
            let soft: Vec<_> = random(logits.len(), 2).iter().map(|x| x.abs()).collect();
            let cases = [
                (Targets::Classes(&labels), &one_hot),
                (Targets::Probabilities(&soft), &soft),
            ];
            for (targets, weights) in cases {
                let (loss, grad) = cross_entropy(&logits, classes, targets);
                let (expected_loss, expected_grad) = reference(&logits, classes, weights);
                assert_close(&[loss], &[expected_loss]);
                assert_close(&grad, &expected_grad);
            }
        }
    }
}

//! How a batch's logits compare with its labels.

use burn::tensor::activation::log_softmax;
use burn::tensor::{Int, Tensor};
use flashover_nn::ops::{count_top_k, scale_scalar};
use flashover_train::Scalar;

/// For each row of `logits`: the likeliest class, its log-probability, and that of the label.
pub(super) fn guesses(logits: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<2> {
    let guess = logits.clone().argmax(1).float();
    let log_probabilities = log_softmax(logits, 1);
    let of_guess = log_probabilities.clone().max_dim(1);
    let of_label = log_probabilities.gather(1, labels.unsqueeze_dim(1));
    Tensor::cat(vec![guess, of_guess, of_label], 1)
}

/// For each of `ks`, the percentage of rows of `logits` whose label is among the `k` largest.
pub(super) fn top_k<const N: usize>(
    logits: Tensor<2>,
    labels: Tensor<1, Int>,
    ks: [usize; N],
) -> [Scalar; N] {
    let rows = logits.dims()[0] as f64;
    count_top_k(logits, labels, ks).map(|right| Scalar::from(scale_scalar(right, 100.0)) / rows)
}

#[cfg(test)]
mod tests {
    use burn::tensor::{Device, Tensor};

    use super::guesses;

    fn top_k(logits: &[f32], labels: &[i32], k: usize) -> f64 {
        let device = Device::flex();
        let logits = Tensor::<1>::from_data(logits, &device).reshape([labels.len() as isize, -1]);
        let [percentage] = super::top_k(logits, Tensor::from_data(labels, &device), [k]);
        percentage.read()
    }

    #[test]
    fn the_guess_is_the_first_of_the_largest_logits() {
        let (device, ln) = (Device::flex(), f32::ln);
        let logits = [[ln(1.0), ln(2.0), ln(2.0)], [ln(6.0), ln(1.0), ln(3.0)]];
        let labels = Tensor::from_data([2, 1], &device);
        let rows = guesses(Tensor::from_data(logits, &device), labels).into_data();
        let expected = [1.0, ln(0.4), ln(0.4), 0.0, ln(0.6), ln(0.1)];
        let errors = rows.iter::<f32>().zip(expected).map(|(a, b)| (a - b).abs());
        assert_eq!(errors.filter(|&error| error < 1e-6).count(), 6);
    }

    #[test]
    fn a_label_counts_once_it_is_among_the_largest_logits() {
        let logits = [0.1, 0.7, 0.2, 0.5, 0.3, 0.2];
        let accuracies = [1, 2, 3, 5].map(|k| top_k(&logits, &[1, 2], k));
        assert_eq!(accuracies, [50.0, 50.0, 100.0, 100.0]);
    }

    #[test]
    fn a_model_that_cannot_tell_classes_apart_is_right_by_chance_only() {
        assert_eq!(top_k(&[0.0; 16], &[0, 1, 2, 3], 1), 25.0);
    }

    #[test]
    fn a_nan_is_never_right() {
        assert_eq!(top_k(&[f32::NAN, 0.0, f32::NAN, 1.0], &[0, 1], 5), 0.0);
    }
}

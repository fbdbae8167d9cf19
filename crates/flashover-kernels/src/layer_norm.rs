//! Layer norm over the last axis.

use rayon::prelude::*;

use crate::channels::Period;
use crate::math::sum_of;
use crate::{Isa, NormGrads};

/// The parameters of a layer norm.
#[derive(Clone, Copy, Debug)]
pub struct LayerNorm<'a> {
    /// One factor for each channel.
    pub weight: &'a [f32],
    /// What is added to the variance.
    pub epsilon: f32,
}

impl LayerNorm<'_> {
    /// A row's mean, and one over its standard deviation. The row is in cache by now, so the
    /// backward pass measures them again.
    #[inline(always)]
    fn moments(self, row: &[f32]) -> (f32, f32) {
        let mean = sum_of(row, row, |x, _| x) / row.len() as f32;
        let variance = sum_of(row, row, |x, _| (x - mean) * (x - mean)) / row.len() as f32;
        (mean, (variance + self.epsilon).sqrt().recip())
    }

    /// The output for `[rows, channels]`.
    pub fn forward(self, isa: Isa, input: &[f32], bias: &[f32]) -> Vec<f32> {
        // SAFETY: the loop covers `out`.
        unsafe {
            Period::of_rows(self.weight.len(), input.len()).map(
                isa,
                input.len(),
                #[inline(always)]
                |_, start, out| {
                    let len = out.len();
                    let (x, weight, bias) =
                        (&input[start..][..len], &self.weight[..len], &bias[..len]);
                    let (mean, inverse_std) = self.moments(x);
                    for i in 0..len {
                        out[i].write((x[i] - mean) * inverse_std * weight[i] + bias[i]);
                    }
                },
            )
        }
    }

    /// Turns the output's gradient into the input's, and returns the parameters'.
    pub fn backward(self, isa: Isa, input: &[f32], grad: &mut [f32]) -> NormGrads {
        assert_eq!(input.len(), grad.len());
        let period = Period::of_rows(self.weight.len(), input.len());
        let of_task = |(input, grad): (&[f32], &mut [f32])| {
            let mut both = vec![0.0; 2 * period.len];
            let (sums, dots) = both.split_at_mut(period.len);
            isa.vectorize(
                #[inline(always)]
                || {
                    for (x, grad) in input.chunks(period.len).zip(grad.chunks_mut(period.len)) {
                        self.backward_row(x, grad, sums, dots);
                    }
                },
            );
            both
        };
        let tasks = input
            .par_chunks(period.task_len())
            .zip(grad.par_chunks_mut(period.task_len()));
        let totals = period.total_pairs(&tasks.map(of_task).collect::<Vec<_>>());
        let [bias, weight] = totals.map(|all| all.into_iter().map(|it| it as f32).collect());
        NormGrads { weight, bias }
    }

    #[inline(always)]
    fn backward_row(self, x: &[f32], grad: &mut [f32], sums: &mut [f32], dots: &mut [f32]) {
        let len = x.len();
        let (grad, sums, dots) = (&mut grad[..len], &mut sums[..len], &mut dots[..len]);
        let (weight, (mean, inverse_std)) = (&self.weight[..len], self.moments(x));
        for i in 0..len {
            sums[i] += grad[i];
            dots[i] += grad[i] * (x[i] - mean) * inverse_std;
            grad[i] *= weight[i];
        }
        let level = sum_of(grad, grad, |grad, _| grad) / len as f32;
        let slope = sum_of(grad, x, |grad, x| grad * (x - mean)) * inverse_std.powi(2) / len as f32;
        for i in 0..len {
            grad[i] = (grad[i] - level - (x[i] - mean) * slope) * inverse_std;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, numeric_gradient, on_every_isa, random, to_f64};

    fn reference(input: &[f64], weight: &[f64], bias: &[f64]) -> Vec<f64> {
        let of_row = |row: &[f64]| {
            let mean = row.iter().sum::<f64>() / row.len() as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64;
            let output =
                |c: usize| (row[c] - mean) / (variance + 1e-3).sqrt() * weight[c] + bias[c];
            (0..row.len()).map(output).collect::<Vec<_>>()
        };
        input.chunks(weight.len()).flat_map(of_row).collect()
    }

    #[test]
    fn output_and_gradients_match_the_reference() {
        for [rows, channels] in [[1, 1], [3, 5], [2, 16], [7, 49], [40, 1027]] {
            let [input, grad] = [1, 2].map(|seed| random(rows * channels, seed));
            let [weight, bias] = [3, 4].map(|seed| random(channels, seed));
            let [x, w, b] = [&input, &weight, &bias].map(|values| to_f64(values));
            let weight_grad = numeric_gradient(&w, &grad, |w| reference(&x, w, &b));
            let bias_grad = numeric_gradient(&b, &grad, |b| reference(&x, &w, b));
            // Rows are independent, so the last one stands for all.
            let last = (rows - 1) * channels;
            let input_grad = numeric_gradient(&x[last..], &grad[last..], |x| reference(x, &w, &b));
            let norm = LayerNorm {
                weight: &weight,
                epsilon: 1e-3,
            };
            on_every_isa(|isa| {
                assert_close(&norm.forward(isa, &input, &bias), &reference(&x, &w, &b));
                let mut grad = grad.clone();
                let grads = norm.backward(isa, &input, &mut grad);
                assert_close(&grads.weight, &weight_grad);
                assert_close(&grads.bias, &bias_grad);
                assert_close(&grad[last..], &input_grad);
            });
        }
    }
}

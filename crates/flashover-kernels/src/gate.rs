//! Scaling each channel of each image, as squeeze-excite, layer scale and stochastic depth do.

use rayon::prelude::*;

use crate::Isa;
use crate::channels::Period;

/// One factor for each image and channel.
#[derive(Clone, Copy, Debug)]
pub struct Gate<'a> {
    /// `[images, channels]`
    pub factors: &'a [f32],
    /// The length of a row of `factors`.
    pub channels: usize,
}

impl Gate<'_> {
    fn image_len(self, len: usize) -> usize {
        assert!(len.is_multiple_of(self.factors.len()));
        (len / self.factors.len().max(1) * self.channels).max(1)
    }

    /// `input * factors + residual`
    pub fn forward(self, isa: Isa, input: &[f32], residual: Option<&[f32]>) -> Vec<f32> {
        assert!(residual.is_none_or(|residual| residual.len() == input.len()));
        let (period, image_len) = (
            Period::new(self.channels, input.len()),
            self.image_len(input.len()),
        );
        let mut output = Vec::with_capacity(input.len());
        let images = output.spare_capacity_mut()[..input.len()].par_chunks_mut(image_len);
        images.enumerate().for_each(|(image, output)| {
            let factors = period.repeat(|c| self.factors[image * self.channels + c]);
            period.write(
                isa,
                output,
                #[inline(always)]
                |_, start, out| {
                    let (len, start) = (out.len(), image * image_len + start);
                    let (x, factors) = (&input[start..][..len], &factors[..len]);
                    if let Some(residual) = residual {
                        let residual = &residual[start..][..len];
                        for i in 0..len {
                            out[i].write(x[i] * factors[i] + residual[i]);
                        }
                    } else {
                        for i in 0..len {
                            out[i].write(x[i] * factors[i]);
                        }
                    }
                },
            );
        });
        // SAFETY: the images cover the output, and both loops cover each of their periods.
        unsafe { output.set_len(input.len()) };
        output
    }

    /// The gradient of the factors. That of the input is [`Gate::forward`] of `grad`.
    pub fn factor_grad(self, isa: Isa, input: &[f32], grad: &[f32]) -> Vec<f32> {
        assert_eq!(input.len(), grad.len());
        let (period, image_len) = (
            Period::new(self.channels, input.len()),
            self.image_len(input.len()),
        );
        let of_image = |(input, grad): (&[f32], &[f32])| {
            let mut sums = vec![0.0; period.len];
            isa.vectorize(
                #[inline(always)]
                || {
                    for (input, grad) in input.chunks(period.len).zip(grad.chunks(period.len)) {
                        for ((sum, x), grad) in sums.iter_mut().zip(input).zip(grad) {
                            *sum += x * grad;
                        }
                    }
                },
            );
            let totals = period.total(std::iter::once(&sums[..]));
            totals.into_iter().map(|total| total as f32)
        };
        let images = input.par_chunks(image_len).zip(grad.par_chunks(image_len));
        images.flat_map_iter(of_image).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, on_every_isa, random};

    #[test]
    fn output_and_gradient_match_a_plain_loop() {
        for [images, pixels, channels] in [[1, 1, 1], [3, 5, 7], [2, 1201, 33]] {
            let [input, other] = [1, 2].map(|seed| random(images * pixels * channels, seed));
            let factors = random(images * channels, 3);
            let (mut scaled, mut added) = (Vec::new(), Vec::new());
            let mut sums = vec![0.0; factors.len()];
            for (i, (&x, &other)) in input.iter().zip(&other).enumerate() {
                let at = i / (pixels * channels) * channels + i % channels;
                scaled.push(f64::from(x * factors[at]));
                added.push(scaled[i] + f64::from(other));
                sums[at] += f64::from(x * other);
            }
            let gate = Gate {
                factors: &factors,
                channels,
            };
            on_every_isa(|isa| {
                assert_close(&gate.forward(isa, &input, None), &scaled);
                assert_close(&gate.forward(isa, &input, Some(&other)), &added);
                assert_close(&gate.factor_grad(isa, &input, &other), &sums);
            });
        }
    }
}

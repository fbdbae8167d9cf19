//! Group norm: for each image, a batch norm whose moments are shared within groups of channels.

use rayon::prelude::*;

use crate::channels::Period;
use crate::{Activation, Isa, MomentGrad, Moments, Norm, NormGrads};

/// The parameters of a group norm over `[images, pixels, channels]`.
#[derive(Clone, Copy, Debug)]
pub struct GroupNorm<'a> {
    /// The length of the first axis.
    pub images: usize,
    /// Equal runs of neighbouring channels, each with its own moments in each image.
    pub groups: usize,
    /// One factor for each channel.
    pub weight: &'a [f32],
    /// What is added to the variance.
    pub epsilon: f32,
}

impl GroupNorm<'_> {
    /// Values in one image, or 1 for an empty input, which then has no chunks.
    fn image_len(self, input: &[f32]) -> usize {
        let channels = self.weight.len();
        assert!(channels > 0 && channels.is_multiple_of(self.groups));
        assert!(input.len().is_multiple_of(self.images * channels));
        input.len().checked_div(self.images).unwrap_or(0).max(1)
    }

    /// Channels in one group.
    fn group_len(self) -> usize {
        self.weight.len() / self.groups
    }

    fn norm_of(self, isa: Isa, image: &[f32], bias: &[f32]) -> Norm {
        let len = self.group_len();
        let mut moments = Moments::of(isa, image, self.weight.len());
        let groups = (moments.mean.chunks_mut(len)).zip(moments.variance.chunks_mut(len));
        for (means, variances) in groups {
            let mean = means.iter().copied().map(f64::from).sum::<f64>() / len as f64;
            let square = |c: usize| f64::from(variances[c]) + (f64::from(means[c]) - mean).powi(2);
            let variance = (0..len).map(square).sum::<f64>() / len as f64;
            means.fill(mean as f32);
            variances.fill(variance as f32);
        }
        Norm::new(
            &moments,
            [self.weight, bias],
            self.epsilon.into(),
            Activation::Identity,
        )
    }

    /// The output.
    pub fn forward(self, isa: Isa, input: &[f32], bias: &[f32]) -> Vec<f32> {
        assert_eq!(bias.len(), self.weight.len());
        let image_len = self.image_len(input);
        let mut output = Vec::with_capacity(input.len());
        let images = output.spare_capacity_mut()[..input.len()].par_chunks_mut(image_len);
        images
            .zip(input.par_chunks(image_len))
            .for_each(|(out, image)| {
                let (norm, period) = (
                    self.norm_of(isa, image, bias),
                    Period::new(bias.len(), image_len),
                );
                let (scale, shift, _) = norm.affine();
                let [scale, shift] = [scale, shift].map(|of| period.repeat(|c| of[c]));
                period.write(
                    isa,
                    out,
                    #[inline(always)]
                    |_, start, out| {
                        let len = out.len();
                        let (x, scale, shift) =
                            (&image[start..][..len], &scale[..len], &shift[..len]);
                        for i in 0..len {
                            out[i].write(x[i] * scale[i] + shift[i]);
                        }
                    },
                );
            });
        // SAFETY: the images cover the output, and the loop covers each of their periods.
        unsafe { output.set_len(input.len()) };
        output
    }

    /// Turns the output's gradient into the input's, and returns the parameters'.
    pub fn backward(self, isa: Isa, input: &[f32], grad: &mut [f32]) -> NormGrads {
        assert_eq!(input.len(), grad.len());
        let (image_len, channels) = (self.image_len(input), self.weight.len());
        // No gradient depends on the bias.
        let bias = vec![0.0; channels];
        let of_image = |(image, grad): (&[f32], &mut [f32])| {
            let norm = self.norm_of(isa, image, &bias);
            let grads = norm.backward(isa, image, grad, false);
            let mut moment_grad = MomentGrad::new(channels);
            moment_grad.add(&norm, &grads, image_len / channels);
            moment_grad.average_groups(self.group_len());
            moment_grad.apply(isa, image, 0..channels, grad);
            [grads.weight, grads.bias].concat()
        };
        let images = input
            .par_chunks(image_len)
            .zip(grad.par_chunks_mut(image_len));
        let partial: Vec<_> = images.map(of_image).collect();
        let totals = Period::of_rows(channels, input.len()).total_pairs(&partial);
        let [weight, bias] = totals.map(|all| all.into_iter().map(|it| it as f32).collect());
        NormGrads { weight, bias }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{assert_close, numeric_gradient, on_every_isa, random, seeded, to_f64};

    /// Large, so that a group of one or two values still has a gradient to compare.
    const EPSILON: f32 = 0.125;

    fn reference(
        [images, groups]: [usize; 2],
        x: &[f64],
        weight: &[f64],
        bias: &[f64],
    ) -> Vec<f64> {
        let (channels, image_len) = (weight.len(), x.len() / images);
        let mut members = vec![Vec::new(); images * groups];
        for i in 0..x.len() {
            members[i / image_len * groups + i % channels / (channels / groups)].push(i);
        }
        let mut output = vec![0.0; x.len()];
        for group in members {
            let count = group.len() as f64;
            let mean = group.iter().map(|&i| x[i]).sum::<f64>() / count;
            let variance = group.iter().map(|&i| (x[i] - mean).powi(2)).sum::<f64>() / count;
            let std = (variance + f64::from(EPSILON)).sqrt();
            for i in group {
                output[i] = (x[i] - mean) / std * weight[i % channels] + bias[i % channels];
            }
        }
        output
    }

    fn check([images, pixels, groups, group_len]: [usize; 4]) {
        let channels = groups * group_len;
        let [mut input, grad] = [1, 2].map(|seed| random(images * pixels * channels, seed));
        let [weight, bias, means] = [3, 4, 5].map(|seed| random(channels, seed));
        (input.iter_mut().zip(means.iter().cycle())).for_each(|(x, mean)| *x += mean);
        let ([x, w, b], size) = (
            [&input, &weight, &bias].map(|it| to_f64(it)),
            [images, groups],
        );
        let expected = reference(size, &x, &w, &b);
        let weight_grad = numeric_gradient(&w, &grad, |w| reference(size, &x, w, &b));
        let bias_grad = numeric_gradient(&b, &grad, |b| reference(size, &x, &w, b));
        // Each slope costs two whole passes, so a large input has only some of them checked.
        let step = x.len().div_ceil(100);
        let sample = |all: &[f32]| all.iter().copied().step_by(step).collect::<Vec<_>>();
        let input_grad = numeric_gradient(&to_f64(&sample(&input)), &grad, |moved| {
            let mut x = x.clone();
            (x.iter_mut().step_by(step).zip(moved)).for_each(|(x, moved)| *x = *moved);
            reference(size, &x, &w, &b)
        });
        let norm = GroupNorm {
            images,
            groups,
            weight: &weight,
            epsilon: EPSILON,
        };
        on_every_isa(|isa| {
            assert_close(&norm.forward(isa, &input, &bias), &expected);
            let mut grad = grad.clone();
            let grads = norm.backward(isa, &input, &mut grad);
            assert_close(&grads.weight, &weight_grad);
            assert_close(&grads.bias, &bias_grad);
            assert_close(&sample(&grad), &input_grad);
        });
    }

    #[test]
    fn one_pixel_and_several_tasks_an_image_match_the_reference() {
        for shape in [[1, 1, 1, 1], [3, 1, 2, 5], [2, 5501, 2, 3]] {
            check(shape);
        }
    }

    #[test]
    fn an_empty_input_gives_no_output_and_zero_gradients() {
        for images in [0, 2] {
            let norm = GroupNorm {
                images,
                groups: 1,
                weight: &[1.0; 2],
                epsilon: EPSILON,
            };
            on_every_isa(|isa| {
                assert!(norm.forward(isa, &[], &[0.0; 2]).is_empty());
                let grads = norm.backward(isa, &[], &mut []);
                assert_eq!([grads.weight, grads.bias], [[0.0; 2]; 2]);
            });
        }
    }

    proptest! {
        #![proptest_config(seeded(24))]

        #[test]
        fn any_shape_matches_the_reference(shape in [1..4usize, 1..20, 1..6, 1..19]) {
            check(shape);
        }
    }
}

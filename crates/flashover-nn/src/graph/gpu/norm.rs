//! Batch norm with its residual and activation, layer norm and group norm.

use std::sync::Arc;

use burn::tensor::{Tensor, TensorData};
use flashover_kernels::JointBatch;

use super::activation::{apply, input_grad};
use super::{Call, Done, Gpu, as_rows, channel_sums, flat, given, widen};
use crate::graph::op::{BIAS, BatchNorm, INPUT, RESIDUAL, Statistics, WEIGHT, unbiased};
use crate::parallel::Joint;

/// What a batch norm takes each channel's mean and variance to be.
struct Moments {
    mean: Tensor<1>,
    variance: Tensor<1>,
    source: Source,
}

/// What moments were measured on. The input's gradient flows through them unless they are fixed.
enum Source {
    Fixed,
    Input,
    Joint(Arc<Joint>),
}

impl Gpu {
    /// Those of `input`, or of all replicas' inputs, with the number of pixels that they cover.
    fn measure(&self, input: Tensor<4>) -> (Moments, usize) {
        let pixels = pixels(&input);
        let mean = channel_sums(input.clone()) / pixels;
        let variance = channel_sums((input - mean.clone()).square()) / pixels;
        let own = Moments {
            mean: flat(mean),
            variance: flat(variance),
            source: Source::Input,
        };
        let joined = self.replica.as_ref().and_then(|replica| {
            let [mean, variance] =
                [&own.mean, &own.variance].map(|it| it.to_data().iter().collect());
            let own = flashover_kernels::Moments { mean, variance };
            Joint::measure(replica, &own, pixels as usize)
        });
        let Some((joint, moments)) = joined else {
            return (own, pixels as usize);
        };
        let upload = |values: Vec<f32>| Tensor::from_data(&values[..], &self.device);
        let pixels = joint.pixels;
        let joined = Moments {
            mean: upload(moments.mean),
            variance: upload(moments.variance),
            source: Source::Joint(joint),
        };
        (joined, pixels)
    }

    /// The moments that `op` uses for `input`. A batch's update the running statistics.
    fn moments(&self, op: &BatchNorm, input: &Tensor<4>) -> Moments {
        let Statistics {
            mean,
            variance,
            batches,
            momentum,
            ..
        } = &*op.statistics;
        match op.uses_batch.then(|| self.measure(input.clone())) {
            Some((batch, pixels @ 2..)) => {
                let (share, factor) = (*momentum, momentum * unbiased(pixels));
                mean.update(|old| old * (1.0 - share) + batch.mean.clone() * share);
                variance.update(|old| old * (1.0 - share) + batch.variance.clone() * factor);
                batches.update(|count| count + 1);
                batch
            }
            _ => Moments {
                mean: mean.get(),
                variance: variance.get(),
                source: Source::Fixed,
            },
        }
    }

    pub(super) fn batch_norm(&self, mut call: Call, op: &BatchNorm) -> Done {
        let (input, residual) = (call.take::<4>(INPUT), call.maybe::<4>(RESIDUAL));
        let [weight, bias] = [WEIGHT, BIAS].map(|place| call.take::<1>(place).unsqueeze::<4>());
        let (moments, activation) = (self.moments(op, &input), op.activation);
        let (mean, variance) = (
            moments.mean.unsqueeze::<4>(),
            moments.variance.unsqueeze::<4>(),
        );
        let inverse_std = (variance + op.statistics.epsilon).sqrt().recip();
        let scale = weight * inverse_std.clone();
        let normed = (input.clone() - mean.clone()) * scale.clone() + bias.clone();
        let has_residual = residual.is_some();
        let output = apply(activation, residual.into_iter().fold(normed, Tensor::add));
        let (input, kept) = (
            self.round(input),
            has_residual.then(|| self.round(output.clone())),
        );
        call.done(output, move |grad| {
            let (pixels, centred) = (pixels(&grad), widen(input) - mean);
            let known = kept.map_or_else(|| centred.clone() * scale.clone() + bias, widen);
            let grad = input_grad(activation, known, grad);
            let standard = centred * inverse_std;
            let of_bias = channel_sums(grad.clone());
            let of_weight = channel_sums(grad.clone() * standard.clone());
            let sums = [of_weight.clone(), of_bias.clone()];
            let means = match &moments.source {
                Source::Fixed => None,
                Source::Input => Some(sums.map(|sum| sum / pixels)),
                Source::Joint(joint) => Some(average(joint, sums)),
            };
            let direct = match means {
                Some([slope, level]) => grad.clone() - (standard * slope + level),
                None => grad.clone(),
            };
            [direct * scale, of_weight, of_bias, grad].map(given)
        })
    }

    pub(super) fn layer_norm(&self, mut call: Call, epsilon: f32) -> Done {
        let input = call.take_as(INPUT, as_rows(&call.node.shape));
        let parameters = [WEIGHT, BIAS].map(|place| call.take::<1>(place).unsqueeze());
        let mean = |rows: Tensor<3>| rows.mean_dim(2);
        self.standardize(&call, input, parameters, epsilon, (mean, channel_sums))
    }

    pub(super) fn group_norm(&self, mut call: Call, groups: usize, epsilon: f32) -> Done {
        let [images, pixels, channels] = as_rows(&call.node.shape);
        let len = channels / groups;
        let input = call.take_as(INPUT, [images, pixels, groups, len]);
        let parameters = [WEIGHT, BIAS].map(|place| call.take_as(place, [1, 1, groups, len]));
        let mean = |values: Tensor<4>| values.mean_dim(1).mean_dim(3);
        let sums = |values: Tensor<4>| values.sum_dim(0).sum_dim(1);
        self.standardize(&call, input, parameters, epsilon, (mean, sums))
    }

    /// A norm by the statistics that `mean` takes. `sums` gives one sum for each parameter.
    fn standardize<const D: usize>(
        &self,
        call: &Call,
        input: Tensor<D>,
        [weight, bias]: [Tensor<D>; 2],
        epsilon: f32,
        (mean, sums): (Reduce<D>, Reduce<D>),
    ) -> Done {
        let centred = input.clone() - mean(input);
        let inverse_std = (mean(centred.clone().square()) + epsilon).sqrt().recip();
        let standard = centred * inverse_std.clone();
        let output = standard.clone() * weight.clone() + bias;
        let standard = self.round(standard);
        call.done(output, move |grad| {
            let standard = widen(standard);
            let (of_weight, of_bias) = (sums(grad.clone() * standard.clone()), sums(grad.clone()));
            let grad = grad * weight;
            let along = mean(grad.clone() * standard.clone());
            let of_input = (grad.clone() - mean(grad) - standard * along) * inverse_std;
            [of_input, of_weight, of_bias].map(given)
        })
    }
}

type Reduce<const D: usize> = fn(Tensor<D>) -> Tensor<D>;

/// The means over the pixels of `joint`, from this replica's `sums` for each channel.
fn average(joint: &Joint, sums: [Tensor<4>; 2]) -> [Tensor<4>; 2] {
    let both = Tensor::cat(sums.into(), 0);
    let mut values: Vec<f64> = both.to_data().iter().collect();
    joint.average(&mut values);
    let values = TensorData::new(values, both.shape()).convert::<f32>();
    let means = Tensor::<4>::from_data(values, &both.device());
    [0, 1].map(|index| means.clone().narrow(0, index, 1))
}

fn pixels(images: &Tensor<4>) -> f64 {
    images.dims()[..3].iter().product::<usize>() as f64
}

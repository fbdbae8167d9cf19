//! Batch norm with its residual and activation, and layer norm.

use std::sync::Arc;

use burn::tensor::{Tensor, TensorData};
use flashover_kernels::{Activation, JointBatch};

use super::activation::{apply, input_grad};
use super::node::{Node, composed, given};
use super::{channel_sums, flat, narrow, widen};
use crate::parallel::Joint;

/// What a batch norm takes each channel's mean and variance to be.
pub(crate) struct Moments {
    pub mean: Tensor<1>,
    pub variance: Tensor<1>,
    pub source: Source,
}

/// What moments were measured on. The input's gradient flows through them unless they are fixed.
pub(crate) enum Source {
    Fixed,
    Input,
    Joint(Arc<Joint>),
}

impl Moments {
    pub(crate) fn of(input: Tensor<4>) -> Self {
        let input = input.without_autodiff();
        let (mean, variance) = composed("batch_moments", input, |input| {
            let pixels = pixels(&input);
            let mean = channel_sums(input.clone()) / pixels;
            let variance = channel_sums((input - mean.clone()).square()) / pixels;
            (flat(mean), flat(variance))
        });
        Self {
            mean,
            variance,
            source: Source::Input,
        }
    }

    /// Those of all replicas' inputs if statistics are shared, and the pixels that they cover.
    pub(crate) fn joined(self, pixels: usize) -> (Self, usize) {
        let read = |vector: &Tensor<1>| vector.to_data().iter().collect();
        let own = || flashover_kernels::Moments {
            mean: read(&self.mean),
            variance: read(&self.variance),
        };
        let Some((joint, moments)) = Joint::measure(own, pixels) else {
            return (self, pixels);
        };
        let upload = |values: Vec<f32>| Tensor::from_data(&values[..], &self.mean.device());
        let pixels = joint.pixels;
        let joined = Self {
            mean: upload(moments.mean),
            variance: upload(moments.variance),
            source: Source::Joint(joint),
        };
        (joined, pixels)
    }
}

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

/// `activation(norm(input) + residual)`. With a residual, the output must tell the gradient.
pub(crate) fn batch_norm(
    input: Tensor<4>,
    [weight, bias]: [Tensor<1>; 2],
    residual: Option<Tensor<4>>,
    (moments, epsilon): (Moments, f64),
    activation: Activation,
) -> Tensor<4> {
    let mut node = Node::new("batch_norm");
    let input = node.operand(input);
    let [weight, bias] = [weight, bias].map(|vector| node.operand(vector).unsqueeze::<4>());
    let residual = node.optional(residual);
    node.run(|| {
        let mean = moments.mean.unsqueeze::<4>();
        let inverse_std = (moments.variance + epsilon).sqrt().recip().unsqueeze::<4>();
        let scale = weight * inverse_std.clone();
        let normed = (input.clone() - mean.clone()) * scale.clone() + bias.clone();
        let has_residual = residual.is_some();
        let output = apply(activation, residual.into_iter().fold(normed, Tensor::add));
        let (input, kept) = (narrow(input), has_residual.then(|| narrow(output.clone())));
        (output, move |grad: Tensor<4>| {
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
            [
                given(direct * scale),
                given(flat(of_weight)),
                given(flat(of_bias)),
                has_residual.then_some(grad).and_then(given),
            ]
        })
    })
}

pub(crate) fn layer_norm<const D: usize>(
    input: Tensor<D>,
    [weight, bias]: [Tensor<1>; 2],
    epsilon: f32,
) -> Tensor<D> {
    let mut node = Node::new("layer_norm");
    let input = node.operand(input);
    let [weight, bias] = [weight, bias].map(|vector| node.operand(vector).unsqueeze::<D>());
    let row_mean = |rows: Tensor<D>| rows.mean_dim(D - 1);
    node.run(|| {
        let centred = input.clone() - row_mean(input);
        let inverse_std = (row_mean(centred.clone().square()) + epsilon)
            .sqrt()
            .recip();
        let standard = centred * inverse_std.clone();
        let output = standard.clone() * weight.clone() + bias;
        let standard = narrow(standard);
        (output, move |grad: Tensor<D>| {
            let standard = widen(standard);
            let of_weight = channel_sums(grad.clone() * standard.clone());
            let of_bias = channel_sums(grad.clone());
            let grad = grad * weight;
            let along = row_mean(grad.clone() * standard.clone());
            let of_input = (grad.clone() - row_mean(grad) - standard * along) * inverse_std;
            [
                given(of_input),
                given(flat(of_weight)),
                given(flat(of_bias)),
                None,
            ]
        })
    })
}

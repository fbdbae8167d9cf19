//! Convolution and linear layers.

use burn::backend::Dispatch;
use burn::backend::ops::ModuleOps;
use burn::tensor::Tensor;
use burn::tensor::module::{conv2d, conv2d_weight_backward};
use burn::tensor::ops::ConvOptions;
use flashover_kernels::Conv;

use super::node::{Node, given};
use super::{channel_sums, flat, narrow, widen};
use crate::ops::{to_channels_first, to_channels_last};

/// Burn's convolution is channels-last behind a channels-first API, so the permutations of the
/// images copy nothing.
pub(crate) fn convolve(
    geometry: Conv,
    input: Tensor<4>,
    weight: Tensor<4>,
    bias: Option<Tensor<1>>,
) -> Tensor<4> {
    let mut node = Node::new("conv").macs(geometry.macs());
    let (input, weight) = (node.operand(input), node.operand(weight));
    let bias = node.optional(bias);
    let [wants_input, wants_weight, wants_bias, _] = node.wanted();
    let options = ConvOptions::new(
        geometry.stride,
        geometry.padding,
        geometry.dilation,
        geometry.groups,
    );
    node.run(|| {
        let input = to_channels_first(narrow(input));
        let weight = narrow(weight).permute([3, 2, 0, 1]);
        let product = conv2d(input.clone(), weight.clone(), None, options.clone());
        let output = plus_bias(to_channels_last(product), bias);
        (output, move |grad: Tensor<4>| {
            let of_bias = wants_bias.then(|| flat(channel_sums(grad.clone())));
            let grad = to_channels_first(grad.cast(input.dtype()));
            let of_weight = wants_weight.then(|| {
                let [input, weight, grad] = [&input, &weight, &grad].map(Tensor::clone);
                widen(conv2d_weight_backward(input, weight, grad, options.clone()))
                    .permute([2, 3, 1, 0])
            });
            let of_input = wants_input.then(|| {
                let [input, weight, grad] = [input, weight, grad].map(Tensor::into_dispatch);
                let of_input = Dispatch::conv2d_x_backward(input, weight, grad, options);
                widen(to_channels_last(Tensor::from_dispatch(of_input)))
            });
            [
                of_input.and_then(given),
                of_weight.and_then(given),
                of_bias.and_then(given),
                None,
            ]
        })
    })
}

pub(crate) fn linear<const D: usize>(
    input: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
) -> Tensor<D> {
    let ([ins, outs], input_shape) = (weight.dims(), input.dims());
    let rows = input.shape().num_elements() / ins;
    let mut output_shape = input_shape;
    output_shape[D - 1] = outs;
    let mut node = Node::new("linear").macs(rows * ins * outs);
    let (input, weight) = (node.operand(input), node.operand(weight));
    let bias = node.optional(bias);
    let [wants_input, wants_weight, wants_bias, _] = node.wanted();
    node.run(|| {
        let (input, weight) = (narrow(input).reshape([rows, ins]), narrow(weight));
        let output = plus_bias(input.clone().matmul(weight.clone()), bias);
        (output.reshape(output_shape), move |grad: Tensor<D>| {
            let of_bias = wants_bias.then(|| flat(channel_sums(grad.clone())));
            let grad = grad.cast(input.dtype()).reshape([rows, outs]);
            let of_weight = wants_weight.then(|| widen(input.transpose().matmul(grad.clone())));
            let of_input = wants_input.then(|| widen(grad.matmul(weight.transpose())));
            [
                of_input.and_then(|rows| given(rows.reshape(input_shape))),
                of_weight.and_then(given),
                of_bias.and_then(given),
                None,
            ]
        })
    })
}

fn plus_bias<const D: usize>(product: Tensor<D>, bias: Option<Tensor<1>>) -> Tensor<D> {
    match bias {
        Some(bias) => widen(product) + bias.unsqueeze(),
        None => widen(product),
    }
}

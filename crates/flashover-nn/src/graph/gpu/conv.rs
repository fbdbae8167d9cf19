//! Convolution, its transpose, and linear layers.
//!
//! Burn's convolution is channels-last behind a channels-first API, so the permutations of the
//! images copy nothing.

use burn::backend::Dispatch;
use burn::backend::ops::ModuleOps;
use burn::tensor::Tensor;
use burn::tensor::module::{conv2d, conv2d_weight_backward};
use burn::tensor::ops::ConvOptions;

use super::{Call, Done, Gpu, as_rows, channel_sums, given, places, widen};
use crate::graph::op::{BIAS, INPUT, WEIGHT, Window};
use crate::ops::{to_channels_first, to_channels_last};

/// A convolution's three products. They take channels first, and give channels last.
struct Products {
    weight: Tensor<4>,
    window: Window,
    options: ConvOptions<2>,
}

impl Products {
    fn output(&self, input: Tensor<4>) -> Tensor<4> {
        let output = conv2d(input, self.weight.clone(), None, self.options.clone());
        widen(to_channels_last(output))
    }

    /// Burn only looks at the shape of `input`.
    fn input_grad(&self, input: Tensor<4>, grad: Tensor<4>) -> Tensor<4> {
        let [input, weight, grad] = [input, self.weight.clone(), grad].map(Tensor::into_dispatch);
        let of_input = Dispatch::conv2d_x_backward(input, weight, grad, self.options.clone());
        widen(to_channels_last(Tensor::from_dispatch(of_input)))
    }

    fn weight_grad(&self, input: Tensor<4>, grad: Tensor<4>) -> Tensor<4> {
        if self.window.groups > 1 {
            return self.grouped_weight_grad(to_channels_last(input), to_channels_last(grad));
        }
        let grad = conv2d_weight_backward(input, self.weight.clone(), grad, self.options.clone());
        widen(grad).permute([2, 3, 1, 0])
    }

    /// Tap by tap, in `f32`. Burn's kernel for groups has a few hundred threads each add millions
    /// of terms, in the type of its operands.
    fn grouped_weight_grad(&self, input: Tensor<4>, grad: Tensor<4>) -> Tensor<4> {
        let ([outs, ins, down, across], window) = (self.weight.dims(), self.window);
        let ([images, height, width, _], [top, left]) = (grad.dims(), window.padding);
        let [_, rows, columns, channels] = input.dims();
        let padded = [images, rows + 2 * top, columns + 2 * left, channels];
        let inside = [
            0..images,
            top..top + rows,
            left..left + columns,
            0..channels,
        ];
        let padded = Tensor::<4>::zeros(padded, &input.device()).slice_assign(inside, widen(input));
        let by_group =
            |it: Tensor<4>, len: usize| it.reshape([images, height * width, window.groups, len]);
        let grad = by_group(widen(grad), outs / window.groups);
        let under = |axis: usize, tap: usize, len: usize| {
            let all = (0..len).map(|at| at * window.stride[axis] + tap * window.dilation[axis]);
            places(all, &grad.device())
        };
        let of_tap = |tap: usize| {
            let seen = padded.clone().select(1, under(0, tap / across, height));
            let seen = by_group(seen.select(2, under(1, tap % across, width)), ins);
            // Each image on its own first, so that there are many threads.
            let sums = match ins {
                1 => (seen * grad.clone()).sum_dim(0).sum_dim(1),
                _ => {
                    let sums = seen
                        .permute([0, 2, 3, 1])
                        .matmul(grad.clone().swap_dims(1, 2));
                    sums.sum_dim(0).swap_dims(1, 2)
                }
            };
            sums.reshape([1, ins, outs])
        };
        Tensor::cat((0..down * across).map(of_tap).collect(), 0).reshape([down, across, ins, outs])
    }
}

impl Gpu {
    fn products(&self, call: &mut Call, window: Window) -> Products {
        Products {
            weight: self.round(call.take::<4>(WEIGHT)).permute([3, 2, 0, 1]),
            window,
            options: ConvOptions::new(
                window.stride,
                window.padding,
                window.dilation,
                window.groups,
            ),
        }
    }

    pub(super) fn conv(&self, mut call: Call, window: Window) -> Done {
        let [wants_input, wants_weight, wants_bias] =
            [INPUT, WEIGHT, BIAS].map(|it| call.wants(it));
        let products = self.products(&mut call, window);
        let input = to_channels_first(self.round(call.take(INPUT)));
        let output = plus_bias(products.output(input.clone()), call.maybe(BIAS));
        call.done(output, move |grad| {
            let of_bias = wants_bias.then(|| channel_sums(grad.clone()));
            let grad = to_channels_first(grad.cast(input.dtype()));
            let of_weight = wants_weight.then(|| products.weight_grad(input.clone(), grad.clone()));
            let of_input = wants_input.then(|| products.input_grad(input, grad));
            [of_input, of_weight, of_bias].map(|grad| given(grad?))
        })
    }

    /// Its forward pass is a convolution's input gradient, and the other way round.
    pub(super) fn conv_transpose(&self, mut call: Call, window: Window) -> Done {
        let [wants_input, wants_weight] = [INPUT, WEIGHT].map(|place| call.wants(place));
        let products = self.products(&mut call, window);
        let input = to_channels_first(self.round(call.take(INPUT)));
        let like = Tensor::empty(call.node.shape.clone(), (&self.device, input.dtype()));
        let output = products.input_grad(to_channels_first(like), input.clone());
        call.done(output, move |grad| {
            let grad = to_channels_first(grad.cast(input.dtype()));
            let of_weight = wants_weight.then(|| products.weight_grad(grad.clone(), input));
            let of_input = wants_input.then(|| products.output(grad));
            [of_input, of_weight].map(|grad| given(grad?))
        })
    }

    pub(super) fn linear(&self, mut call: Call) -> Done {
        let [wants_input, wants_weight, wants_bias] =
            [INPUT, WEIGHT, BIAS].map(|it| call.wants(it));
        let ([first, others, outs], [ins, _]) =
            (as_rows(&call.node.shape), call.shape(WEIGHT).dims());
        let input = self.round(call.take_as(INPUT, [first * others, ins]));
        let weight = self.round(call.take::<2>(WEIGHT));
        let output = plus_bias(
            widen(input.clone().matmul(weight.clone())),
            call.maybe(BIAS),
        );
        call.done(output, move |grad| {
            let of_bias =
                wants_bias.then(|| channel_sums(grad.clone().reshape([first, others, outs])));
            let grad = grad.cast(input.dtype());
            let of_weight = wants_weight.then(|| widen(input.transpose().matmul(grad.clone())));
            let of_input = wants_input.then(|| widen(grad.matmul(weight.transpose())));
            [
                of_input.and_then(given),
                of_weight.and_then(given),
                of_bias.and_then(given),
            ]
        })
    }
}

fn plus_bias<const D: usize>(product: Tensor<D>, bias: Option<Tensor<1>>) -> Tensor<D> {
    match bias {
        Some(bias) => product + bias.unsqueeze(),
        None => product,
    }
}

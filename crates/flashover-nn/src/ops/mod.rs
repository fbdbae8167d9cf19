//! Differentiable operations on tensors, on Flashover's own kernels or on a GPU.
//!
//! They take `f32` tensors, and images are `[N, H, W, C]`. As with Burn's operations,
//! tensors whose shapes do not fit are a bug in the caller: they panic, naming the shapes.
//! Each runs as a [graph](crate::graph) of its own.

mod accuracy;
mod images;
mod upload;

use std::ops::Range;

use burn::tensor::{Int, Tensor};

use crate::device::cuda;
use crate::graph::op::Op;
use crate::graph::{Value, eager};
#[doc(hidden)]
pub use accuracy::count_top_k;
pub use flashover_kernels::Activation;
pub use images::{normalize_images, to_channels_first, to_channels_last};
pub use upload::UploadedImages;

/// `activation` of each value.
#[track_caller]
pub fn activate<const D: usize>(input: Tensor<D>, activation: Activation) -> Tensor<D> {
    match activation {
        Activation::Identity => input,
        _ => eager(Value::input(input).activate(activation)),
    }
}

/// `input + other` for one shape, on all threads, in the memory of one that nothing else holds.
#[track_caller]
pub fn add<const D: usize>(input: Tensor<D>, other: Tensor<D>) -> Tensor<D> {
    let (shape, given) = (input.dims(), other.dims());
    assert!(shape == given, "{given:?} cannot be added to {shape:?}");
    let input = Value::input(input);
    eager(&input + input.lift(other))
}

/// `scalar × factor`. Burn's own product would fetch a loss or a metric from one of NVIDIA's cards.
#[doc(hidden)]
pub fn scale_scalar(scalar: Tensor<1>, factor: f32) -> Tensor<1> {
    match cuda::resident(&scalar.clone().without_autodiff()) {
        Some(_) => eager(Value::input(scalar) * factor),
        None => scalar * factor,
    }
}

/// `input × weight + bias` over the last axis, with `weight` as `[in, out]`.
#[track_caller]
pub fn linear<const D: usize>(
    input: Tensor<D>,
    weight: Tensor<2>,
    bias: Option<Tensor<1>>,
) -> Tensor<D> {
    let input = Value::input(input);
    let bias = bias.map(|bias| input.lift(bias));
    eager(input.linear(&input.lift(weight), bias.as_ref()))
}

/// The channels of all `parts`, in order. There is at least one.
#[track_caller]
pub fn concat_channels(parts: Vec<Tensor<4>>) -> Tensor<4> {
    let mut parts = parts.into_iter();
    let first = Value::input(parts.next().expect("there are no channels to join"));
    let others: Vec<_> = parts.map(|part| first.lift(part)).collect();
    let others: Vec<_> = others.iter().map(Some).collect();
    eager(first.record(Op::Concat { axis: 3 }, &others))
}

/// Some of the channels.
#[track_caller]
pub fn select_channels(input: Tensor<4>, channels: Range<usize>) -> Tensor<4> {
    eager(Value::input(input).slice(3, channels))
}

/// Deals the channels of `groups` equal groups out in turn, as in ShuffleNet.
#[track_caller]
pub fn shuffle_channels(input: Tensor<4>, groups: usize) -> Tensor<4> {
    eager(Value::input(input).shuffle_channels(groups))
}

/// The mean cross-entropy of `[N, classes]` logits and `N` class numbers.
///
/// A label that is out of range panics on the CPU, and gives NaN on a GPU.
#[track_caller]
pub fn cross_entropy(logits: Tensor<2>, labels: Tensor<1, Int>) -> Tensor<1> {
    let logits = Value::input(logits);
    let labels = logits.lift(labels.without_autodiff());
    eager(logits.record(Op::CrossEntropy, &[Some(&labels)]))
}

/// The mean cross-entropy of `[N, classes]` logits and as many probabilities, as label smoothing
/// and mixup make them. No gradient flows to the probabilities.
#[track_caller]
pub fn soft_cross_entropy(logits: Tensor<2>, targets: Tensor<2>) -> Tensor<1> {
    let logits = Value::input(logits);
    let targets = logits.lift(targets.without_autodiff());
    eager(logits.record(Op::CrossEntropy, &[Some(&targets)]))
}

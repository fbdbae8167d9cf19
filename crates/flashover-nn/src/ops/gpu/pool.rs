//! Pooling.

use burn::tensor::module::{
    adaptive_avg_pool2d, avg_pool2d, avg_pool2d_backward, max_pool2d_with_indices,
    max_pool2d_with_indices_backward,
};
use burn::tensor::ops::{AvgPoolOptions, MaxPoolOptions};
use burn::tensor::{Tensor, TensorData};
use flashover_kernels::Sliding;

use super::node::{Node, composed, given};
use crate::ops::pool::Reduction;
use crate::ops::{to_channels_first, to_channels_last};

pub(crate) fn sliding_pool(
    input: Tensor<4>,
    axes: [Sliding; 2],
    reduction: Reduction,
) -> Tensor<4> {
    let [kernel, stride] = [axes.map(|axis| axis.kernel), axes.map(|axis| axis.stride)];
    let [padding, dilation] = [
        axes.map(|axis| axis.padding),
        axes.map(|axis| axis.dilation),
    ];
    let (ceil_mode, count_padding) = (axes[0].ceil_mode, axes[0].count_padding);
    let mut node = Node::new(reduction.name());
    let input = to_channels_first(node.operand(input));
    node.run(|| {
        let (output, places) = match reduction {
            Reduction::Max => {
                let options = MaxPoolOptions::new(kernel)
                    .with_stride(stride)
                    .with_padding(padding)
                    .with_dilation(dilation)
                    .with_ceil_mode(ceil_mode);
                let (output, places) = max_pool2d_with_indices(input.clone(), options);
                (output, Some(places))
            }
            Reduction::Average => {
                let options = AvgPoolOptions::new(kernel)
                    .with_stride(stride)
                    .with_padding(padding)
                    .with_count_include_pad(count_padding)
                    .with_ceil_mode(ceil_mode);
                (avg_pool2d(input.clone(), options), None)
            }
        };
        let (shape, device) = (input.shape(), input.device());
        (to_channels_last(output), move |grad| {
            // Burn only looks at the input's shape, so the input need not be kept.
            let (like, grad) = (Tensor::empty(shape, &device), to_channels_first(grad));
            let of_input = match places {
                Some(places) => max_pool2d_with_indices_backward(
                    like, kernel, stride, padding, dilation, ceil_mode, grad, places,
                ),
                None => avg_pool2d_backward(
                    like,
                    grad,
                    kernel,
                    stride,
                    padding,
                    count_padding,
                    ceil_mode,
                ),
            };
            [given(to_channels_last(of_input)), None, None, None]
        })
    })
}

pub(crate) fn adaptive_pool(input: Tensor<4>, size: [usize; 2], reduction: Reduction) -> Tensor<4> {
    composed(reduction.name(), input, |input| match reduction {
        Reduction::Average => to_channels_last(adaptive_avg_pool2d(to_channels_first(input), size)),
        Reduction::Max => largest_along(largest_along(input, 2, size[1]), 1, size[0]),
    })
}

/// The largest value in each of `count` windows along `axis`. Burn has no adaptive max pool.
fn largest_along(input: Tensor<4>, axis: usize, count: usize) -> Tensor<4> {
    let (mut shape, len) = (input.dims(), input.dims()[axis]);
    let window = |index: usize| index * len / count..((index + 1) * len).div_ceil(count);
    let widest = (0..count)
        .map(|index| window(index).len())
        .fold(1, usize::max);
    // A narrower window repeats its last value.
    let padded = |index| {
        let window = window(index);
        (0..widest).map(move |tap| (window.start + tap).min(window.end - 1))
    };
    let places: Vec<i32> = (0..count)
        .flat_map(padded)
        .map(|place| place as i32)
        .collect();
    let places = Tensor::from_data(TensorData::new(places, [count * widest]), &input.device());
    let outer = shape[..axis].iter().product::<usize>() * count;
    let inner = shape[axis + 1..].iter().product();
    shape[axis] = count;
    let windows = input.select(axis, places).reshape([outer, widest, inner]);
    windows.max_dim(1).reshape(shape)
}

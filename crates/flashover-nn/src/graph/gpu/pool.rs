//! Pooling and resizing.

use burn::backend::Dispatch;
use burn::backend::ops::ModuleOps;
use burn::tensor::module::{
    adaptive_avg_pool2d, avg_pool2d, avg_pool2d_backward, max_pool2d_with_indices,
    max_pool2d_with_indices_backward,
};
use burn::tensor::ops::{AvgPoolOptions, MaxPoolOptions};
use burn::tensor::{IndexingUpdateOp, Tensor, TensorData};
use flashover_kernels::{Filter, Sliding};

use super::{Call, Done, given, places};
use crate::graph::op::{INPUT, PoolWindows, Pooling, Reduction, adaptive_places};
use crate::graph::shapes::around;
use crate::ops::{to_channels_first, to_channels_last};

pub(super) fn pool(mut call: Call, op: &Pooling) -> Done {
    let input = call.take(INPUT);
    match (op.windows, op.reduction) {
        (PoolWindows::Sliding(axes), reduction) => sliding(&call, input, axes, reduction),
        (PoolWindows::Adaptive(size), Reduction::Average) => {
            let input = to_channels_first(input);
            let (shape, device) = (input.shape(), input.device());
            call.done(
                to_channels_last(adaptive_avg_pool2d(input, size)),
                move |grad| {
                    let like = Tensor::<4>::empty(shape, &device);
                    let [like, grad] = [like, to_channels_first(grad)].map(Tensor::into_dispatch);
                    let of_input = Dispatch::adaptive_avg_pool2d_backward(like, grad);
                    [given(to_channels_last(Tensor::from_dispatch(of_input)))]
                },
            )
        }
        (PoolWindows::Adaptive([height, width]), Reduction::Max) => {
            let (narrower, back_across) = largest_along(input, 2, width);
            let (output, back_down) = largest_along(narrower, 1, height);
            call.done(output, |grad| [given(back_across(back_down(grad)))])
        }
    }
}

fn sliding(call: &Call, input: Tensor<4>, axes: [Sliding; 2], reduction: Reduction) -> Done {
    let [kernel, stride] = [axes.map(|axis| axis.kernel), axes.map(|axis| axis.stride)];
    let [padding, dilation] = [
        axes.map(|axis| axis.padding),
        axes.map(|axis| axis.dilation),
    ];
    let (ceil_mode, count_padding) = (axes[0].ceil_mode, axes[0].count_padding);
    let (shape, input) = (input.shape(), to_channels_first(input));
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
    let device = input.device();
    call.done(to_channels_last(output), move |grad| {
        // Burn needs only the input's shape, but would transpose one that is not channels-last.
        let [like, grad] = [Tensor::empty(shape, &device), grad].map(to_channels_first);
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
        [given(to_channels_last(of_input))]
    })
}

/// The largest value in each of `count` windows along `axis`, with the backward pass. Burn has no
/// adaptive max pool.
fn largest_along(
    input: Tensor<4>,
    axis: usize,
    count: usize,
) -> (Tensor<4>, impl FnOnce(Tensor<4>) -> Tensor<4>) {
    let (whole, device) = (input.dims(), input.device());
    let [outer, len, inner] = around(&whole, axis);
    let (taps, widest) = adaptive_places(len, count);
    let (taps, windows) = (
        places(taps.into_iter(), &device),
        [outer * count, widest, inner],
    );
    let gathered = input.reshape([outer, len, inner]).select(1, taps.clone());
    let (largest, winners) = gathered.reshape(windows).max_dim_with_indices(1);
    let mut shape = whole;
    shape[axis] = count;
    (largest.reshape(shape), move |grad: Tensor<4>| {
        let grad = grad.reshape([outer * count, 1, inner]);
        let of_taps =
            Tensor::zeros(windows, &device).scatter(1, winners, grad, IndexingUpdateOp::Add);
        let of_taps = of_taps.reshape([outer, count * widest, inner]);
        let zeros = Tensor::zeros([outer, len, inner], &device);
        (zeros.select_assign(1, taps, of_taps, IndexingUpdateOp::Add)).reshape(whole)
    })
}

/// Each axis is a product with a small matrix, and the backward pass one with its transpose.
pub(super) fn resize(mut call: Call, size: [usize; 2], filter: Filter) -> Done {
    let input = call.take::<4>(INPUT);
    let matrices = [0, 1].map(|axis| {
        let (from, to) = (input.dims()[axis + 1], size[axis]);
        let matrix = TensorData::new(filter.matrix(from, to), [1, to, from]);
        Tensor::<3>::from_data(matrix, &input.device())
    });
    call.done(resample(input, matrices.clone()), |grad| {
        [given(resample(grad, matrices.map(Tensor::transpose)))]
    })
}

fn resample(images: Tensor<4>, [down, across]: [Tensor<3>; 2]) -> Tensor<4> {
    let [count, height, width, channels] = images.dims();
    let [new_height, new_width] = [&down, &across].map(|matrix| matrix.dims()[1]);
    let rows = down.matmul(images.reshape([count, height, width * channels]));
    let pixels = across.matmul(rows.reshape([count * new_height, width, channels]));
    pixels.reshape([count, new_height, new_width, channels])
}

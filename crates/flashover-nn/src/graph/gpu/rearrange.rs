//! Operations that only move values. Along an axis, they see a tensor as `[before, axis, after]`.

use std::ops::Range;

use burn::backend::Dispatch;
use burn::backend::ops::FloatTensorOps;
use burn::tensor::Tensor;

use super::{Call, Done, given, reshaped};
use crate::graph::op::INPUT;
use crate::graph::shapes::{around, inverse};

fn along(call: &mut Call, place: usize, axis: usize) -> Tensor<3> {
    call.take_as(place, around(call.shape(place), axis))
}

fn padded(values: Tensor<3>, [before, after]: [usize; 2]) -> Tensor<3> {
    let [outer, len, inner] = values.dims();
    let zeros = Tensor::zeros([outer, before + len + after, inner], &values.device());
    zeros.slice_assign([0..outer, before..before + len, 0..inner], values)
}

pub(super) fn concat(mut call: Call, axis: usize) -> Done {
    let parts = (0..call.operands.len()).map(|place| along(&mut call, place, axis));
    let parts: Vec<_> = parts.collect();
    let lens: Vec<_> = parts.iter().map(|part| part.dims()[1]).collect();
    call.done(Tensor::cat(parts, 1), |grad| {
        grad.split_with_sizes(lens, 1).into_iter().map(given)
    })
}

pub(super) fn slice(mut call: Call, axis: usize, range: Range<usize>) -> Done {
    let zeros = [range.start, call.shape(INPUT)[axis] - range.end];
    let output = along(&mut call, INPUT, axis).narrow(1, range.start, range.len());
    call.done(output, move |grad| [given(padded(grad, zeros))])
}

pub(super) fn pad(mut call: Call, axis: usize, zeros: [usize; 2]) -> Done {
    let len = call.shape(INPUT)[axis];
    let output = padded(along(&mut call, INPUT, axis), zeros);
    call.done(output, move |grad| [given(grad.narrow(1, zeros[0], len))])
}

pub(super) fn reshape(mut call: Call) -> Done {
    let shape = call.shape(INPUT).clone();
    (
        reshaped(call.take_any(INPUT), call.node.shape.clone()),
        Box::new(|upstream| vec![Some(reshaped(upstream.grad, shape))]),
    )
}

pub(super) fn permute(mut call: Call, axes: &[usize]) -> Done {
    let back = inverse(axes);
    (
        Dispatch::float_permute(call.take_any(INPUT), axes),
        Box::new(move |upstream| vec![Some(Dispatch::float_permute(upstream.grad, &back))]),
    )
}

pub(super) fn shuffle(mut call: Call, groups: usize) -> Done {
    let [pixels, channels, _] = around(&call.node.shape, call.node.shape.rank() - 1);
    let grouped = call.take_as(INPUT, [pixels, groups, channels / groups]);
    call.done(grouped.swap_dims(1, 2), |grad| {
        [given(grad.swap_dims(1, 2))]
    })
}

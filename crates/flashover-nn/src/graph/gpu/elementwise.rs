//! Sums, products and the other operations that keep the order of values.

use burn::backend::ops::FloatTensorOps;
use burn::backend::{Dispatch, DispatchTensor, TensorMetadata};
use burn::tensor::Shape;

use super::{Call, Done, given, reshaped};
use crate::graph::op::{INPUT, RESIDUAL, WEIGHT};
use crate::graph::shapes::with_rank;

pub(super) fn tanh(mut call: Call) -> Done {
    let output = call.take_as(INPUT, [call.node.shape.num_elements()]).tanh();
    call.done(output.clone(), |grad| {
        [given(grad * (1.0 - output.square()))]
    })
}

/// The second operand with the first one's rank, and its own shape.
fn second(call: &mut Call) -> (DispatchTensor, Shape) {
    let shape = call.shape(WEIGHT).clone();
    let ranked = with_rank(&shape, call.node.shape.rank());
    (reshaped(call.take_any(WEIGHT), ranked), shape)
}

/// The gradient of what was broadcast from `shape`.
fn unbroadcast(grad: DispatchTensor, shape: Shape) -> DispatchTensor {
    let whole = grad.shape();
    let ranked = with_rank(&shape, whole.rank());
    let axes = (0..whole.rank()).filter(|&axis| ranked[axis] != whole[axis]);
    reshaped(axes.fold(grad, Dispatch::float_sum_dim), shape)
}

pub(super) fn add(mut call: Call) -> Done {
    let ((second, shape), wants_second) = (second(&mut call), call.wants(WEIGHT));
    let output = Dispatch::float_add(call.take_any(INPUT), second);
    (
        output,
        Box::new(move |upstream| {
            let of_second = wants_second.then(|| unbroadcast(upstream.grad.clone(), shape));
            vec![Some(upstream.grad), of_second]
        }),
    )
}

pub(super) fn multiply(mut call: Call) -> Done {
    let (input, (factors, shape)) = (call.take_any(INPUT), second(&mut call));
    let (kept, wants_input) = (call.wants(WEIGHT).then(|| input.clone()), call.wants(INPUT));
    let product = Dispatch::float_mul(input, factors.clone());
    let residual = call.take_operand(RESIDUAL);
    (
        residual.into_iter().fold(product, Dispatch::float_add),
        Box::new(move |upstream| {
            let times = |other| Dispatch::float_mul(upstream.grad.clone(), other);
            let of_factors = kept.map(|input| unbroadcast(times(input), shape));
            let of_input = wants_input.then(|| times(factors));
            vec![of_input, of_factors, None, Some(upstream.grad)]
        }),
    )
}

pub(super) fn repeat_batch(mut call: Call) -> Done {
    let shape = call.shape(INPUT).clone();
    (
        Dispatch::float_expand(call.take_any(INPUT), call.node.shape.clone()),
        Box::new(|upstream| vec![Some(unbroadcast(upstream.grad, shape))]),
    )
}

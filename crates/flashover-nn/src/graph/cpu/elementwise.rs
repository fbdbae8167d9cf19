//! Activations, sums and products, which write over an operand where they can.

use burn::backend::Flex;
use burn::backend::ops::FloatTensorOps;
use burn::tensor::{DType, Shape};
use flashover_kernels::optim::add_scaled;
use flashover_kernels::{Activation, Gate, Isa, add_rows, channel_sums};
use rayon::prelude::*;

use super::{Call, Dense, Done, Kept, done};
use crate::graph::op::{INPUT, RESIDUAL, WEIGHT};
use crate::graph::shapes::with_rank;

/// Values in one thread's task.
const RUN: usize = 1 << 15;

pub(super) fn activate(mut call: Call, activation: Activation) -> Done {
    let (isa, mut values) = (Isa::active(), call.take(INPUT));
    match values.is_unique() {
        true => activation.forward_in_place(isa, values.values_mut()),
        false => values = Dense::new(activation.forward(isa, values.values()), values.shape()),
    }
    done(values, move |upstream| {
        let known = upstream.input.or(upstream.output).expect("one is declared");
        let mut grad = upstream.grad.values;
        activation.backward(isa, known.restore().values(), grad.values_mut());
        [Some(grad)]
    })
}

/// `values[i] = change(values[i], others[i])`, on all threads.
fn zip_with(values: &mut Dense, others: &Dense, change: impl Fn(f32, f32) -> f32 + Sync) {
    let runs = values.values_mut().par_chunks_mut(RUN);
    (runs.zip(others.values().par_chunks(RUN))).for_each(|(values, others)| {
        (values.iter_mut().zip(others)).for_each(|(value, &other)| *value = change(*value, other));
    });
}

pub(super) fn tanh(mut call: Call) -> Done {
    let mut values = call.take(INPUT);
    let runs = values.values_mut().par_chunks_mut(RUN);
    runs.for_each(|run| run.iter_mut().for_each(|value| *value = value.tanh()));
    done(values, |upstream| {
        let output = upstream.output.expect("it is declared").restore();
        let mut grad = upstream.grad.values;
        zip_with(&mut grad, &output, |grad, y| grad * (1.0 - y * y));
        [Some(grad)]
    })
}

pub(super) fn cast(mut call: Call) -> Done {
    let to_bf16 = call.node.dtype == DType::BF16;
    done(call.take(INPUT).cast(to_bf16), move |upstream| {
        [Some(upstream.grad.values.cast(!to_bf16))]
    })
}

/// The sum of two tensors of one shape, written over one that nothing else holds.
pub(super) fn sum(first: Dense, second: Dense) -> Dense {
    let (mut sum, term) = match first.is_unique() {
        true => (first, second),
        false => (second, first),
    };
    add_scaled(Isa::active(), sum.values_mut(), 1.0, term.values());
    sum
}

/// `values` repeated to `shape`.
pub(super) fn broadcast(values: Dense, shape: &Shape) -> Dense {
    let ranked = with_rank(&values.shape(), shape.rank());
    let values = values.reshape(ranked).into_primitive();
    Dense::from_primitive(Flex::float_expand(values, shape.clone()))
}

/// The gradient of what was [`broadcast`] from `shape`.
pub(super) fn unbroadcast(grad: Dense, shape: Shape) -> Dense {
    let whole = grad.shape();
    if shape.num_elements() == whole.num_elements() {
        return grad.reshape(shape);
    }
    if is_row_of(&shape, &whole) {
        let sums = channel_sums::<f32>(Isa::active(), grad.values(), shape.num_elements());
        return Dense::new(sums, shape);
    }
    let ranked = with_rank(&shape, whole.rank());
    let axes = (0..whole.rank()).filter(|&axis| ranked[axis] != whole[axis]);
    Dense::from_primitive(axes.fold(grad.into_primitive(), Flex::float_sum_dim)).reshape(shape)
}

/// Whether `small` is the last axes of `whole`, which then repeats it as a run.
fn is_row_of(small: &[usize], whole: &[usize]) -> bool {
    let ones = small.iter().take_while(|&&len| len == 1).count();
    whole.ends_with(&small[ones..])
}

pub(super) fn add(mut call: Call) -> Done {
    let (mut first, second) = (call.take(INPUT), call.take(WEIGHT));
    let (whole, shape, wants_second) = (first.shape(), second.shape(), call.wants(WEIGHT));
    if shape == whole {
        first = sum(first, second);
    } else if is_row_of(&shape, &whole) {
        add_rows(Isa::active(), first.values_mut(), second.values());
    } else {
        first = sum(first, broadcast(second, &whole));
    }
    done(first, move |upstream| {
        let grad = upstream.grad.values;
        let of_second = wants_second.then(|| unbroadcast(grad.clone(), shape));
        [Some(grad), of_second]
    })
}

pub(super) fn multiply(mut call: Call) -> Done {
    let (mut input, factors) = (call.take(INPUT), call.take(WEIGHT));
    let (whole, shape, residual) = (input.shape(), factors.shape(), call.maybe(RESIDUAL));
    let (last, wants_input) = (whole.rank() - 1, call.wants(INPUT));
    let ranked = with_rank(&shape, whole.rank());
    if last >= 2 && ranked != whole && ranked[1..last].iter().all(|&len| len == 1) {
        return gate(input, factors, residual, wants_input);
    }
    let factors = broadcast(factors, &whole);
    zip_with(&mut input, &factors, |value, factor| value * factor);
    done(residual.into_iter().fold(input, sum), move |upstream| {
        let grad = upstream.grad.values;
        let times = |other: &Dense| {
            let mut product = grad.clone();
            zip_with(&mut product, other, |grad, other| grad * other);
            product
        };
        let of_factors = (upstream.input).map(|it| unbroadcast(times(&it.restore()), shape));
        let of_input = wants_input.then(|| times(&factors));
        [of_input, of_factors, None, Some(grad)]
    })
}

/// For factors that are the same in all pixels of an image.
fn gate(input: Dense, factors: Dense, residual: Option<Dense>, wants_input: bool) -> Done {
    fn kernel(factors: &Dense) -> Gate<'_> {
        Gate {
            factors: factors.values(),
            channels: factors.shape()[factors.shape().rank() - 1],
        }
    }
    let (isa, whole, shape) = (Isa::active(), input.shape(), factors.shape());
    let mut each = whole.clone();
    each.as_mut_slice()[1..whole.rank() - 1].fill(1);
    let factors = broadcast(factors, &each);
    let residual = residual.as_ref().map(Dense::values);
    let output = kernel(&factors).forward(isa, input.values(), residual);
    done(Dense::new(output, whole.clone()), move |upstream| {
        let (grad, gate) = (upstream.grad.values, kernel(&factors));
        let of_factors = upstream.input.map(Kept::restore).map(|input| {
            let sums = gate.factor_grad(isa, input.values(), grad.values());
            unbroadcast(Dense::new(sums, each), shape)
        });
        let of_input = wants_input.then(|| gate.forward(isa, grad.values(), None));
        let of_input = of_input.map(|values| Dense::new(values, whole));
        [of_input, of_factors, None, Some(grad)]
    })
}

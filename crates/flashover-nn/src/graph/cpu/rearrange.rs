//! Operations that only move values. Along any axis, they treat all later axes as channels.

use std::ops::Range;
use std::sync::Arc;

use burn::backend::Flex;
use burn::backend::ops::FloatTensorOps;
use flashover_kernels::Channels::{Of, Zeros};
use flashover_kernels::{
    Channels, Isa, Moments, concatenate, insert_channels, shuffle_channels, with_type,
};

use super::dense::Stored;
use super::elementwise::{broadcast, unbroadcast};
use super::norm::measure;
use super::{Call, Dense, Done, Grad, Tensor, Upstream, done};
use crate::graph::op::{INPUT, WEIGHT};
use crate::graph::shapes::around;

pub(super) fn zeros<E: Stored>(shape @ [images, height, width, channels]: [usize; 4]) -> Dense {
    let values = concatenate::<E>(images * height * width, &[Zeros(channels)]);
    Dense::new(values, shape)
}

fn part(whole: &Dense, axis: usize, range: Range<usize>) -> Channels<'_> {
    let [_, len, inner] = around(&whole.shape(), axis);
    Of(
        whole.values(),
        len * inner,
        range.start * inner..range.end * inner,
    )
}

/// `parts` as a tensor that differs from `like` only along `axis`.
fn joined(like: &Dense, axis: usize, parts: &[Channels]) -> Dense {
    let mut shape = like.shape();
    let [outer, _, inner] = around(&shape, axis);
    shape[axis] = parts.iter().map(Channels::count).sum::<usize>() / inner;
    Dense::new(concatenate(outer, parts), shape)
}

fn sliced(whole: &Dense, axis: usize, range: Range<usize>) -> Dense {
    joined(whole, axis, &[part(whole, axis, range)])
}

fn padded(values: &Dense, axis: usize, zeros: [usize; 2]) -> Dense {
    let [_, len, inner] = around(&values.shape(), axis);
    let [before, after] = zeros.map(|count| Zeros(count * inner));
    joined(values, axis, &[before, part(values, axis, 0..len), after])
}

pub(super) fn concat(mut call: Call, axis: usize) -> Done {
    let places = 0..call.operands.len();
    let inputs: Vec<_> = places.clone().map(|place| call.take(place)).collect();
    let parts = inputs.iter().map(|it| part(it, axis, 0..it.shape()[axis]));
    let output = joined(&inputs[0], axis, &parts.collect::<Vec<_>>());
    let mut end = 0;
    let ranges = places.map(|place| {
        let start = end;
        end += call.shape(place)[axis];
        call.wants(place).then_some(start..end)
    });
    let ranges: Vec<_> = ranges.collect();
    done(output, move |upstream| {
        let grad = upstream.grad.values;
        (ranges.into_iter()).map(move |range| Some(sliced(&grad, axis, range?)))
    })
}

pub(super) fn slice(mut call: Call, axis: usize, range: Range<usize>) -> Done {
    let zeros = [range.start, call.shape(INPUT)[axis] - range.end];
    done(sliced(&call.take(INPUT), axis, range), move |upstream| {
        [Some(padded(&upstream.grad.values, axis, zeros))]
    })
}

pub(super) fn pad(mut call: Call, axis: usize, zeros: [usize; 2]) -> Done {
    let range = zeros[0]..zeros[0] + call.shape(INPUT)[axis];
    done(padded(&call.take(INPUT), axis, zeros), move |upstream| {
        [Some(sliced(&upstream.grad.values, axis, range))]
    })
}

/// The buffer's gradient is always summed in f32, and goes on whole to the earlier part.
pub(super) fn append(mut call: Call, channels: usize, measures: bool) -> Done {
    let [images, height, width, end] = call.node.shape.dims();
    let part = call.take_operand(WEIGHT).expect("there is a new part");
    let (is_bf16, range) = (part.values.is_bf16(), end - part.values.shape()[3]..end);
    let mut buffer = call.take_operand(INPUT).unwrap_or_else(|| Tensor {
        values: with_type!(is_bf16, |E| zeros::<E>([images, height, width, channels])),
        moments: measures.then(Arc::default),
    });
    if let Some(moments) = buffer.moments.as_mut().map(Arc::make_mut) {
        let Moments { mean, variance } = match part.moments {
            Some(known) => Arc::unwrap_or_clone(known),
            None => measure(&part.values),
        };
        moments.mean.extend(mean);
        moments.variance.extend(variance);
    }
    with_type!(is_bf16, |E| {
        let whole = buffer.values.elements_mut::<E>();
        insert_channels(whole, channels, range.clone(), part.values.elements());
    });
    let wants_part = call.wants(WEIGHT);
    let backward = move |upstream: Upstream| {
        let sum = Grad {
            values: upstream.grad.values.cast(false),
            of_moments: upstream.grad.of_moments,
        };
        let of_part = wants_part.then(|| {
            let mut of_part = sliced(&sum.values, 3, range.clone());
            if let Some((of_moments, buffer)) = sum.of_moments.as_ref().zip(upstream.output) {
                with_type!(is_bf16, |E| {
                    let values = buffer.restore_shared().elements::<E>();
                    of_moments.apply(Isa::active(), values, range, of_part.values_mut());
                });
            }
            of_part.cast(is_bf16).into()
        });
        vec![Some(sum), of_part]
    };
    (buffer, Box::new(backward))
}

pub(super) fn reshape(mut call: Call) -> Done {
    let shape = call.shape(INPUT).clone();
    let output = call.take(INPUT).reshape(call.node.shape.clone());
    done(output, |upstream| {
        [Some(upstream.grad.values.reshape(shape))]
    })
}

pub(super) fn permute(mut call: Call, axes: &[usize]) -> Done {
    fn permuted(values: Dense, axes: &[usize]) -> Dense {
        Dense::from_primitive(Flex::float_permute(values.into_primitive(), axes))
    }
    let back = crate::graph::shapes::inverse(axes);
    done(permuted(call.take(INPUT), axes), move |upstream| {
        [Some(permuted(upstream.grad.values, &back))]
    })
}

pub(super) fn repeat_batch(mut call: Call) -> Done {
    let shape = call.shape(INPUT).clone();
    done(broadcast(call.take(INPUT), &call.node.shape), |upstream| {
        [Some(unbroadcast(upstream.grad.values, shape))]
    })
}

pub(super) fn shuffle(mut call: Call, groups: usize) -> Done {
    let channels = call.node.shape[call.node.shape.rank() - 1];
    let shuffled = move |images: &Dense, groups| {
        let values = shuffle_channels(images.values(), channels, groups);
        Dense::new(values, images.shape())
    };
    done(shuffled(&call.take(INPUT), groups), move |upstream| {
        [Some(shuffled(&upstream.grad.values, channels / groups))]
    })
}

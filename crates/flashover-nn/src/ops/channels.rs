//! Joining, slicing and shuffling the channels of `[N, H, W, C]`.

use std::ops::Range;

use burn::tensor::Tensor;
use flashover_kernels::{Channels, concatenate};
use flashover_profile::Op;

use super::function::{Call, Function, Grads, Others, only};
use super::span::{FLOAT, Operands};
use super::{Dense, gpu, is_on_cpu};

/// The channels of all `parts`, in order. There is at least one.
pub fn concat_channels(mut parts: Vec<Tensor<4>>) -> Tensor<4> {
    let shapes: Vec<_> = parts.iter().map(Tensor::dims).collect();
    let fits = shapes
        .first()
        .is_some_and(|first| shapes.iter().all(|it| it[..3] == first[..3]));
    assert!(fits, "the channels of {shapes:?} cannot be joined");
    if !is_on_cpu(&parts[0]) {
        return gpu::composed("concat", parts[0].clone(), |_| Tensor::cat(parts, 3));
    }
    // A function takes four tensors at most.
    while parts.len() > 1 {
        let mut last = parts.split_off(parts.len().saturating_sub(4)).into_iter();
        let call = Call::on(last.next().expect("more than one is left"));
        parts.push(last.fold(call, Call::and).run(Concat));
    }
    parts.remove(0)
}

/// Some of the channels.
pub fn select_channels(input: Tensor<4>, channels: Range<usize>) -> Tensor<4> {
    let shape = input.dims();
    let fits = !channels.is_empty() && channels.end <= shape[3];
    assert!(fits, "{shape:?} has no channels {channels:?}");
    if !is_on_cpu(&input) {
        return gpu::composed("select_channels", input, |input| {
            input.narrow(3, channels.start, channels.len())
        });
    }
    Call::on(input).run(Select(channels))
}

/// Deals the channels of `groups` equal groups out in turn, as in ShuffleNet.
pub fn shuffle_channels(input: Tensor<4>, groups: usize) -> Tensor<4> {
    let shape @ [images, height, width, channels] = input.dims();
    let fits = groups > 0 && channels.is_multiple_of(groups);
    assert!(fits, "the channels of {shape:?} are not {groups} groups");
    if !is_on_cpu(&input) {
        return gpu::composed("shuffle_channels", input, |input| {
            let grouped = input.reshape([images * height * width, groups, channels / groups]);
            grouped.swap_dims(1, 2).reshape(shape)
        });
    }
    Call::on(input).run(Shuffle(groups))
}

fn channels(images: &Dense) -> usize {
    images.shape()[3]
}

fn part(images: &Dense, range: Range<usize>) -> Channels<'_> {
    Channels::Of(images.values(), channels(images), range)
}

/// `parts` as images of the size of `like`.
fn joined(like: &Dense, parts: &[Channels]) -> Dense {
    let [images, height, width, _] = like.shape().dims();
    let shape = [
        images,
        height,
        width,
        parts.iter().map(Channels::count).sum(),
    ];
    Dense::new(concatenate(images * height * width, parts), shape)
}

#[derive(Debug)]
struct Concat;

impl Function for Concat {
    /// The channels of each part.
    type Saved = Vec<usize>;

    fn describe(&self, operands: &Operands) -> Op {
        let bytes = 2 * operands.all_values() * FLOAT;
        operands.op("concat").forward(0, bytes).backward(0, bytes)
    }

    fn forward(self, first: Dense, others: Others) -> (Dense, Vec<usize>) {
        let all = || std::iter::once(&first).chain(others.iter().flatten());
        let parts: Vec<_> = all()
            .map(|images| part(images, 0..channels(images)))
            .collect();
        (joined(&first, &parts), all().map(channels).collect())
    }

    fn backward(counts: Vec<usize>, grad: Dense, wanted: [bool; 4]) -> Grads {
        let edge = |index: usize| counts[..index].iter().sum();
        let of_part = |index| joined(&grad, &[part(&grad, edge(index)..edge(index + 1))]);
        std::array::from_fn(|index| wanted[index].then(|| of_part(index)))
    }
}

#[derive(Debug)]
struct Select(Range<usize>);

impl Function for Select {
    /// The channels before and after the range.
    type Saved = [usize; 2];

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("select_channels", [0, 1], [0, 1])
    }

    fn forward(self, input: Dense, _: Others) -> (Dense, [usize; 2]) {
        let around = [self.0.start, channels(&input) - self.0.end];
        (joined(&input, &[part(&input, self.0)]), around)
    }

    fn backward(around: [usize; 2], grad: Dense, _: [bool; 4]) -> Grads {
        let [before, after] = around.map(Channels::Zeros);
        only(joined(
            &grad,
            &[before, part(&grad, 0..channels(&grad)), after],
        ))
    }
}

#[derive(Debug)]
struct Shuffle(usize);

fn shuffled(images: &Dense, groups: usize) -> Dense {
    let values = flashover_kernels::shuffle_channels(images.values(), channels(images), groups);
    Dense::new(values, images.shape())
}

impl Function for Shuffle {
    /// The number of groups that undoes it.
    type Saved = usize;

    fn describe(&self, operands: &Operands) -> Op {
        operands.streaming("shuffle_channels", [0, 2], [0, 2])
    }

    fn forward(self, input: Dense, _: Others) -> (Dense, usize) {
        (shuffled(&input, self.0), channels(&input) / self.0)
    }

    fn backward(groups: usize, grad: Dense, _: [bool; 4]) -> Grads {
        only(shuffled(&grad, groups))
    }
}

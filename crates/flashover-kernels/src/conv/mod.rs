//! Two-dimensional convolution. A linear layer is the case of one pixel and a 1×1 kernel.
//!
//! Weights are `[kernel height, kernel width, input channels / groups, output channels]`.

mod blocks;
mod classes;
mod depthwise;
mod direct;
mod direct_weight;
mod few_rows;
mod filter;
mod groups;
mod input;
mod large;
mod patches;
mod prepared;
mod source;
#[cfg(test)]
mod tests;
mod window;
mod winograd;

use crate::memory::{Scratch, Shared, filled_by, volume};
use crate::simd::LINE;
use crate::sink::Sink;
use crate::tally::Tally;
use crate::tasks::{self, Pieces};
use crate::{Element, Epilogue, Half, Isa, Moments, gemm};
use classes::Class;
use filter::{Filter, Weights};
pub use input::Input;
use patches::Patches;
pub use prepared::Prepared;
use source::{Pairing, Source};

/// The geometry of one convolution. Pairs are height, then width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv {
    /// `[N, H, W, C]`
    pub input: [usize; 4],
    /// Channels of the output.
    pub out_channels: usize,
    /// Taps along each axis.
    pub kernel: [usize; 2],
    /// Input pixels from one output to the next.
    pub stride: [usize; 2],
    /// Zeros on both sides of each axis.
    pub padding: [usize; 2],
    /// Input pixels from one tap to the next.
    pub dilation: [usize; 2],
    /// Independent slices of the channels.
    pub groups: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    Direct,
    Depthwise,
    Winograd,
}

impl Conv {
    /// A square kernel with stride 1, no padding, no dilation and one group.
    pub fn new(input: [usize; 4], out_channels: usize, kernel: usize) -> Self {
        Self {
            input,
            out_channels,
            kernel: [kernel; 2],
            stride: [1; 2],
            padding: [0; 2],
            dilation: [1; 2],
            groups: 1,
        }
    }

    /// The shape of the output. An axis that the kernel does not fit into has length 0.
    pub fn output(&self) -> [usize; 4] {
        let [height, width] = [0, 1].map(|axis| {
            let reach = self.dilation[axis] * (self.kernel[axis] - 1) + 1;
            let room = (self.input[axis + 1] + 2 * self.padding[axis]).checked_sub(reach);
            room.map_or(0, |room| room / self.stride[axis] + 1)
        });
        [self.input[0], height, width, self.out_channels]
    }

    /// The shape of the weights.
    pub fn weight(&self) -> [usize; 4] {
        let [height, width] = self.kernel;
        [
            height,
            width,
            self.input[3] / self.groups,
            self.out_channels,
        ]
    }

    /// Multiply-adds in one pass, counted as direct convolution.
    pub fn macs(&self) -> usize {
        volume(self.output()) / self.out_channels * volume(self.weight())
    }

    /// The output, with `epilogue` applied.
    pub fn forward<'a, E: Element>(
        &self,
        isa: Isa,
        input: impl Into<Input<'a>>,
        weight: &[f32],
        epilogue: Epilogue<E>,
    ) -> Vec<E> {
        self.forward_once(isa, input.into(), weight, epilogue, None)
    }

    /// [`Conv::forward`], and the moments of that output.
    pub fn forward_with_moments<'a, E: Element>(
        &self,
        isa: Isa,
        input: impl Into<Input<'a>>,
        weight: &[f32],
        epilogue: Epilogue<E>,
    ) -> (Vec<E>, Moments) {
        let tally = Tally::default();
        let output = self.forward_once(isa, input.into(), weight, epilogue, Some(&tally));
        let moments = tally.moments(isa, self.out_channels, output.len() / self.out_channels);
        (output, moments)
    }

    /// Lays the weights out for many forward passes, with the current pool's number of threads.
    pub fn prepare(&self, isa: Isa, weight: &[f32], rounding: Option<Half>) -> Prepared {
        let weights = self.weights(weight, rounding);
        Prepared::new(
            isa,
            self.algorithm_for(isa, winograd::FEWEST_PREPARED_TILES),
            weights,
            Scratch::lasting,
        )
    }

    /// The gradient of the input, given the gradient of the output.
    pub fn input_grad<'a, E: Element>(
        &self,
        isa: Isa,
        grad: impl Into<Input<'a>>,
        weight: &[f32],
    ) -> Vec<E> {
        let grad = grad.into();
        if few_rows::applies(self) {
            let sums = few_rows::input_grad(isa, self, grad, weight);
            return sums.into_iter().map(E::of).collect();
        }
        // SAFETY: `out` has the input's length.
        let write = |out: Shared<E>| unsafe {
            self.input_grad_by(
                self.algorithm(isa),
                isa,
                grad,
                weight,
                Sink::plain(out, false),
            );
        };
        // SAFETY: without accumulation, every pixel of the input is written.
        unsafe { filled_by(volume(self.input), write) }
    }

    /// Adds the gradient of the input to `sum`.
    pub fn add_input_grad<'a, E: Element>(
        &self,
        isa: Isa,
        grad: impl Into<Input<'a>>,
        weight: &[f32],
        sum: &mut [E],
    ) {
        assert_eq!(sum.len(), volume(self.input));
        let sink = Sink::plain(Shared::new(sum), true);
        // SAFETY: the sink has the input's length.
        unsafe { self.input_grad_by(self.algorithm(isa), isa, grad.into(), weight, sink) };
    }

    /// The gradient of the weights, given the gradient of the output.
    pub fn weight_grad<'a, 'b>(
        &self,
        isa: Isa,
        input: impl Into<Input<'a>>,
        grad: impl Into<Input<'b>>,
    ) -> Vec<f32> {
        self.weight_grad_by(self.algorithm(isa), isa, input.into(), grad.into())
    }

    fn algorithm(&self, isa: Isa) -> Algorithm {
        self.algorithm_for(isa, winograd::FEWEST_TILES)
    }

    fn algorithm_for(&self, isa: Isa, fewest_tiles: usize) -> Algorithm {
        if depthwise::applies(self) {
            Algorithm::Depthwise
        } else if winograd::applies(isa, self) && winograd::pays(self, fewest_tiles) {
            Algorithm::Winograd
        } else {
            Algorithm::Direct
        }
    }

    /// The same convolution in merged groups, where the direct algorithm gains by that.
    fn merged(&self, algorithm: Algorithm, isa: Isa) -> Option<Conv> {
        groups::merged(isa, self).filter(|_| algorithm == Algorithm::Direct)
    }

    fn expect<E>(&self, values: &[E], shape: [usize; 4]) {
        assert_eq!(values.len(), volume(shape), "{shape:?} in {self:?}");
        self.expect_valid();
    }

    fn expect_valid(&self) {
        // With a stride of 0, nothing would write the input's gradient.
        let steps = [self.kernel, self.stride, self.dilation];
        assert!(
            !steps.as_flattened().contains(&0),
            "a kernel, stride or dilation of 0 in {self:?}"
        );
        for channels in [self.input[3], self.out_channels] {
            assert!(channels > 0 && channels % self.groups == 0, "{self:?}");
        }
    }

    fn weights<'a>(&'a self, values: &'a [f32], rounding: Option<Half>) -> Weights<'a> {
        self.expect(values, self.weight());
        Weights {
            conv: self,
            values,
            rounding,
            is_reversed: false,
        }
    }

    fn forward_once<E: Element>(
        &self,
        isa: Isa,
        input: Input,
        weight: &[f32],
        epilogue: Epilogue<E>,
        tally: Option<&Tally>,
    ) -> Vec<E> {
        let weights = self.weights(weight, input.rounding);
        large::forward(isa, input, weights, epilogue, tally).unwrap_or_else(|| {
            (self.for_one_pass(self.algorithm(isa), isa, weight, input.rounding))
                .run(input, epilogue, tally)
        })
    }

    fn for_one_pass(
        &self,
        algorithm: Algorithm,
        isa: Isa,
        weight: &[f32],
        rounding: Option<Half>,
    ) -> Prepared {
        Prepared::new(isa, algorithm, self.weights(weight, rounding), Scratch::new)
    }

    /// # Safety
    /// `sink` has the input's shape, and `algorithm` applies.
    unsafe fn input_grad_by(
        &self,
        algorithm: Algorithm,
        isa: Isa,
        grad: Input,
        weight: &[f32],
        sink: Sink,
    ) {
        let weights = Weights {
            is_reversed: true,
            ..self.weights(weight, grad.rounding)
        };
        if let Some(merged) = self.merged(algorithm, isa) {
            let weight = groups::merge_weights(self, &merged, weight);
            // SAFETY: merging groups leaves the input's shape as it is.
            return unsafe { merged.input_grad_by(algorithm, isa, grad, &weight, sink) };
        }
        let grad = &Source::new(grad, self.output(), algorithm);
        match algorithm {
            // SAFETY: the sink has the input's shape.
            Algorithm::Winograd => unsafe { winograd::input_grad(isa, grad, weights, sink) },
            Algorithm::Depthwise => {
                // SAFETY: the sink has the input's shape, and this algorithm applies.
                unsafe { depthwise::input_grad(isa, self, grad, &weights.rounded(isa), sink) };
            }
            // SAFETY: the sink has the input's shape.
            Algorithm::Direct if unsafe { large::try_input_grad(isa, grad, weights, sink) } => {}
            Algorithm::Direct => {
                for class in Class::of_input_grad(self, sink.accumulate) {
                    let filter = Filter::pack(isa, &class, weights, Scratch::new);
                    // SAFETY: the classes lie in the input, whose shape the sink has, and the
                    // filter is this class's.
                    unsafe { direct::multiply(isa, &class, grad, &filter, sink) };
                }
            }
        }
    }

    fn weight_grad_by(
        &self,
        algorithm: Algorithm,
        isa: Isa,
        input: Input,
        grad: Input,
    ) -> Vec<f32> {
        self.expect_valid();
        if let Some(merged) = self.merged(algorithm, isa) {
            return groups::split_grad(
                self,
                &merged,
                &merged.weight_grad_by(algorithm, isa, input, grad),
            );
        }
        let rounding = input.rounding.filter(|&half| grad.rounding == Some(half));
        let (input, grad) = (
            &Source::new(input, self.input, algorithm),
            &Source::new(grad, self.output(), algorithm),
        );
        match algorithm {
            _ if volume(self.output()) == 0 => vec![0.0; volume(self.weight())],
            Algorithm::Depthwise => depthwise::weight_grad(isa, self, input, grad),
            Algorithm::Direct => large::weight_grad(isa, self, [input, grad])
                .unwrap_or_else(|| direct_weight::weight_grad(isa, self, [input, grad], rounding)),
            Algorithm::Winograd => winograd::weight_grad(isa, self, input, grad),
        }
    }
}

/// The transpose of a whole `height × width` matrix, on all threads.
fn transposed(matrix: &[f32], [height, width]: [usize; 2]) -> Vec<f32> {
    let bands = Pieces::within(width, LINE, LINE);
    let fill = |out: Shared| {
        tasks::for_each([bands.count()], &|[band]| {
            let (own, mut rows) = (bands.get(band), Scratch::new(LINE * height));
            gemm::transpose(
                (&matrix[own.start..], width),
                [height, own.len()],
                (&mut rows, height),
            );
            // SAFETY: each task has its own rows of the result, and `rows` holds as many.
            unsafe {
                out.at(own.start * height)
                    .copy_from(rows.as_ptr(), own.len() * height)
            };
        });
    };
    // SAFETY: the bands cover the result.
    unsafe { filled_by(matrix.len(), fill) }
}

/// Has `fill` write `shares` partial results of `len` floats each, and adds them up in order.
///
/// # Safety
/// `fill` writes them all.
unsafe fn sum_of_shares(shares: usize, len: usize, fill: impl FnOnce(&[Shared])) -> Vec<f32> {
    let others = &mut Scratch::new((shares - 1) * len)[..];
    let fill = |first| {
        let others = others.chunks_mut(len).map(Shared::new);
        fill(&std::iter::once(first).chain(others).collect::<Vec<_>>());
    };
    // SAFETY: `fill` writes every share, and this is the first.
    let mut sum = unsafe { filled_by(len, fill) };
    if shares > 1 {
        let (pieces, out) = (
            Pieces::within(len, 16, (1 << 17) / shares),
            Shared::new(&mut sum),
        );
        tasks::for_each([pieces.count()], &|[piece]| {
            let piece = pieces.get(piece);
            // SAFETY: the pieces are disjoint parts of `sum`.
            let sum = unsafe { out.slice(piece.clone()) };
            for other in others.chunks(len) {
                for (sum, term) in sum.iter_mut().zip(&other[piece.clone()]) {
                    *sum += term;
                }
            }
        });
    }
    sum
}

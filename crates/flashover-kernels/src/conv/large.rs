//! Wide 1×1 convolutions and linear layers in `f32`, whose weights serve one pass.
//!
//! The output and the input's gradient take one level of Strassen, if their rows are alike in size.
//! The weights' gradient never does: that of an unused channel would be rounding in place of
//! zero, which Adam scales up to a step.

use rayon::prelude::*;

use super::blocks::pixel_shares;
use super::{Algorithm, Conv, Input, Source, Weights, sum_of_shares, transposed, volume};
use crate::gemm::TILE_ROWS;
use crate::math::sum_of;
use crate::memory::{Shared, filled_by};
use crate::simd::LINE;
use crate::sink::Sink;
use crate::strassen::{Block, Factor, Start};
use crate::tally::Tally;
use crate::tasks::{self, Pieces};
use crate::{Activation, Element, Epilogue, Isa, Values};

/// With fewer channels on either side, Strassen's sums cost as much as its saved product.
const LEAST_STRASSEN_CHANNELS: usize = 384;
/// Strassen adds rows to each other, so each gets the rounding errors of another. The largest row
/// may be this many times the smallest.
const MOST_ROW_RATIO: f32 = 256.0;
/// With fewer on either side, or no more than twice as many on both, the weights' gradient gains
/// nothing by copying its factors.
const LEAST_CHANNELS: usize = 96;
/// The most rows and columns in a task of a Strassen product, and of a weights' gradient.
const STRASSEN_TASK: [usize; 2] = [2048, 384];
const PLAIN_TASK: [usize; 2] = [1536, 512];
/// Fewer rows than this in a task do not pay for packing its right factor.
const FEWEST_ROWS: usize = 288;

/// The pixels, if `conv` is a plain product with at least so many channels on each side.
fn pixels(conv: &Conv, least: usize) -> Option<usize> {
    let ([images, height, width, ins], outs) = (conv.input, conv.out_channels);
    let is_wide = |channels: usize| channels >= least && channels.is_multiple_of(LINE);
    (*conv == Conv::new(conv.input, outs, 1) && is_wide(ins) && is_wide(outs))
        .then_some(images * height * width)
}

fn factor<'a>(source: &Source<'a>) -> Option<Factor<'a>> {
    let (Values::Floats(values), None) = (source.values, source.rounding) else {
        return None;
    };
    Some(Factor {
        norm: source.terms.map(|terms| (terms, source.bounds)),
        ..Factor::new(values, source.pitch)
    })
}

/// Whether all rows are finite and of similar magnitude. A padded token's zeros must stay
/// zeros, and the huge gradient that cosine attention gives it must not reach another row.
fn has_similar_rows(isa: Isa, matrix: Factor, [rows, len]: [usize; 2]) -> bool {
    let size = |row: usize| {
        let row = &matrix.values[row * matrix.pitch..][..len];
        isa.vectorize(
            #[inline(always)]
            || sum_of(row, row, |value, _| value.abs()),
        )
    };
    let sizes: Vec<_> = (0..rows)
        .into_par_iter()
        .with_min_len(64)
        .map(size)
        .collect();
    let least = sizes.iter().copied().fold(f32::INFINITY, f32::min);
    (sizes.iter()).all(|&size| size.is_finite() && size <= MOST_ROW_RATIO * least)
}

/// Whether several threads write side by side in the same rows of the result.
fn shares_rows(row_blocks: usize, columns: Pieces) -> bool {
    columns.count() > 1 && row_blocks < rayon::current_num_threads()
}

/// A product that takes one level of Strassen, cut into tasks.
struct StrassenProduct<'a> {
    factors: [Factor<'a>; 2],
    rows: Pieces,
    depth: usize,
    columns: Pieces,
    width: usize,
}

impl<'a> StrassenProduct<'a> {
    /// `None` unless that is safe, and every thread gets enough to do.
    fn new(isa: Isa, source: &Source<'a>, weights: Weights<'a>) -> Option<Self> {
        let [.., ins, outs] = weights.conv.weight();
        let pixels =
            pixels(weights.conv, LEAST_STRASSEN_CHANNELS).filter(|_| weights.rounding.is_none())?;
        let (right, depth, width) = match Factor::new(weights.values, outs) {
            right if weights.is_reversed => (right.transposed(), outs, ins),
            right => (right, ins, outs),
        };
        let (threads, rows) = (
            rayon::current_num_threads(),
            Pieces::within(pixels, 2 * TILE_ROWS, STRASSEN_TASK[0]),
        );
        let columns = Pieces::within(width, 2 * LINE, STRASSEN_TASK[1]);
        let filled = (rows.count() * columns.count()).next_multiple_of(threads);
        // Narrower tasks cost less than shorter ones, if each keeps enough columns.
        let shorter = (1..threads).map(|more| (rows.recut(rows.count() + more), columns));
        let mut cuts = std::iter::once((rows, columns.recut(filled / rows.count()))).chain(shorter);
        let (rows, columns) = cuts.find(|(rows, columns)| {
            let tasks = rows.count() * columns.count();
            let is_even = tasks.next_multiple_of(threads) * 19 <= tasks * 20;
            is_even
                && rows.longest() >= FEWEST_ROWS
                && 2 * columns.longest() >= LEAST_STRASSEN_CHANNELS
        })?;
        let left = factor(source)?;
        has_similar_rows(isa, left, [pixels, depth]).then_some(Self {
            factors: [left, right],
            rows,
            depth,
            columns,
            width,
        })
    }

    /// # Safety
    /// `out` has the product's size, and has been written if the product starts from it.
    unsafe fn write(&self, isa: Isa, start: Start, out: Shared, tally: Option<&Tally>) {
        tasks::for_each([self.rows.count(), self.columns.count()], &|[
            down,
            across,
        ]| {
            let (rows, columns) = (self.rows.get(down), self.columns.get(across));
            let block = Block {
                result: (
                    out.skip(rows.start * self.width + columns.start),
                    self.width,
                ),
                factors: self.factors,
                rows,
                depths: 0..self.depth,
                columns,
                uses_strassen: true,
                start,
            };
            // SAFETY: each task has its own block of the result.
            unsafe { block.multiply(isa, shares_rows(self.rows.count(), self.columns)) };
            if let Some(tally) = tally {
                let offsets = Vec::from_iter(block.rows.map(|row| row * self.width));
                // SAFETY: that block has just been written.
                unsafe { tally.add(isa, out, &offsets, block.columns) };
            }
        });
    }
}

/// `None` if this module does not apply.
pub(super) fn forward<E: Element>(
    isa: Isa,
    input: Input,
    weights: Weights,
    epilogue: Epilogue<E>,
    tally: Option<&Tally>,
) -> Option<Vec<E>> {
    let (
        conv,
        Epilogue {
            scale,
            bias,
            residual,
            activation,
        },
    ) = (weights.conv, epilogue);
    let has_only_bias = scale.is_none() && residual.is_none() && activation == Activation::Identity;
    (has_only_bias && E::HALF.is_none()).then_some(())?;
    let product = StrassenProduct::new(
        isa,
        &Source::new(input, conv.input, Algorithm::Direct),
        weights,
    )?;
    let zeros = vec![0.0; conv.out_channels];
    let start = Start::Row(
        bias.inspect(|it| assert_eq!(it.len(), zeros.len()))
            .unwrap_or(&zeros),
    );
    // SAFETY: the output is of floats and has the product's size, and the tasks cover it.
    Some(unsafe {
        filled_by(volume(conv.output()), |out: Shared<E>| {
            product.write(isa, start, out.cast(), tally)
        })
    })
}

/// Returns whether this module applies, and so has written it.
///
/// # Safety
/// `sink` has the input's shape, and no epilogue.
pub(super) unsafe fn try_input_grad(isa: Isa, grad: &Source, weights: Weights, sink: Sink) -> bool {
    let Some((product, out)) = StrassenProduct::new(isa, grad, weights).zip(sink.floats()) else {
        return false;
    };
    let zeros = vec![0.0; product.width];
    let start = if sink.accumulate {
        Start::Result
    } else {
        Start::Row(&zeros)
    };
    // SAFETY: the product has the input's shape, and a sink that accumulates has been written.
    unsafe { product.write(isa, start, out, None) };
    true
}

/// `None` if this module does not apply.
pub(super) fn weight_grad(isa: Isa, conv: &Conv, [input, grad]: [&Source; 2]) -> Option<Vec<f32>> {
    let (pixels, [.., ins, outs]) = (pixels(conv, LEAST_CHANNELS)?, conv.weight());
    let (input, grad) = (factor(input)?, factor(grad)?);
    // Many rows pay for packing the right factor, so a narrow input changes sides.
    let swaps = ins < outs.min(LEAST_STRASSEN_CHANNELS);
    let (factors, size @ [height, width]) = match swaps {
        true => ([grad.transposed(), input], [outs, ins]),
        false => ([input.transposed(), grad], [ins, outs]),
    };
    let rows = Pieces::within(height, 3 * LINE, PLAIN_TASK[0]);
    let columns = Pieces::within(width, LINE, PLAIN_TASK[1]);
    // Each share of the pixels has a copy of the gradient, so many threads first get fewer rows.
    let wanted = rayon::current_num_threads() / 2 / columns.count();
    let rows = rows.recut(rows.count().max(wanted.min(height / FEWEST_ROWS)));
    let shares = pixel_shares(rows.count() * columns.count());
    if pixels < shares * FEWEST_ROWS || ins.max(outs) <= 2 * LEAST_CHANNELS {
        return None;
    }
    let (shares, zeros) = (Pieces::new(pixels, LINE, shares), vec![0.0; width]);
    let shares_rows = shares_rows(shares.count() * rows.count(), columns);
    let fill = |outs: &[Shared]| {
        let counts = [shares.count(), rows.count(), columns.count()];
        tasks::for_each(counts, &|[share, down, across]| {
            let (rows, columns) = (rows.get(down), columns.get(across));
            let block = Block {
                result: (outs[share].skip(rows.start * width + columns.start), width),
                factors,
                rows,
                depths: shares.get(share),
                columns,
                uses_strassen: false,
                start: Start::Row(&zeros),
            };
            // SAFETY: each task has its own block of its share's gradient.
            unsafe { block.multiply(isa, shares_rows) };
        });
    };
    // SAFETY: the blocks cover the weights.
    let sums = unsafe { sum_of_shares(shares.count(), height * width, fill) };
    Some(if swaps { transposed(&sums, size) } else { sums })
}

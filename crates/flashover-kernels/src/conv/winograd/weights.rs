//! Moving weights into the transformed domain, and their gradient back.

use std::ops::Range;

use super::POINTS;
use super::tiles::scatter;
use super::transforms::{Transform, Weight, WeightGrad};
use crate::Isa;
use crate::conv::Weights;
use crate::gemm::{self, panel_offset};
use crate::isa::with_simd;
use crate::memory::{Scratch, Shared, spread};
use crate::simd::{LINE, Simd};
use crate::tasks::{self, Pieces};

/// The panels of each point's matrix of weights.
pub(in crate::conv) fn transformed(
    isa: Isa,
    weights: Weights,
    allocate: fn(usize) -> Scratch,
) -> Scratch {
    let [.., height, width] = weights.conv.weight();
    let size @ [ins, outs] = if weights.is_reversed {
        [width, height]
    } else {
        [height, width]
    };
    let stride = spread(ins * outs);
    let mut transformed = allocate(POINTS * stride);
    let domain = Shared::new(&mut transformed);
    let (bands, panels) = (
        Pieces::within(ins, LINE, 64),
        Pieces::within(outs, isa.panel_width().max(LINE), 64),
    );
    tasks::for_each([bands.count(), panels.count()], &|[band, panel]| {
        let (rows, columns) = (bands.get(band), panels.get(panel));
        let mut block = Scratch::new(9 * rows.len() * columns.len());
        for (tap, to) in block
            .chunks_exact_mut(rows.len() * columns.len())
            .enumerate()
        {
            if weights.is_reversed {
                let from =
                    &weights.values[((8 - tap) * height + columns.start) * width + rows.start..];
                gemm::transpose(
                    (from, width),
                    [columns.len(), rows.len()],
                    (to, columns.len()),
                );
            } else {
                let from = weights.values[(tap * height + rows.start) * width + columns.start..]
                    .chunks(width);
                for (to, from) in to.chunks_exact_mut(columns.len()).zip(from) {
                    to.copy_from_slice(&from[..columns.len()]);
                }
            }
        }
        if let Some(half) = weights.rounding {
            isa.vectorize(
                #[inline(always)]
                || half.round_here(&mut block),
            );
        }
        // SAFETY: each task has its own block of the matrices.
        with_simd!(isa, |simd| unsafe {
            transform_weights(simd, &block, size, [rows, columns], (domain, stride));
        });
    });
    transformed
}

/// Transforms a block of the weights, `[tap][row][column]`, into panels of matrices of `size`.
///
/// # Safety
/// `domain` holds 36 such matrices, `stride` apart, and no other thread touches this block.
unsafe fn transform_weights<S: Simd>(
    simd: S,
    block: &[f32],
    size: [usize; 2],
    [rows, columns]: [Range<usize>; 2],
    (domain, stride): (Shared, usize),
) {
    let tap_len = rows.len() * columns.len();
    assert!(block.len() == 9 * tap_len && columns.len() % S::LANES == 0);
    simd.compile(
        #[inline(always)]
        || {
            // Panel by panel, so that each of the 36 matrices is written in order.
            for first in columns.clone().step_by(simd.panel_width()) {
                for (index, row) in rows.clone().enumerate() {
                    for column in
                        (first..columns.end.min(first + simd.panel_width())).step_by(S::LANES)
                    {
                        let from = block[index * columns.len() + column - columns.start..].as_ptr();
                        let to = domain.at(panel_offset::<S>(size, row, column));
                        Weight::square(
                            simd,
                            #[inline(always)]
                            // SAFETY: `from` is a whole vector of the first of nine taps in
                            // `block`.
                            |y, x| unsafe { simd.load(from.add((y * 3 + x) * tap_len)) },
                            #[inline(always)]
                            // SAFETY: `to` is in this block of the first matrix, and 35 more
                            // follow.
                            |y, line| unsafe { scatter(simd, to, stride, y, line) },
                        );
                    }
                }
            }
        },
    );
}

/// Turns the points' matrices of `size` into that block of a weight gradient of `whole` input by
/// output channels.
///
/// # Safety
/// `block` is the start of such a block, and no other thread touches it.
pub(super) unsafe fn write_weight_grad<S: Simd>(
    simd: S,
    domain: &[f32],
    [rows, columns]: [usize; 2],
    whole: [usize; 2],
    block: Shared,
) {
    let stride = domain.len() / POINTS;
    assert!(rows * columns <= stride && columns % S::LANES == 0);
    simd.compile(
        #[inline(always)]
        || {
            for row in 0..rows {
                for column in (0..columns).step_by(S::LANES) {
                    let from = domain[row * columns + column..].as_ptr();
                    let to = block.at(row * whole[1] + column);
                    WeightGrad::square(
                        simd,
                        #[inline(always)]
                        // SAFETY: `from` is a whole vector of the first of 36 matrices in `domain`.
                        |y, x| unsafe { simd.load(from.add((y * 6 + x) * stride)) },
                        #[inline(always)]
                        // SAFETY: `to` is in this block of the first tap, and eight more follow.
                        |y, line| unsafe { scatter(simd, to, whole[0] * whole[1], y, line) },
                    );
                }
            }
        },
    );
}

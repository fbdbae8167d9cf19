//! The weights' gradient: for each point, the product of the tiles of the input and the gradient.

use super::tiles::{Domain, Layout};
use super::transforms::{Input, OutputGrad};
use super::weights::write_weight_grad;
use super::{POINTS, tilings, weights_stay_cached};
use crate::Isa;
use crate::conv::blocks::pixel_shares;
use crate::conv::{Conv, Source, sum_of_shares};
use crate::gemm::{Left, Offsets, Product};
use crate::isa::with_simd;
use crate::lookahead::Span;
use crate::memory::{Scratch, Shared, spread};
use crate::simd::LINE;
use crate::sink::Sink;
use crate::tasks::{self, Pieces};

/// The most input and output channels in one task.
const BLOCK_CHANNELS: usize = 128;

pub(in crate::conv) fn weight_grad(
    isa: Isa,
    conv: &Conv,
    input: &Source,
    grad: &Source,
) -> Vec<f32> {
    let [input_tiles, output_tiles] = tilings(conv);
    let whole @ [ins, outs] = [conv.input[3], conv.out_channels];
    let [row_blocks, column_blocks] = whole.map(|len| Pieces::within(len, LINE, BLOCK_CHANNELS));
    let shares = pixel_shares(row_blocks.count() * column_blocks.count());
    let shares = Pieces::new(output_tiles.count(), LINE, shares);
    // Sums that leave the L2 cache anyway are better served by fewer, deeper passes over them.
    let most_tiles = if weights_stay_cached(conv) { 32 } else { 128 };

    let task = |out: Shared, [share, row_block, column_block]: [usize; 3]| {
        let (rows, columns) = (row_blocks.get(row_block), column_blocks.get(column_block));
        let share = shares.get(share);
        let blocks = Pieces::within(share.len(), 2, most_tiles);
        let tiles_of = |block| {
            let tiles = blocks.get(block);
            share.start + tiles.start..share.start + tiles.end
        };
        let row_stride = spread(rows.len());
        let input_slot = spread(blocks.longest() * row_stride);
        let grad_slot = spread(blocks.longest() * columns.len());
        let sum_slot = spread(rows.len() * columns.len());
        let mut inputs = Scratch::new(POINTS * input_slot);
        let mut grads = Scratch::new(POINTS * grad_slot);
        let mut sums = Scratch::new(POINTS * sum_slot);
        for block in 0..blocks.count() {
            let tiles = tiles_of(block);
            let domain = |values: &mut [f32], stride, layout| Domain {
                first: Shared::new(values),
                stride,
                layout,
            };
            // SAFETY: both domains are this task's own, and each slot has room for the tiles.
            unsafe {
                let to = domain(&mut inputs, input_slot, Layout::Rows { stride: row_stride });
                input_tiles.transform::<Input, 6>(isa, input, [tiles.clone(), rows.clone()], to);
                let to = domain(&mut grads, grad_slot, Layout::Panels);
                output_tiles.transform::<OutputGrad, 4>(
                    isa,
                    grad,
                    [tiles.clone(), columns.clone()],
                    to,
                );
            }
            let depths: Vec<_> = (0..tiles.len()).map(|tile| tile * row_stride).collect();
            for point in 0..POINTS {
                let next = (point + 1) % POINTS;
                let slot =
                    |domain: &[f32], len| Span::new(domain.as_ptr(), next * len..(next + 1) * len);
                let product = Product {
                    left: Left {
                        depths: Offsets::Listed(&depths),
                        ..Left::transposed(&inputs[point * input_slot..], row_stride)
                    },
                    panels: &grads[point * grad_slot..],
                    rows: rows.len(),
                    depth: tiles.len(),
                    columns: 0..columns.len(),
                    placement: Offsets::Strided(columns.len()),
                    upcoming: &[
                        slot(&grads, grad_slot),
                        slot(&inputs, input_slot),
                        slot(&sums, sum_slot),
                    ],
                };
                let sink = Sink::plain(Shared::new(&mut sums[point * sum_slot..]), block > 0);
                // SAFETY: `sums` is this task's own, and each slot has room for the product.
                unsafe { product.write(isa, &sink) };
            }
        }
        let block = out.skip(rows.start * outs + columns.start);
        // SAFETY: each task has its own block of its share's gradient.
        with_simd!(isa, |simd| unsafe {
            write_weight_grad(simd, &sums, [rows.len(), columns.len()], whole, block);
        });
    };
    let counts = [shares.count(), row_blocks.count(), column_blocks.count()];
    let fill = |outs: &[Shared]| tasks::for_each(counts, &|index| task(outs[index[0]], index));
    // SAFETY: the blocks cover the weights.
    unsafe { sum_of_shares(shares.count(), 9 * ins * outs, fill) }
}

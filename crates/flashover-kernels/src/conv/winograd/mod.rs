//! Winograd's F(4×4, 3×3) for all three passes: 36 multiplies a tile in place of 144.

mod tiles;
mod transforms;
mod weight_grad;
mod weights;

use super::blocks::Grid;
use super::{Conv, Source, Weights, volume};
use crate::Isa;
use crate::gemm::{Left, Offsets, Product, TILE_ROWS};
use crate::lookahead::Span;
use crate::memory::{Scratch, Shared, spread};
use crate::simd::LINE;
use crate::sink::Sink;
use crate::tasks::{self, Pieces};
use tiles::{Domain, Layout, Tiling};
use transforms::Input;
pub(super) use weight_grad::weight_grad;
pub(super) use weights::transformed;

/// Output pixels along each side of a tile.
const SIDE: usize = 4;
pub(super) const POINTS: usize = 36;
/// Transformed weights up to this many floats stay in the L2 cache from one task to the next.
const CACHED_WEIGHTS: usize = POINTS * 64 * 64;
/// The most weights in one product of [`forward_in_stages`].
const STAGE_WEIGHTS: usize = 32 << 10;
/// Fewer tiles do not pay for transforming the weights.
pub(super) const FEWEST_TILES: usize = 32;
/// Fewer do not pay for reading weights that are four times as large.
pub(super) const FEWEST_PREPARED_TILES: usize = 16;

pub(super) fn applies(isa: Isa, conv: &Conv) -> bool {
    let are_vectors = |channels: usize| channels >= LINE && channels.is_multiple_of(isa.lanes());
    conv.kernel == [3; 2]
        && conv.stride == [1; 2]
        && conv.dilation == [1; 2]
        && conv.groups == 1
        && conv.padding.iter().all(|&padding| padding <= 2)
        && are_vectors(conv.input[3])
        && are_vectors(conv.out_channels)
}

/// Whether the tiles are full enough, and many enough.
pub(super) fn pays(conv: &Conv, fewest_tiles: usize) -> bool {
    let tiles = tilings(conv)[1].count();
    let pixels = volume(conv.output()) / conv.out_channels;
    tiles >= fewest_tiles && pixels >= 8 * tiles
}

/// The tiles of the input and of the output.
fn tilings(conv: &Conv) -> [Tiling; 2] {
    let output = conv.output();
    let grid = [output[1].div_ceil(SIDE), output[2].div_ceil(SIDE)];
    [(conv.input, conv.padding), (output, [0; 2])].map(|(shape, margin)| Tiling {
        shape,
        grid,
        margin,
    })
}

/// Whether the transformed weights stay in the L2 cache from one task to the next.
fn weights_stay_cached(conv: &Conv) -> bool {
    POINTS * conv.input[3] * conv.out_channels <= CACHED_WEIGHTS
}

/// How the products of a forward pass are cut into tasks.
pub(super) enum Cut {
    /// Blocks of tiles.
    Blocks(Pieces),
    /// The tiles and the output channels of each point.
    Stages(Grid),
}

impl Cut {
    pub(super) fn new(isa: Isa, conv: &Conv) -> Self {
        let ([ins, outs], tiling) = ([conv.input[3], conv.out_channels], tilings(conv)[1]);
        let (tiles, across, threads) =
            (tiling.count(), tiling.grid[1], rayon::current_num_threads());
        let most_tiles = if weights_stay_cached(conv) { 30 } else { 72 };
        // Whole rows of tiles lie together in memory.
        let takes_rows = 2 * across <= most_tiles && tiles > 8 * most_tiles;
        let unit = if takes_rows { across } else { TILE_ROWS };
        let blocks = Pieces::within(tiles, unit, most_tiles).balanced();
        // Each block reads all the weights. In stages, the transformed tiles leave the cache instead.
        let rereads_less = (blocks.count() - 1) * ins * outs < 2 * tiles * (ins + outs);
        if rereads_less && blocks.count() >= threads {
            return Self::Blocks(blocks);
        }
        let fewest = threads.div_ceil(POINTS);
        let columns = Pieces::within(outs, isa.panel_width(), STAGE_WEIGHTS / ins);
        let columns = columns.recut(columns.count().max(fewest));
        let row_blocks = tiles.div_ceil(256).max(fewest.div_ceil(columns.count()));
        Self::Stages(Grid {
            rows: Pieces::new(tiles, TILE_ROWS, row_blocks),
            columns,
        })
    }
}

/// # Safety
/// `sink` has the output's shape.
pub(super) unsafe fn forward(isa: Isa, conv: &Conv, input: &Source, weights: &[f32], sink: Sink) {
    match Cut::new(isa, conv) {
        _ if volume(conv.output()) == 0 => {}
        // SAFETY: the caller vouches for the sink, and the cut is this convolution's.
        Cut::Blocks(blocks) => unsafe {
            forward_in_blocks(isa, conv, (input, blocks), weights, sink)
        },
        // SAFETY: likewise.
        Cut::Stages(grid) => unsafe { forward_in_stages(isa, conv, (input, grid), weights, sink) },
    }
}

/// Each task takes a block of tiles all the way from the input to the output.
///
/// # Safety
/// `sink` has the output's shape, and the cut is the one that [`Cut::new`] makes.
unsafe fn forward_in_blocks(
    isa: Isa,
    conv: &Conv,
    (input, blocks): (&Source, Pieces),
    weights: &[f32],
    sink: Sink,
) {
    let ([input_tiles, output_tiles], [ins, outs]) =
        (tilings(conv), [conv.input[3], conv.out_channels]);
    let (slot, weight_stride) = (
        spread(blocks.longest() * ins.max(outs)),
        weights.len() / POINTS,
    );
    let weights_stay_cached = weights_stay_cached(conv);
    let in_order: Vec<_> = (0..ins).collect();
    tasks::for_each([blocks.count()], &|[block]| {
        let tiles = blocks.get(block);
        // Each point's product replaces the input of the point before, which is still in cache.
        let mut slots = Scratch::new((POINTS + 1) * slot);
        let domain = Domain {
            first: Shared::new(&mut slots[slot..]),
            stride: slot,
            layout: Layout::Rows { stride: ins },
        };
        // SAFETY: the slots are this task's own, and each has room for the tiles.
        unsafe { input_tiles.transform::<Input, 6>(isa, input, [tiles.clone(), 0..ins], domain) };
        let outputs = sink.spans(outs, [output_tiles.pixels(tiles.clone()), 0..outs]);
        let next_pixels = input_tiles.pixels(blocks.get(block + 1));
        let next_input: Vec<_> = input.spans((next_pixels, 1), &(0..ins)).collect();
        let mut upcoming = Vec::new();
        for point in 0..POINTS {
            let (product, rest) = slots[point * slot..].split_at_mut(slot);
            let (next, half) = ((point + 1) % POINTS * weight_stride, POINTS / 2);
            upcoming.clear();
            if !weights_stay_cached || blocks.count() <= 8 * rayon::current_num_threads() {
                upcoming.push(Span::new(weights.as_ptr(), next..next + ins * outs));
            }
            if weights_stay_cached {
                let spans = if point < half {
                    &outputs[..]
                } else {
                    &next_input
                };
                upcoming.extend(spans.iter().map(|span| span.part(point % half, half)));
            } else {
                upcoming.push(Span::new(rest.as_ptr(), slot..slot + tiles.len() * ins));
            }
            let of_point = Product {
                left: Left {
                    depths: Offsets::Listed(&in_order),
                    ..Left::row_major(rest, ins)
                },
                panels: &weights[point * weight_stride..],
                rows: tiles.len(),
                depth: ins,
                columns: 0..outs,
                placement: Offsets::Strided(outs),
                upcoming: &upcoming,
            };
            // SAFETY: the slot is this task's own, and has room for the product.
            unsafe { of_point.write(isa, &Sink::plain(Shared::new(product), false)) };
        }
        // SAFETY: each task has its own tiles of the sink.
        unsafe { output_tiles.write(isa, (&slots, slot), [tiles, 0..outs], &sink) };
    });
}

/// All the tiles are transformed, then multiplied, then written, so each weight is read once.
///
/// # Safety
/// `sink` has the output's shape, and the cut is the one that [`Cut::new`] makes.
unsafe fn forward_in_stages(
    isa: Isa,
    conv: &Conv,
    (input, Grid { rows, columns }): (&Source, Grid),
    weights: &[f32],
    sink: Sink,
) {
    let ([input_tiles, output_tiles], [ins, outs]) =
        (tilings(conv), [conv.input[3], conv.out_channels]);
    let (tiles, weight_stride) = (output_tiles.count(), weights.len() / POINTS);
    let [input_stride, product_stride] = [ins, outs].map(|channels| spread(tiles * channels));
    let mut inputs = Scratch::new(POINTS * input_stride);
    let mut products = Scratch::new(POINTS * product_stride);
    let grid_of = |channels: usize| {
        let blocks = Pieces::within(tiles, 1, 16).balanced();
        let shares = rayon::current_num_threads().div_ceil(blocks.count());
        (blocks, Pieces::new(channels, LINE, shares))
    };

    let (first, (blocks, shares)) = (Shared::new(&mut inputs), grid_of(ins));
    tasks::for_each([blocks.count(), shares.count()], &|[block, share]| {
        let (tiles, channels) = (blocks.get(block), shares.get(share));
        let first = first.skip(tiles.start * ins + channels.start);
        let domain = Domain {
            first,
            stride: input_stride,
            layout: Layout::Rows { stride: ins },
        };
        // SAFETY: each task has its own block of the matrices.
        unsafe { input_tiles.transform::<Input, 6>(isa, input, [tiles, channels], domain) };
    });

    let (first, in_order): (_, Vec<_>) = (Shared::new(&mut products), (0..ins).collect());
    tasks::for_each([POINTS, rows.count(), columns.count()], &|[
        point,
        row_block,
        block,
    ]| {
        let (own, next) = (
            rows.get(row_block),
            columns.get((block + 1) % columns.count()),
        );
        let next_point = point + usize::from(next.start == 0);
        let next_weights = next_point * weight_stride + next.start * ins;
        let next_inputs = (point + 1) * input_stride + own.start * ins;
        let product = Product {
            left: Left {
                depths: Offsets::Listed(&in_order),
                ..Left::row_major(&inputs[point * input_stride + own.start * ins..], ins)
            },
            panels: &weights[point * weight_stride + columns.get(block).start * ins..],
            rows: own.len(),
            depth: ins,
            columns: columns.get(block),
            placement: Offsets::Strided(outs),
            upcoming: &[
                Span::new(
                    weights.as_ptr(),
                    next_weights..next_weights + next.len() * ins,
                ),
                Span::new(inputs.as_ptr(), next_inputs..next_inputs + own.len() * ins)
                    .part(block, columns.count()),
                Span::block(
                    first.at(next_point * product_stride),
                    outs,
                    [own.clone(), next],
                ),
            ],
        };
        let sink = Sink::plain(first.skip(point * product_stride + own.start * outs), false);
        // SAFETY: each task has its own block of one point's matrix.
        unsafe { product.write(isa, &sink) };
    });

    let (blocks, shares) = grid_of(outs);
    tasks::for_each([blocks.count(), shares.count()], &|[block, share]| {
        let (tiles, channels) = (blocks.get(block), shares.get(share));
        let domain = (&products[tiles.start * outs..], product_stride);
        // SAFETY: each task has its own block of the sink.
        unsafe { output_tiles.write(isa, domain, [tiles, channels], &sink) };
    });
}

/// The input's gradient is a convolution too, with the weights turned around.
///
/// # Safety
/// `sink` has the input's shape.
pub(super) unsafe fn input_grad(isa: Isa, grad: &Source, weights: Weights, sink: Sink) {
    let conv = weights.conv;
    let backward = Conv {
        padding: conv.padding.map(|padding| 2 - padding),
        ..Conv::new(conv.output(), conv.input[3], 3)
    };
    assert_eq!(backward.output(), conv.input);
    // SAFETY: the output of `backward` has the input's shape, as the sink has.
    unsafe {
        forward(
            isa,
            &backward,
            grad,
            &transformed(isa, weights, Scratch::new),
            sink,
        )
    };
}

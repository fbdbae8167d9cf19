//! Convolution with one channel in each group: products of vectors of channels, lane by lane.

/// Repeats `$body` for each constant below `$len`. Left to itself, the compiler keeps such large
/// loops, and with them the sums in memory.
macro_rules! unrolled {
    ($index:ident in $len:expr, $body:block) => {
        unrolled!($index, $len, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12)
    };
    ($index:ident, $len:expr, $body:block, $($value:literal)*) => {
        $(if $value < $len {
            let $index: usize = std::convert::identity($value);
            $body
        })*
    };
}

mod sliding;
pub(super) mod streaming;

use std::ops::Range;

use super::blocks::Grid;
use super::classes::Class;
use super::direct_weight::grad_panels;
use super::patches::Band;
use super::{Conv, Patches, Source, sum_of_shares, volume};
use crate::Isa;
use crate::gemm::{self, Kind, Left, Offsets, Product};
use crate::memory::{Scratch, Shared};
use crate::sink::Sink;
use crate::tasks::{self, Pieces};

/// The most floats that a task reads and writes, which share the L2 cache with the next task's.
const TASK_FLOATS: usize = 64 << 10;

pub(super) fn applies(conv: &Conv) -> bool {
    conv.groups == conv.input[3] && conv.groups == conv.out_channels
}

/// Blocks of lines, for tasks that also touch `others` more pixels for each patch.
fn grid(isa: Isa, patches: &Patches, others: usize) -> Grid {
    let most_rows = TASK_FLOATS / ((patches.pixels_a_row() + others) * patches.channels);
    Grid::new(
        isa,
        Pieces::within(patches.rows(), patches.unit(), most_rows),
        patches.channels,
        1,
    )
}

fn band(isa: Isa, patches: &Patches, source: &Source, block: [Range<usize>; 2]) -> Band {
    let pitch = gemm::panels_len(isa, 1, block[1].len());
    patches.band(isa, source, block, pitch)
}

fn left(band: &Band) -> Left<'_> {
    Left {
        kind: Kind::Lanes,
        values: &band.values,
        rows: Offsets::Listed(&band.origins),
        depths: Offsets::Listed(&band.taps),
    }
}

fn streams(isa: Isa, conv: &Conv, source: &Source) -> bool {
    source.fits_registers() && streaming::applies(isa, conv)
}

/// # Safety
/// `conv` is depthwise, and `sink` has the output's shape.
pub(super) unsafe fn forward(isa: Isa, conv: &Conv, input: &Source, weight: &[f32], sink: Sink) {
    match streams(isa, conv, input) {
        // SAFETY: streaming applies, and the caller vouches for the rest.
        true => unsafe { streaming::forward(isa, conv, *input, weight, sink) },
        // SAFETY: the class is that of the whole output, whose shape the sink has.
        false => unsafe { multiply(isa, &[Class::of_output(conv)], input, weight, sink) },
    }
}

/// # Safety
/// `conv` is depthwise, and `sink` has the input's shape.
pub(super) unsafe fn input_grad(isa: Isa, conv: &Conv, grad: &Source, weight: &[f32], sink: Sink) {
    if streams(isa, conv, grad) && grad.terms.is_none() {
        // SAFETY: streaming applies, `grad` is not scaled, and the caller vouches for the rest.
        return unsafe { streaming::input_grad(isa, conv, *grad, weight, sink) };
    }
    let classes: Vec<_> = Class::of_input_grad(conv, sink.accumulate).collect();
    // SAFETY: the classes lie in the input, whose shape the sink has.
    unsafe { multiply(isa, &classes, grad, weight, sink) };
}

/// The classes of an input's gradient interleave, so each task takes its lines in all of them.
///
/// # Safety
/// `sink` has the shape that the classes' lattices lie in.
unsafe fn multiply(isa: Isa, classes: &[Class], source: &Source, weight: &[f32], sink: Sink) {
    let Some(first) = classes.first() else {
        return;
    };
    if classes.len() == 1 && first.is_dense() && sliding::applies(isa, &first.patches) {
        // SAFETY: it applies, and the caller vouches for the sink.
        return unsafe { sliding::multiply(isa, first, source, weight, sink) };
    }
    let (grid, channels) = (
        grid(isa, &first.patches, classes.len()),
        first.patches.channels,
    );
    let (blocks, pixels) = (
        grid.rows.count(),
        first.patches.images * first.at[0].len * first.at[1].len,
    );
    tasks::for_each([grid.columns.count(), blocks], &|[share, block]| {
        let columns = grid.columns.get(share);
        let next_pixels = pixels * (block + 1) / blocks..pixels * blocks.min(block + 2) / blocks;
        let next = sink.spans(channels, [next_pixels, columns.clone()]);
        for (index, Class { patches, taps, .. }) in classes.iter().enumerate() {
            let rows = Pieces::new(patches.rows(), patches.unit(), blocks).get(block);
            if rows.is_empty() {
                continue;
            }
            let size = [taps.len(), columns.len()];
            let mut panels = Scratch::new(gemm::panels_len(isa, size[0], size[1]));
            for (row, tap) in taps.iter().enumerate() {
                let from = &weight[tap * channels + columns.start..];
                gemm::pack_rows(isa, (from, 0), row..row + 1, size, &mut panels);
            }
            let band = band(isa, patches, source, [rows.clone(), columns.clone()]);
            let offsets = classes[index].places(rows.clone(), channels);
            let upcoming = next.map(|span| span.part(index, classes.len()));
            let product = Product {
                left: left(&band),
                panels: &panels,
                rows: rows.len(),
                depth: taps.len(),
                columns: columns.clone(),
                placement: Offsets::Listed(&offsets),
                upcoming: &upcoming,
            };
            // SAFETY: each task has its own rows and columns of the sink.
            unsafe {
                product.write(isa, &sink);
                sink.finish(isa, &offsets, columns.clone());
            }
        }
    });
}

pub(super) fn weight_grad(isa: Isa, conv: &Conv, input: &Source, grad: &Source) -> Vec<f32> {
    let is_alike = grad.terms.is_none() && grad.values.half() == input.values.half();
    if is_alike && streams(isa, conv, input) && streams(isa, conv, grad) {
        return streaming::weight_grad(isa, conv, *input, *grad);
    }
    let (patches, channels) = (Patches::of_input(conv), conv.groups);
    if sliding::applies(isa, &patches) {
        return sliding::weight_grad(isa, &patches, input, grad);
    }
    let grid = grid(isa, &patches, 2);
    let shares = Pieces::new(grid.rows.count(), 1, 4 * rayon::current_num_threads());
    let task = |out: Shared, share: Range<usize>, columns: Range<usize>| {
        for (index, block) in share.enumerate() {
            let (pixels, next) = (grid.rows.get(block), grid.rows.get(block + 1));
            let band = band(isa, &patches, input, [pixels.clone(), columns.clone()]);
            let panels = grad_panels(isa, grad, pixels.clone(), columns.clone());
            let mut upcoming = Vec::new();
            upcoming.extend(grad.spans((next.clone(), 1), &columns));
            patches.add_spans(input, [next, columns.clone()], &mut upcoming);
            let product = Product {
                left: left(&band).swapped(),
                panels: &panels,
                rows: patches.taps(),
                depth: pixels.len(),
                columns: columns.clone(),
                placement: Offsets::Strided(channels),
                upcoming: &upcoming,
            };
            // SAFETY: each task has its own columns of its share's gradient.
            unsafe { product.write(isa, &Sink::plain(out, index > 0)) };
        }
    };
    let fill = |outs: &[Shared]| {
        tasks::for_each([grid.columns.count(), shares.count()], &|[
            columns,
            share,
        ]| {
            task(outs[share], shares.get(share), grid.columns.get(columns));
        });
    };
    // SAFETY: each share's first block writes all its weights.
    unsafe { sum_of_shares(shares.count(), volume(conv.weight()), fill) }
}

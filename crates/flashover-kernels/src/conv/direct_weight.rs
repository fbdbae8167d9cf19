//! The weights' gradient as the product of the transposed patches and the output's gradient.

use std::ops::Range;

use super::blocks::pixel_shares;
use super::{Conv, Pairing, Patches, Source, patches, sum_of_shares, volume};
use crate::gemm::{self, Kind, Left, Offsets, Product};
use crate::memory::{Scratch, Shared};
use crate::simd::LINE;
use crate::sink::Sink;
use crate::tasks::{self, Pieces, shifted};
use crate::{Half, Isa};

/// The most sums that a task keeps, in the L2 cache, while the pixels stream past.
const TASK_SUMS: usize = 96 << 10;
const TASK_COLUMNS: usize = 512;
/// Pixels in one product.
const BLOCK_PIXELS: usize = 96;
/// A product of so few rows takes blocks of twice the pixels, to pay for its set-up.
const FEW_ROWS: usize = 64;

/// `rounding` is that of both factors.
pub(super) fn weight_grad(
    isa: Isa,
    conv: &Conv,
    [input, grad]: [&Source; 2],
    rounding: Option<Half>,
) -> Vec<f32> {
    let mut patches = Patches::of_input(conv);
    let ([.., ins, outs], taps) = (conv.weight(), patches.taps());
    let width = outs / conv.groups;
    // The sum runs over images too, so pairs come from the two halves of the batch.
    let has_pairs = isa.multiplies_bf16() && rounding == Some(Half::Bf16) && patches.images > 1;
    let kind = if has_pairs { Kind::Pairs } else { Kind::Floats };
    patches.images = patches.images.div_ceil(kind.values());
    let halves = |[_, height, width, _]: [usize; 4]| {
        has_pairs.then_some(Pairing::Pixels(patches.images * height * width))
    };
    let (input, grad) = (
        &input.paired(halves(conv.input)),
        &grad.paired(halves(conv.output())),
    );
    let most_columns = (TASK_SUMS / (taps * ins)).clamp(TASK_COLUMNS / 2, TASK_COLUMNS);
    let most_columns = most_columns.min(TASK_SUMS / (taps * ins.min(LINE)));
    let column_blocks = Pieces::within(width, isa.panel_width(), most_columns);
    let channel_blocks = Pieces::within(ins, LINE, TASK_SUMS / (taps * column_blocks.longest()));
    let blocks = conv.groups * channel_blocks.count() * column_blocks.count();
    let shares = Pieces::new(patches.rows(), patches.unit(), pixel_shares(blocks));

    let task = |out: Shared, [share, group, channel_block, column_block]: [usize; 4]| {
        let (own, share) = (channel_blocks.get(channel_block), shares.get(share));
        let channels = shifted(own.clone(), group * ins);
        let columns = shifted(column_blocks.get(column_block), group * width);
        let rows = taps * own.len();
        let mut sums = Scratch::new(gemm::panels_len(isa, rows, columns.len()));
        let blocks = Pieces::within(
            share.len(),
            patches.unit(),
            BLOCK_PIXELS * if rows <= FEW_ROWS { 2 } else { 1 },
        );
        let (mut next_block, panel_count) = (Vec::new(), gemm::panels(isa, columns.len()).count());
        for block in 0..blocks.count() {
            let [pixels, next] =
                [block, block + 1].map(|block| shifted(blocks.get(block), share.start));
            let band = patches.band(
                isa,
                input,
                [pixels.clone(), channels.clone()],
                patches::pitch(own.len()),
            );
            next_block.clear();
            patches.add_spans(input, [next.clone(), channels.clone()], &mut next_block);
            next_block.extend(grad.spans((next, 1), &columns));
            let offsets = band.columns(own.len());
            let left = Left {
                kind,
                values: &band.values,
                rows: Offsets::Listed(&offsets),
                depths: Offsets::Listed(&band.origins),
            };
            // One panel at a time, which stays in the L1 cache from its copy to its last use.
            for (index, (of_panel, width)) in gemm::panels(isa, columns.len()).enumerate() {
                let upcoming: Vec<_> = next_block
                    .iter()
                    .map(|span| span.part(index, panel_count))
                    .collect();
                let panel = grad_panels(
                    isa,
                    grad,
                    pixels.clone(),
                    shifted(of_panel.clone(), columns.start),
                );
                let product = Product {
                    left,
                    panels: &panel,
                    rows,
                    depth: pixels.len(),
                    columns: 0..width,
                    placement: Offsets::Strided(width),
                    upcoming: &upcoming,
                };
                let sums = Shared::new(&mut sums[of_panel.start * rows..][..rows * width]);
                // SAFETY: `sums` is this task's own, and has the product's size.
                unsafe { product.write(isa, &Sink::plain(sums, block > 0)) };
            }
        }
        for (index, row) in (0..taps)
            .flat_map(|tap| shifted(own.clone(), tap * ins))
            .enumerate()
        {
            for (of_panel, width) in gemm::panels(isa, columns.len()) {
                let from = &sums[of_panel.start * rows + index * width..][..of_panel.len()];
                let to = out.at(row * outs + columns.start + of_panel.start);
                // SAFETY: each task has its own block of its share's gradient.
                unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
            }
        }
    };
    let counts = [
        shares.count(),
        conv.groups,
        channel_blocks.count(),
        column_blocks.count(),
    ];
    let fill = |outs: &[Shared]| tasks::for_each(counts, &|index| task(outs[index[0]], index));
    // SAFETY: the blocks cover the weights.
    unsafe { sum_of_shares(shares.count(), volume(conv.weight()), fill) }
}

/// A block of the output's gradient as the right factor of a product.
pub(super) fn grad_panels(
    isa: Isa,
    grad: &Source,
    pixels: Range<usize>,
    columns: Range<usize>,
) -> Scratch {
    let mut panels = Scratch::new(gemm::panels_len(isa, pixels.len(), columns.len()));
    if let Some((values, pitch)) = grad
        .in_place()
        .filter(|_| columns.len() >= isa.panel_width())
    {
        let from = &values[pixels.start * pitch + columns.start..];
        gemm::pack(isa, from, pitch, [pixels.len(), columns.len()], &mut panels);
        return panels;
    }
    for (own, width) in gemm::panels(isa, columns.len()) {
        let to = &mut panels[own.start * pixels.len()..][..width * pixels.len()];
        if own.len() < width {
            to.fill(0.0);
        }
        grad.read(
            isa,
            (pixels.clone(), 1),
            shifted(own, columns.start),
            (to, width),
        );
    }
    panels
}

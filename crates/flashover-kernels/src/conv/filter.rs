//! Weights in the layout that the direct products read.

use std::borrow::Cow;
use std::ops::Range;

use super::blocks::{Grid, cache_floats};
use super::classes::Class;
use super::{Conv, Patches};
use crate::gemm::{self, Kind};
use crate::memory::{Scratch, Shared};
use crate::simd::LINE;
use crate::tasks::{self, Pieces};
use crate::{Half, Isa};

/// The most depth in one product. Deeper sums go through the output in several passes.
const BLOCK_DEPTH: usize = 576;
/// The most floats in a task's patches and outputs, which share the L2 cache with the next task's.
const TASK_FLOATS: usize = 48 << 10;
/// Fewer rows than this would not pay for reading the weights.
const FEWEST_ROWS: usize = 96;

/// Whether products of this many channels a group are made of pairs of bf16.
pub(super) fn kind(isa: Isa, rounding: Option<Half>, channels: usize) -> Kind {
    let has_pairs = channels >= LINE && channels.is_multiple_of(2);
    match isa.multiplies_bf16() && rounding == Some(Half::Bf16) && has_pairs {
        true => Kind::Pairs,
        false => Kind::Floats,
    }
}

/// A convolution's weights, as they are given.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub conv: &'a Conv,
    pub values: &'a [f32],
    pub rounding: Option<Half>,
    /// Whether they lead back from the output to the input.
    pub is_reversed: bool,
}

impl<'a> Weights<'a> {
    pub(super) fn rounded(self, isa: Isa) -> Cow<'a, [f32]> {
        self.rounding.map_or(self.values.into(), |half| {
            half.rounded(isa, self.values).into()
        })
    }
}

/// The weights of one [`Class`], packed as blocks of panels in the order of their use, and the
/// cut of the work that they are packed for.
pub(super) struct Filter {
    isa: Isa,
    pub packed: Scratch,
    pub kind: Kind,
    taps: usize,
    /// Input channels in one group.
    ins: usize,
    /// Output channels in one group.
    pub width: usize,
    /// The input channels of each pass. A pass takes all the taps.
    pub passes: Pieces,
    pub rows: Pieces,
    /// The output channels of each product.
    pub columns: Pieces,
    /// The blocks of `columns` that each task takes.
    pub shares: Pieces,
}

impl Filter {
    /// The cut of the work, with no weights yet.
    pub(super) fn blank(isa: Isa, patches: &Patches, width: usize, kind: Kind) -> Self {
        let (taps, ins) = (patches.taps(), patches.channels / patches.groups);
        let most = (BLOCK_DEPTH * kind.values()).checked_div(taps);
        let passes = Pieces::within(ins, LINE * kind.values(), most.unwrap_or(ins + 2 * LINE));
        let depth = taps * passes.longest() / kind.values();
        let most_rows = (TASK_FLOATS / (depth + width)).max(FEWEST_ROWS);
        let grid = Grid::new(
            isa,
            Pieces::within(patches.rows(), patches.unit(), most_rows),
            width,
            patches.groups,
        );
        // Nothing hides the wait for a thread's first block, which counts when it has few rows.
        let is_short = grid.rows.count() <= 2 * rayon::current_num_threads();
        let block_floats = cache_floats() / if is_short { 20 } else { 5 };
        let blocks = Pieces::within(
            grid.columns.longest(),
            isa.panel_width(),
            block_floats / depth.max(1),
        );
        let columns = grid.columns.recut(grid.columns.count() * blocks.count());
        Self {
            isa,
            packed: Scratch::default(),
            kind,
            taps,
            ins,
            width,
            passes,
            rows: grid.rows,
            columns,
            shares: Pieces::new(columns.count(), 1, grid.columns.count()),
        }
    }

    pub(super) fn pack(
        isa: Isa,
        class: &Class,
        weights: Weights,
        allocate: fn(usize) -> Scratch,
    ) -> Self {
        let (conv, groups) = (weights.conv, weights.conv.groups);
        let [.., height, stride] = conv.weight();
        let [ins, width] = if weights.is_reversed {
            [stride / groups, height]
        } else {
            [height, stride / groups]
        };
        let mut filter = Self::blank(isa, &class.patches, width, kind(isa, weights.rounding, ins));
        filter.packed = allocate(groups * gemm::panels_len(isa, filter.depth(ins), width));
        let packed = Shared::new(&mut filter.packed);
        let counts = [groups, filter.passes.count(), filter.columns.count()];
        tasks::for_each(counts, &|index @ [group, pass, block]| {
            let (channels, columns) = (filter.passes.get(pass), filter.columns.get(block));
            let size = [class.taps.len() * channels.len(), columns.len()];
            let pack = |to: &mut [f32]| {
                for (index, tap) in class.taps.iter().enumerate() {
                    let matrix = &weights.values[tap * height * stride + group * stride / groups..];
                    let rows = index * channels.len()..(index + 1) * channels.len();
                    if weights.is_reversed {
                        let from = &matrix[columns.start * stride + channels.start..];
                        gemm::pack_columns(isa, (from, stride), rows, size, to);
                    } else {
                        let from = &matrix[channels.start * stride + columns.start..];
                        gemm::pack_rows(isa, (from, stride), rows, size, to);
                    }
                }
            };
            // SAFETY: the blocks are disjoint parts of `packed`.
            let to = unsafe { packed.slice(filter.place(index)) };
            if filter.kind == Kind::Pairs {
                let mut floats = Scratch::new(2 * to.len());
                pack(&mut floats);
                return gemm::pair_panels(isa, &floats, size, to);
            }
            pack(to);
            if let Some(half) = weights.rounding {
                isa.vectorize(
                    #[inline(always)]
                    || half.round_here(to),
                );
            }
        });
        filter
    }

    /// The depth of a product over so many input channels.
    pub(super) fn depth(&self, channels: usize) -> usize {
        self.taps * channels / self.kind.values()
    }

    /// Where the block of a group, a pass and a range of columns lies in `packed`.
    pub(super) fn place(&self, [group, pass, block]: [usize; 3]) -> Range<usize> {
        let (channels, columns) = (self.passes.get(pass), self.columns.get(block));
        let (above, depth) = (
            self.depth(group * self.ins + channels.start),
            self.depth(channels.len()),
        );
        let start = gemm::panels_len(self.isa, above, self.width) + depth * columns.start;
        start..start + gemm::panels_len(self.isa, depth, columns.len())
    }
}

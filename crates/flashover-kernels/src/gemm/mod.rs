//! The matrix product under every convolution, for one cache-sized block on one thread.

mod pairs;
mod panels;

use std::ops::Range;

use crate::Isa;
use crate::isa::with_simd;
use crate::lookahead::{Lookahead, Span};
use crate::simd::{Simd, prefetch};
use crate::sink::Sink;
pub(crate) use pairs::{Pairs, pair_panels, with_pairs};
pub(crate) use panels::{
    pack, pack_columns, pack_rows, panel_offset, panels, panels_len, transpose,
};

/// Rows in a register tile.
pub(crate) const TILE_ROWS: usize = 6;

/// Where the rows or the columns of a matrix lie. A list ascends.
#[derive(Clone, Copy)]
pub(crate) enum Offsets<'a> {
    Strided(usize),
    Listed(&'a [usize]),
}

impl Offsets<'_> {
    #[inline(always)]
    fn get(self, index: usize) -> usize {
        match self {
            Self::Strided(stride) => index * stride,
            Self::Listed(offsets) => offsets[index],
        }
    }
}

/// What the values of the factors are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Floats,
    /// Two bf16 values in the bits of each float. See [`Isa::multiplies_bf16`].
    Pairs,
    /// The left factor has a float for each column, side by side, as in a depthwise convolution.
    Lanes,
}

impl Kind {
    /// How many of them share a float.
    pub(crate) fn values(self) -> usize {
        if self == Self::Pairs { 2 } else { 1 }
    }
}

/// The left factor, read in place: each value lies at a row's offset plus a depth's.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub kind: Kind,
    pub values: &'a [f32],
    pub rows: Offsets<'a>,
    pub depths: Offsets<'a>,
}

impl<'a> Left<'a> {
    pub(crate) fn row_major(values: &'a [f32], stride: usize) -> Self {
        Self {
            kind: Kind::Floats,
            values,
            rows: Offsets::Strided(stride),
            depths: Offsets::Strided(1),
        }
    }

    pub(crate) fn transposed(values: &'a [f32], stride: usize) -> Self {
        Self::row_major(values, stride).swapped()
    }

    pub(crate) fn swapped(self) -> Self {
        Self {
            rows: self.depths,
            depths: self.rows,
            ..self
        }
    }
}

/// How a register tile takes one step along the depth.
trait Step<S: Simd> {
    const IS_LANEWISE: bool = false;

    #[inline(always)]
    fn mul_add(simd: S, a: S::Vector, b: S::Vector, sum: S::Vector) -> S::Vector {
        simd.mul_add(a, b, sum)
    }
}

struct Floats;
struct Lanes;
struct Paired;

impl<S: Simd> Step<S> for Floats {}

impl<S: Simd> Step<S> for Lanes {
    const IS_LANEWISE: bool = true;
}

impl<S: Pairs> Step<S> for Paired {
    #[inline(always)]
    fn mul_add(simd: S, a: S::Vector, b: S::Vector, sum: S::Vector) -> S::Vector {
        simd.dot_add(a, b, sum)
    }
}

/// `left × panels`
pub(crate) struct Product<'a> {
    pub left: Left<'a>,
    pub panels: &'a [f32],
    pub rows: usize,
    pub depth: usize,
    /// Which of the sink's columns this product makes.
    pub columns: Range<usize>,
    /// Where its rows lie in the sink.
    pub placement: Offsets<'a>,
    /// The most urgent first.
    pub upcoming: &'a [Span],
}

impl Product<'_> {
    /// # Safety
    /// The rows and columns lie inside `sink`, and no other thread touches them. The left factor's
    /// lists ascend.
    pub(crate) unsafe fn write(&self, isa: Isa, sink: &Sink) {
        if self.rows == 0 {
            return;
        }
        let strided: Vec<_>;
        let depths = match self.left.depths {
            Offsets::Listed(depths) => &depths[..self.depth],
            Offsets::Strided(stride) => {
                strided = (0..self.depth).map(|index| index * stride).collect();
                &strided
            }
        };
        debug_assert!(
            depths.is_sorted()
                && (0..self.rows)
                    .map(|row| self.left.rows.get(row))
                    .is_sorted()
        );
        let width = panels_len(isa, 1, self.columns.len());
        if let Some(last) = depths.last() {
            let reach = if self.left.kind == Kind::Lanes {
                width
            } else {
                1
            };
            assert!(self.left.rows.get(self.rows - 1) + last + reach <= self.left.values.len());
        }
        assert!(self.depth * width <= self.panels.len());
        // SAFETY: the lists ascend, so the assertions bound every read of both factors. The caller
        // vouches for the sink.
        unsafe {
            match self.left.kind {
                Kind::Floats => with_simd!(isa, |simd| self.cover::<_, Floats>(simd, depths, sink)),
                Kind::Lanes => with_simd!(isa, |simd| self.cover::<_, Lanes>(simd, depths, sink)),
                Kind::Pairs => with_pairs!(isa, |simd| self.cover::<_, Paired>(simd, depths, sink)),
            }
        }
    }

    /// Covers the product with full tiles, and its last rows and columns with smaller ones.
    ///
    /// # Safety
    /// As for [`Product::write`], whose assertions have passed for these `depths`.
    unsafe fn cover<S: Simd, T: Step<S>>(&self, simd: S, depths: &[usize], sink: &Sink) {
        let (width, columns) = (simd.panel_width(), self.columns.len());
        let tiles = self.rows.div_ceil(TILE_ROWS) * columns.div_ceil(width);
        let mut lookahead = Lookahead::new(self.upcoming, tiles, self.depth / 2);
        // Two rows alone have too few sums to hide the latency, so eight rows make two tiles of 4.
        let full_rows = match (self.rows / TILE_ROWS, self.rows % TILE_ROWS) {
            (tiles @ 1.., 1 | 2) => (tiles - 1) * TILE_ROWS,
            (tiles, _) => tiles * TILE_ROWS,
        };
        let full_columns = columns / width * width;
        for (rows, is_rest) in [(0..full_rows, false), (full_rows..self.rows, true)] {
            for columns in [0..full_columns, full_columns..columns] {
                let vectors = columns.len().min(width).div_ceil(S::LANES);
                macro_rules! by_vectors {
                    ($rows:literal) => {
                        match vectors {
                            0 => continue,
                            1 => Self::tiles::<S, T, $rows, 1>,
                            3 if S::PANEL_VECTORS > 2 => Self::tiles::<S, T, $rows, 3>,
                            4 if S::PANEL_VECTORS > 2 => Self::tiles::<S, T, $rows, 4>,
                            _ => Self::tiles::<S, T, $rows, 2>,
                        }
                    };
                }
                let tiles = match (rows.len(), is_rest) {
                    (0, _) => continue,
                    (5, _) | (_, false) => by_vectors!(6),
                    (1 | 2, _) => by_vectors!(2),
                    _ => by_vectors!(4),
                };
                // SAFETY: the ranges lie in the product, and the panels in `columns` are `vectors`
                // wide, as the chosen tiles are.
                unsafe {
                    tiles(
                        self,
                        simd,
                        [rows.clone(), columns],
                        depths,
                        sink,
                        &mut lookahead,
                    )
                };
            }
        }
    }

    /// Computes `rows × columns` in tiles of `R` rows and `V` vectors.
    ///
    /// # Safety
    /// As for [`Product::cover`]. The ranges lie in the product, and `columns` is a run of panels
    /// that are each `V` vectors wide.
    unsafe fn tiles<S: Simd, T: Step<S>, const R: usize, const V: usize>(
        &self,
        simd: S,
        [rows, columns]: [Range<usize>; 2],
        depths: &[usize],
        sink: &Sink,
        lookahead: &mut Lookahead,
    ) {
        // SAFETY: `row` and `column` stay within the ranges, so each tile reads a whole panel and
        // rows of the left factor that `write` has checked, and is put inside the product.
        unsafe {
            simd.compile(
                #[inline(always)]
                || {
                    for first in rows.clone().step_by(R) {
                        let kept = R.min(rows.end - first);
                        let mut left = [self.left.values.as_ptr(); R];
                        let mut offsets = [0; R];
                        for r in 0..R {
                            // A row past the end repeats the last one, and is not stored.
                            let row = first + r.min(kept - 1);
                            left[r] = left[r].wrapping_add(self.left.rows.get(row));
                            offsets[r] = self.placement.get(row);
                        }
                        for column in columns.clone().step_by(V * S::LANES) {
                            let panel = self.panels.as_ptr().add(column * self.depth);
                            let mut left = left;
                            if T::IS_LANEWISE {
                                for r in 0..R {
                                    left[r] = left[r].wrapping_add(column);
                                }
                            }
                            let sums = sums::<S, T, R, V>(simd, left, depths, panel, lookahead);
                            let (at, width) = (self.columns.start + column, columns.end - column);
                            if width >= V * S::LANES {
                                sink.put(simd, offsets, kept, (at, None), sums);
                            } else {
                                sink.put(simd, offsets, kept, (at, Some(width % S::LANES)), sums);
                            }
                        }
                    }
                },
            );
        }
    }
}

/// The inner loop: one register tile over the whole depth.
///
/// # Safety
/// `panel` has `V` vectors for each of `depths`. At each of them, each of `left` has a float, or
/// `V` vectors if `T::IS_LANEWISE`.
#[inline(always)]
unsafe fn sums<S: Simd, T: Step<S>, const R: usize, const V: usize>(
    simd: S,
    left: [*const f32; R],
    depths: &[usize],
    mut panel: *const f32,
    lookahead: &mut Lookahead,
) -> [[S::Vector; V]; R] {
    let mut requests = lookahead.next_tile(left[0]);
    let mut sums = [[simd.splat(0.0); V]; R];
    macro_rules! step {
        ($along:expr) => {
            let mut right = [simd.splat(0.0); V];
            for v in 0..V {
                // SAFETY: `panel` has moved on by `V` vectors for each earlier depth.
                right[v] = unsafe { simd.load(panel.add(v * S::LANES)) };
            }
            for r in 0..R {
                for v in 0..V {
                    let factor = match T::IS_LANEWISE {
                        // SAFETY: lanewise, a row has `V` vectors at each depth.
                        true => unsafe { simd.load(left[r].add($along + v * S::LANES)) },
                        // SAFETY: a row has a float at each depth.
                        false => simd.splat(unsafe { *left[r].add($along) }),
                    };
                    sums[r][v] = T::mul_add(simd, factor, right[v], sums[r][v]);
                }
            }
            panel = panel.wrapping_add(V * S::LANES);
        };
    }
    let (odd, twos) = depths.as_rchunks::<2>();
    if let &[along] = odd {
        step!(along);
    }
    for &[first, second] in twos {
        prefetch(requests.take());
        step!(first);
        step!(second);
    }
    sums
}

//! Strassen's product of large matrices: seven products of halves in place of eight.
//!
//! No sum of parts is ever written whole. Each is formed as it is brought into the cache, and each
//! tile of a product goes from the registers into all the parts of the result that it belongs to.
//! Huang et al. describe that in "Strassen's Algorithm Reloaded" (2016).

mod factor;
mod scheme;
mod tile;

use std::ops::Range;

use crate::Isa;
use crate::gemm::{self, TILE_ROWS};
use crate::isa::with_simd;
use crate::memory::{Scratch, Shared, spread};
use crate::simd::{LINE, Simd};
use crate::tasks::{Pieces, shifted};
pub(crate) use factor::Factor;
use factor::{Parts, Sum};
use scheme::Term;
use tile::{Row, Target, UNROLLED};

/// The most depth of a part. A row of tiles of the left factor stays in the L1 cache.
const DEPTH: usize = 384;
/// Floats from row to row of that copy, which spreads them over the cache's sets.
const ROW_STRIDE: usize = DEPTH + LINE;
/// Rows that are read at once from a transposed left factor: whole tiles, and whole cache lines.
const STRIP: usize = 48;
/// Floats from one step of the depth to the next in a tile of those: its rows, as a short vector.
const STEP: usize = 8;

/// What a product is added to.
#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    /// One value for each column.
    Row(&'a [f32]),
    /// What the result holds.
    Result,
}

/// A block of `left × right`, for one thread.
#[derive(Clone)]
pub(crate) struct Block<'a> {
    pub factors: [Factor<'a>; 2],
    pub rows: Range<usize>,
    pub depths: Range<usize>,
    /// Whole cache lines.
    pub columns: Range<usize>,
    /// Whether it takes one level of Strassen. A second has cost more than it saved.
    pub uses_strassen: bool,
    pub start: Start<'a>,
    /// The block's first value in the result, and the floats from one of its rows to the next.
    pub result: (Shared, usize),
}

impl Block<'_> {
    /// `shares_rows` says that other threads write the rest of the block's rows.
    ///
    /// # Safety
    /// No other thread touches the block. To start from the result, it has been written.
    pub(crate) unsafe fn multiply(&self, isa: Isa, shares_rows: bool) {
        // SAFETY: the contract is the same.
        unsafe {
            match shares_rows {
                true => self.multiply_in_scratch(isa),
                false => self.multiply_in_place(isa),
            }
        }
    }

    /// # Safety
    /// As for [`Block::multiply`].
    unsafe fn multiply_in_place(&self, isa: Isa) {
        assert!(self.columns.len().is_multiple_of(LINE) && !self.depths.is_empty());
        if let Start::Row(row) = self.start {
            assert!(self.columns.end <= row.len());
        }
        // SAFETY: the contract is the same.
        with_simd!(isa, |simd| unsafe { self.multiply_with(simd, isa) });
    }

    /// Works in a copy, to avoid false sharing: a block is added to many times, and each core's
    /// prefetcher takes lines of its neighbour's. Between chiplets that costs a sixth of the speed.
    ///
    /// # Safety
    /// As for [`Block::multiply`].
    unsafe fn multiply_in_scratch(&self, isa: Isa) {
        let ((result, pitch), width) = (self.result, self.columns.len());
        let mut copy = Scratch::new(self.rows.len() * spread(width));
        // SAFETY: the copy has the block's size, and the caller vouches for the block.
        unsafe {
            if let Start::Result = self.start {
                for (row, own) in copy.chunks_mut(spread(width)).enumerate() {
                    own.as_mut_ptr().copy_from(result.at(row * pitch), width);
                }
            }
            let in_copy = Self {
                result: (Shared::new(&mut copy), spread(width)),
                ..self.clone()
            };
            in_copy.multiply_in_place(isa);
            for (row, own) in copy.chunks(spread(width)).enumerate() {
                result.at(row * pitch).copy_from(own.as_ptr(), width);
            }
        }
    }

    /// # Safety
    /// As for [`Block::multiply_in_place`], whose assertions have passed.
    unsafe fn multiply_with<S: Simd>(&self, simd: S, isa: Isa) {
        // A plain block is twice as wide as a half, and its panels must fit the same L2 cache.
        let (count, depth, steps) = match self.uses_strassen {
            true => (2, 2 * DEPTH, scheme::STRASSEN),
            false => (1, DEPTH / 2, scheme::PLAIN),
        };
        let rows = Parts::new(self.rows.clone(), count, TILE_ROWS);
        let columns = Parts::new(self.columns.clone(), count, LINE);
        let passes = Pieces::within(self.depths.len(), count * LINE, depth);
        let mut is_written = [[matches!(self.start, Start::Result); 2]; 2];
        for pass in 0..passes.count() {
            let depths = shifted(passes.get(pass), self.depths.start);
            let depths = Parts::new(depths, count, UNROLLED);
            let mut panels = Scratch::new(depths.len * columns.len);
            for &[left, right, targets] in steps {
                let sum = |side: usize, parts, terms| Sum {
                    factor: self.factors[side],
                    parts,
                    terms,
                };
                pack(simd, isa, &sum(1, [depths, columns], right), &mut panels);
                let target = |own: &Range<usize>, term: Term| {
                    let [down, across] = term.at();
                    let rows = rows.clip(down, own);
                    let columns = columns.clip(across, &(0..columns.len));
                    let (result, pitch) = self.result;
                    let to = result
                        .at((rows.start - self.rows.start) * pitch + columns.start
                            - self.columns.start);
                    let from = match self.start {
                        Start::Row(row) if !is_written[down][across] => {
                            (row[columns.start..].as_ptr(), 0)
                        }
                        _ => (to.cast_const(), pitch),
                    };
                    Target {
                        to: (to, pitch),
                        from,
                        sign: term.sign(),
                        size: [rows.len(), columns.len()],
                    }
                };
                let targets_of = |own: Range<usize>, list: &mut Vec<Target>| {
                    list.clear();
                    list.extend(targets.iter().map(|&term| target(&own, Term(term))));
                };
                // SAFETY: the targets are clipped to the block, and read only what is written.
                unsafe { sweep(simd, &sum(0, [rows, depths], left), &panels, targets_of) };
                for [down, across] in targets.iter().map(|&term| Term(term).at()) {
                    is_written[down][across] = true;
                }
            }
        }
    }
}

/// Writes the panels of the right factor's `sum`.
fn pack<S: Simd>(simd: S, isa: Isa, sum: &Sum, panels: &mut [f32]) {
    let size @ [depth, columns] = sum.parts.map(|parts| parts.len);
    if sum.factor.is_transposed {
        let mut lines = Scratch::new(LINE * ROW_STRIDE);
        for (own, width) in gemm::panels(isa, columns) {
            for first in own.clone().step_by(LINE.min(width)) {
                let count = LINE.min(width);
                let block = [first..first + count, 0..depth];
                sum.read(simd, &block, (&mut lines, ROW_STRIDE), 4);
                let to = &mut panels[own.start * depth + first - own.start..];
                gemm::transpose((&lines, ROW_STRIDE), [count, depth], (to, width));
            }
        }
        return;
    }
    let mut lines = Scratch::new(UNROLLED * columns);
    for first in (0..depth).step_by(UNROLLED) {
        let rows = first..first + UNROLLED;
        let block = [rows.clone(), 0..columns];
        sum.read(simd, &block, (&mut lines, columns), UNROLLED);
        gemm::pack_rows(isa, (&lines, columns), rows, size, panels);
    }
}

/// Multiplies the left factor's `sum` by `panels`, a row of tiles at a time.
///
/// # Safety
/// `targets_of` lists targets that [`Row::multiply`] may use, for any range of a part's rows.
unsafe fn sweep<S: Simd>(
    simd: S,
    sum: &Sum,
    panels: &[f32],
    targets_of: impl Fn(Range<usize>, &mut Vec<Target>),
) {
    let ([rows, depth], is_transposed) = (sum.parts.map(|it| it.len), sum.factor.is_transposed);
    let mut left = Scratch::new(STRIP / TILE_ROWS * STEP * ROW_STRIDE);
    let (mut targets, mut next_targets, mut upcoming) = (Vec::new(), Vec::new(), Vec::new());
    targets_of(0..TILE_ROWS, &mut next_targets);
    for first in (0..rows).step_by(TILE_ROWS) {
        let next = first + TILE_ROWS..first + 2 * TILE_ROWS;
        std::mem::swap(&mut targets, &mut next_targets);
        targets_of(next.clone(), &mut next_targets);
        upcoming.clear();
        let within = if is_transposed { first % STRIP } else { 0 };
        if is_transposed {
            if within == 0 {
                read_strip(simd, sum, first, &mut left);
            }
            let share = depth * within / STRIP..depth * (within + TILE_ROWS) / STRIP;
            let strip = first - within + STRIP;
            sum.add_lines(&[share, strip..strip + STRIP], &mut upcoming);
        } else {
            sum.read(
                simd,
                &[first..next.start, 0..depth],
                (&mut left, ROW_STRIDE),
                0,
            );
            sum.add_lines(&[next, 0..depth], &mut upcoming);
        }
        for Target { to, size, .. } in &next_targets {
            add_lines(to.0, to.1, size.map(|len| 0..len), &mut upcoming);
        }
        upcoming.push(left.as_ptr().addr());
        let row = Row {
            left: &left[within / TILE_ROWS * STEP * (depth + 2)..],
            panels,
            depth,
            columns: panels.len() / depth,
            targets: &targets,
            upcoming: &upcoming,
        };
        // SAFETY: the caller vouches for the targets.
        unsafe {
            match is_transposed {
                true => row.multiply::<S, 1, STEP>(simd),
                false => row.multiply::<S, ROW_STRIDE, 1>(simd),
            }
        }
    }
}

/// Writes the tiles of a transposed factor from the row `first` on, each as `[depth + 2][STEP]`.
fn read_strip<S: Simd>(simd: S, sum: &Sum, first: usize, tiles: &mut [f32]) {
    const STRIDE: usize = STRIP + LINE;
    let (depth, mut lines) = (sum.parts[1].len, Scratch::new(2 * LINE * STRIDE));
    let (tiles, _) = tiles.as_chunks_mut::<STEP>();
    for start in (0..depth).step_by(2 * LINE) {
        let steps = start..depth.min(start + 2 * LINE);
        sum.read(
            simd,
            &[steps.clone(), first..first + STRIP],
            (&mut lines, STRIDE),
            LINE,
        );
        simd.compile(
            #[inline(always)]
            || {
                for tile in 0..STRIP / TILE_ROWS {
                    let to = &mut tiles[tile * (depth + 2)..][steps.clone()];
                    for (to, line) in to.iter_mut().zip(lines.as_chunks::<STRIDE>().0) {
                        to.copy_from_slice(&line[tile * TILE_ROWS..][..STEP]);
                    }
                }
            },
        );
    }
}

/// Lists the cache lines of some rows and columns of the matrix at `first`.
#[inline(always)]
fn add_lines(
    first: *const f32,
    pitch: usize,
    [rows, columns]: [Range<usize>; 2],
    lines: &mut Vec<usize>,
) {
    let count = columns.len().div_ceil(LINE);
    for row in rows {
        let start = first.wrapping_add(row * pitch + columns.start).addr();
        lines.extend((0..count).map(|line| start + line * LINE * size_of::<f32>()));
    }
}

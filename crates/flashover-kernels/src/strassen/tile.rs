//! The inner loop: a row of register tiles, each added to several parts of the result.

use crate::gemm::TILE_ROWS;
use crate::simd::{Simd, prefetch};

/// Steps of the depth in one turn of the inner loop.
pub(super) const UNROLLED: usize = 4;

/// Where a row of tiles goes: `to = from + sign * sums`.
#[derive(Clone, Copy)]
pub(super) struct Target {
    /// Each with the floats from one row to the next.
    pub to: (*mut f32, usize),
    pub from: (*const f32, usize),
    pub sign: f32,
    /// The rows and the columns that exist. The columns are whole vectors.
    pub size: [usize; 2],
}

/// [`TILE_ROWS`] rows of the left factor, times all the panels of the right one.
pub(super) struct Row<'a> {
    pub left: &'a [f32],
    pub panels: &'a [f32],
    /// A multiple of [`UNROLLED`].
    pub depth: usize,
    /// Whole vectors.
    pub columns: usize,
    pub targets: &'a [Target],
    /// The cache lines that the next row needs. There is at least one.
    pub upcoming: &'a [usize],
}

impl Row<'_> {
    /// The left factor's rows lie `DOWN` floats apart, and its columns `ALONG`.
    ///
    /// # Safety
    /// Each target's `from` is readable and its `to` writable at its size, by this thread alone.
    pub(super) unsafe fn multiply<S: Simd, const DOWN: usize, const ALONG: usize>(&self, simd: S) {
        assert!(self.depth > 0 && self.depth.is_multiple_of(UNROLLED) && !self.upcoming.is_empty());
        assert!((TILE_ROWS - 1) * DOWN + (self.depth - 1) * ALONG < self.left.len());
        assert!(self.columns.is_multiple_of(S::LANES));
        assert!(self.depth * self.columns <= self.panels.len());
        let (width, mut prefetched) = (simd.panel_width(), 0);
        let full = self.columns / width * width;
        for columns in [0..full, full..self.columns] {
            let tiles = match columns.len().min(width) / S::LANES {
                0 => continue,
                1 if S::LANES >= crate::simd::LINE => Self::tiles::<S, DOWN, ALONG, 1>,
                3 if S::PANEL_VECTORS > 2 => Self::tiles::<S, DOWN, ALONG, 3>,
                4 if S::PANEL_VECTORS > 2 => Self::tiles::<S, DOWN, ALONG, 4>,
                2 => Self::tiles::<S, DOWN, ALONG, 2>,
                _ => unreachable!("the columns are whole cache lines"),
            };
            // SAFETY: the assertions bound the reads of both factors, and the panels in `columns`
            // are as wide as these tiles. The caller vouches for the targets.
            prefetched = unsafe { tiles(self, simd, [columns.start, columns.end], prefetched) };
        }
    }

    /// `prefetched` is the position in the upcoming lines. It returns the new position.
    ///
    /// # Safety
    /// As for [`Row::multiply`], whose assertions have passed. These panels are `V` vectors wide.
    unsafe fn tiles<S: Simd, const DOWN: usize, const ALONG: usize, const V: usize>(
        &self,
        simd: S,
        [first, end]: [usize; 2],
        mut prefetched: usize,
    ) -> usize {
        simd.compile(
            #[inline(always)]
            // SAFETY: both factors are read within the depth, `prefetched` stays within the upcoming
            // lines, and a target is touched only within its size.
            move || unsafe {
                let (upcoming, last) = (self.upcoming.as_ptr(), self.upcoming.len() - 1);
                for column in (first..end).step_by(V * S::LANES) {
                    let mut left = self.left.as_ptr();
                    let mut panel = self.panels.as_ptr().add(column * self.depth);
                    let mut sums = [[simd.splat(0.0); V]; TILE_ROWS];
                    for _ in 0..self.depth / UNROLLED {
                        for _ in 0..V.div_ceil(2) {
                            prefetch(*upcoming.add(prefetched));
                            prefetched = last.min(prefetched + 1);
                        }
                        for step in 0..UNROLLED {
                            let mut right = [simd.splat(0.0); V];
                            for v in 0..V {
                                right[v] = simd.load(panel.add((step * V + v) * S::LANES));
                            }
                            for r in 0..TILE_ROWS {
                                let factor = simd.splat(*left.add(r * DOWN + step * ALONG));
                                for v in 0..V {
                                    sums[r][v] = simd.mul_add(factor, right[v], sums[r][v]);
                                }
                            }
                        }
                        left = left.wrapping_add(UNROLLED * ALONG);
                        panel = panel.add(UNROLLED * V * S::LANES);
                    }
                    for &Target {
                        to,
                        from,
                        sign,
                        size,
                    } in self.targets
                    {
                        let sign = simd.splat(sign);
                        for v in 0..V {
                            let at = column + v * S::LANES;
                            let rows = if at < size[1] { size[0] } else { 0 };
                            for r in 0..TILE_ROWS {
                                if r < rows {
                                    let old = simd.load(from.0.add(r * from.1 + at));
                                    let new = simd.mul_add(sign, sums[r][v], old);
                                    simd.store(to.0.add(r * to.1 + at), new);
                                }
                            }
                        }
                    }
                }
                prefetched
            },
        )
    }
}

//! The moments of a convolution's output, measured block by block while it is in the cache.

use std::ops::Range;
use std::sync::Mutex;

use crate::isa::with_simd;
use crate::math::clamp;
use crate::memory::Shared;
use crate::simd::{LINE, Simd, for_vectors};
use crate::tasks::{self, Pieces};
use crate::{Element, Isa, Moments};

/// Rows are added four at a time, and 128 such terms keep a sum accurate in f32.
const BLOCK_ROWS: usize = 512;

/// What tasks have measured so far, in whatever order they finished.
#[derive(Default)]
pub(crate) struct Tally(Mutex<Vec<Block>>);

struct Block {
    /// The offset of its first value, which orders the blocks.
    first: usize,
    rows: usize,
    columns: Range<usize>,
    /// A rough mean of each column, and the sums of the distances from it and of their squares.
    /// Squares around zero would let a large mean cancel the variance.
    sums: Vec<f32>,
}

impl Tally {
    /// Measures some `columns` of the rows at these offsets.
    ///
    /// # Safety
    /// They lie inside `out`, are written, and no thread is writing them.
    pub(crate) unsafe fn add<E: Element>(
        &self,
        isa: Isa,
        out: Shared<E>,
        rows: &[usize],
        columns: Range<usize>,
    ) {
        for rows in rows.chunks(BLOCK_ROWS) {
            let mut sums = vec![0.0; 3 * columns.len().next_multiple_of(LINE)];
            let from = out.skip(columns.start);
            // SAFETY: the caller vouches for the rows, and `sums` was just made to fit.
            with_simd!(isa, |simd| unsafe {
                measure(simd, from, rows, columns.len(), &mut sums)
            });
            let block = Block {
                first: rows[0] + columns.start,
                rows: rows.len(),
                columns: columns.clone(),
                sums,
            };
            self.0.lock().expect("pushing does not panic").push(block);
        }
    }

    /// Adds the blocks up in order and in f64.
    pub(crate) fn moments(self, isa: Isa, channels: usize, pixels: usize) -> Moments {
        let mut blocks = self.0.into_inner().expect("pushing does not panic");
        blocks.sort_unstable_by_key(|block| block.first);
        let mut pivot = vec![0.0; channels];
        // The blocks that start in the first pixel have each channel once.
        for block in blocks.iter().take_while(|block| block.first < channels) {
            pivot[block.columns.clone()].copy_from_slice(block.sums(0));
        }
        let pieces = Pieces::within(blocks.len(), 1, 64);
        let mut totals = vec![0.0; pieces.count() * 2 * channels];
        let all = Shared::new(&mut totals);
        tasks::for_each([pieces.count()], &|[piece]| {
            // SAFETY: each task has its own totals.
            let own = unsafe { all.slice(piece * 2 * channels..(piece + 1) * 2 * channels) };
            isa.vectorize(
                #[inline(always)]
                || {
                    for block in &blocks[pieces.get(piece)] {
                        block.add_to(&pivot, own);
                    }
                },
            );
        });
        let mean_of =
            |at: usize| totals[at..].iter().step_by(2 * channels).sum::<f64>() / pixels as f64;
        let moments = (0..channels).map(|c| {
            let (distance, square) = (mean_of(c), mean_of(channels + c));
            let variance = clamp((square - distance * distance) as f32, 0.0, f32::INFINITY);
            ((f64::from(pivot[c]) + distance) as f32, variance)
        });
        let (mean, variance) = moments.unzip();
        Moments { mean, variance }
    }
}

impl Block {
    #[inline(always)]
    fn sums(&self, index: usize) -> &[f32] {
        &self.sums[index * self.sums.len() / 3..][..self.columns.len()]
    }

    /// Adds its distances from `pivot` to the first half of `totals`, and their squares to the rest.
    #[inline(always)]
    fn add_to(&self, pivot: &[f32], totals: &mut [f64]) {
        let (distances, squares) = totals.split_at_mut(pivot.len());
        let (first, len, rows) = (self.columns.start, self.columns.len(), self.rows as f64);
        let (distances, squares) = (&mut distances[first..][..len], &mut squares[first..][..len]);
        let (pivot, own) = (&pivot[first..][..len], self.sums(0));
        let (own_distances, own_squares) = (self.sums(1), self.sums(2));
        for c in 0..len {
            let (gap, distance) = (
                f64::from(own[c]) - f64::from(pivot[c]),
                f64::from(own_distances[c]),
            );
            distances[c] += distance + rows * gap;
            squares[c] += f64::from(own_squares[c]) + gap * (2.0 * distance + rows * gap);
        }
    }
}

/// Goes through the rows in order, four at a time, with the sums in the L1 cache.
///
/// # Safety
/// `from` has `columns` readable values at each of `rows`. Each third of `sums` has room for them,
/// rounded up to whole vectors.
unsafe fn measure<S: Simd, E: Element>(
    simd: S,
    from: Shared<E>,
    rows: &[usize],
    columns: usize,
    sums: &mut [f32],
) {
    let (len, all) = (sums.len() / 3, Shared::new(sums));
    let [pivots, distances, squares] = [0, 1, 2].map(|index| all.at(index * len));
    simd.compile(
        #[inline(always)]
        // SAFETY: the rows are read only as far as `columns`, and `sums` to the end of that vector.
        move || unsafe {
            let samples = rows.len().min(8);
            let share = simd.splat((samples as f32).recip());
            for sample in 0..samples {
                let row = from.skip(rows[(2 * sample + 1) * rows.len() / (2 * samples)]);
                for_vectors!(S, columns, |column, lanes| {
                    let (value, pivot) = (simd.load_as(row.at(column), lanes), pivots.add(column));
                    simd.store(pivot, simd.mul_add(value, share, simd.load(pivot)));
                });
            }
            let (fours, rest) = rows.as_chunks::<4>();
            for &rows in fours {
                add_rows(simd, (from, rows), columns, [pivots, distances, squares]);
            }
            for &row in rest {
                add_rows(simd, (from, [row]), columns, [pivots, distances, squares]);
            }
        },
    );
}

/// # Safety
/// As for [`measure`], with a pointer to each third of its sums.
#[inline(always)]
unsafe fn add_rows<S: Simd, E: Element, const N: usize>(
    simd: S,
    (from, rows): (Shared<E>, [usize; N]),
    columns: usize,
    [pivots, distances, squares]: [*mut f32; 3],
) {
    // SAFETY: the rows are read only as far as `columns`, and the sums to the end of that vector.
    unsafe {
        for_vectors!(S, columns, |column, lanes| {
            let pivot = simd.load(pivots.add(column));
            let mut distance = simd.sub(simd.load_as(from.at(rows[0] + column), lanes), pivot);
            let mut square = simd.mul(distance, distance);
            for index in 1..N {
                let gap = simd.sub(simd.load_as(from.at(rows[index] + column), lanes), pivot);
                (distance, square) = (simd.add(distance, gap), simd.mul_add(gap, gap, square));
            }
            for (to, term) in [(distances, distance), (squares, square)] {
                simd.store(to.add(column), simd.add(simd.load(to.add(column)), term));
            }
        });
    }
}

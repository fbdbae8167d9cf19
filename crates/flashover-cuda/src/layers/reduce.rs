//! Sums down columns, in the two stages of `reduce.cu`.

use crate::program::{Argument, arguments, width};
use crate::{Builder, Slot};

/// About as many threads as a large card runs at once.
const THREADS: usize = 1 << 17;
/// More would make the second stage slow, and fewer rows in each would not pay for their write.
const MOST_CHUNKS: usize = 8192;
const FEWEST_ROWS: usize = 8;

/// The first stage of a sum of `[outer, rows, columns]`.
#[derive(Clone, Copy)]
pub(super) struct Columns {
    shape: [usize; 3],
    chunks: usize,
}

impl Columns {
    pub fn new(shape @ [outer, rows, columns]: [usize; 3]) -> Self {
        let wanted = THREADS / (outer * columns / width(columns));
        let chunks = wanted.min(MOST_CHUNKS).min(rows / FEWEST_ROWS).max(1);
        Self { shape, chunks }
    }

    fn sums(self) -> usize {
        self.shape[0] * self.shape[2]
    }
}

impl Builder {
    /// Runs the first stage `name`, and gives its `N` partial sums. Among its fields those and the
    /// columns come between `before` and `after`.
    pub(super) fn partial_sums<const N: usize>(
        &mut self,
        name: &str,
        of: Columns,
        [before, after]: [Vec<Argument>; 2],
    ) -> [Slot; N] {
        let ([_, rows, columns], len) = (of.shape, of.sums() * of.chunks);
        let partial = self.floats(len);
        let fields = arguments![before, partial, rows, columns, of.chunks, after];
        self.vectors(name, [len, width(columns)], fields);
        partial
    }

    /// Writes `factor` times the sum of each row of `partial` to the value of `totals` in its place.
    pub(super) fn total_into<const N: usize>(
        &mut self,
        totals: [Slot; N],
        partial: [Slot; N],
        factor: f32,
    ) -> [Slot; N] {
        let pair = |index: usize| [partial.get(index).copied(), totals.get(index).copied()];
        let (rows, len) = (totals[0].len, partial[0].len / totals[0].len);
        self.warps("total", rows, arguments![pair(0), pair(1), len, factor]);
        totals
    }

    pub(super) fn totals<const N: usize>(&mut self, of: Columns, partial: [Slot; N]) -> [Slot; N] {
        if of.chunks == 1 {
            return partial;
        }
        let totals = self.floats(of.sums());
        self.total_into(totals, partial, 1.0)
    }

    /// The gradient of what was repeated from `small` to `shape`, given that of the repetition
    /// perhaps times a `factor`.
    pub(super) fn unbroadcast(
        &mut self,
        mut grad: Slot,
        mut factor: Option<Slot>,
        shape: &[usize],
        small: &[usize],
    ) -> Slot {
        let axes = shape.iter().zip(small).filter(|(len, _)| **len > 1);
        let axes: Vec<_> = axes.map(|(&len, &kept)| (len, kept == len)).collect();
        let mut outer = 1;
        for run in axes.chunk_by(|a, b| a.1 == b.1) {
            let len: usize = run.iter().map(|it| it.0).product();
            if run[0].1 {
                outer *= len;
                continue;
            }
            let columns = Columns::new([outer, len, grad.len / outer / len]);
            let fields = [arguments![grad, factor.take()], Vec::new()];
            let partial = self.partial_sums("column_sums", columns, fields);
            [grad] = self.totals(columns, partial);
        }
        factor.map_or(grad, |factor| self.times(grad, factor))
    }

    /// The sum over all rows of `channels`.
    pub(super) fn channel_sums(&mut self, input: Slot, channels: usize) -> Slot {
        self.unbroadcast(
            input,
            None,
            &[input.len / channels, channels],
            &[1, channels],
        )
    }
}

//! Cutting work into pieces for the thread pool.

use std::ops::Range;

use rayon::prelude::*;

/// `0..len` cut into nearly equal pieces, none of them empty unless `len` is 0.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pieces {
    len: usize,
    unit: usize,
    count: usize,
}

impl Pieces {
    /// Up to `count` pieces that start at multiples of `unit`.
    pub(crate) fn new(len: usize, unit: usize, count: usize) -> Self {
        let count = count.min(len.div_ceil(unit)).max(1);
        Self { len, unit, count }
    }

    /// As few pieces as keep each within `most`, or within one `unit` if that is more.
    pub(crate) fn within(len: usize, unit: usize, most: usize) -> Self {
        Self::new(len, unit, len.div_ceil(unit).div_ceil((most / unit).max(1)))
    }

    /// Cut a little finer, so that every thread gets the same number of pieces.
    pub(crate) fn balanced(self) -> Self {
        self.recut(self.count.next_multiple_of(rayon::current_num_threads()))
    }

    /// The same range in up to `count` pieces.
    pub(crate) fn recut(self, count: usize) -> Self {
        Self::new(self.len, self.unit, count)
    }

    pub(crate) fn count(self) -> usize {
        self.count
    }

    pub(crate) fn longest(self) -> usize {
        self.len
            .min(self.len.div_ceil(self.unit).div_ceil(self.count) * self.unit)
    }

    /// Past the last piece, the empty range at `len`.
    pub(crate) fn get(self, index: usize) -> Range<usize> {
        let units = self.len.div_ceil(self.unit);
        let start = |index: usize| (units * index / self.count * self.unit).min(self.len);
        start(index)..start(index + 1)
    }

    #[cfg(test)]
    fn iter(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |index| self.get(index))
    }
}

pub(crate) fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// Runs `task` on the pool for every combination of indices below `counts`.
///
/// The last index changes fastest, and a thread mostly takes consecutive tasks.
pub(crate) fn for_each<const N: usize>(counts: [usize; N], task: &(dyn Fn([usize; N]) + Sync)) {
    let tasks = (0..counts.iter().product()).into_par_iter();
    tasks.with_max_len(1).for_each(|mut rest: usize| {
        let mut indices = [0; N];
        for (index, count) in indices.iter_mut().zip(counts).rev() {
            (rest, *index) = (rest / count, rest % count);
        }
        task(indices);
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn pieces_cover_the_range_once(len in 1..500usize, unit in 1..20usize, most in 1..90usize) {
            let pieces = Pieces::within(len, unit, most).balanced();
            prop_assert!(pieces.iter().flatten().eq(0..len));
            prop_assert!(pieces.longest() <= most.max(unit));
            prop_assert!(pieces.get(pieces.count()).is_empty());
            for piece in pieces.iter() {
                prop_assert!(piece.start % unit == 0 && (1..=pieces.longest()).contains(&piece.len()));
            }
        }
    }
}

//! Which parts of the matrices each product reads and writes.

/// A quarter of a matrix in a sum. They count from 1, row by row, and a negative one is subtracted.
#[derive(Clone, Copy)]
pub(super) struct Term(pub i8);

impl Term {
    /// Its row and column among the quarters.
    #[inline(always)]
    pub(super) fn at(self) -> [usize; 2] {
        let index = usize::from(self.0.unsigned_abs()) - 1;
        [index / 2, index % 2]
    }

    #[inline(always)]
    pub(super) fn sign(self) -> f32 {
        self.0.signum().into()
    }
}

/// The terms of the left factor, those of the right one, and where their product is added.
pub(super) type Step = [&'static [i8]; 3];

/// For matrices that are one part each.
pub(super) const PLAIN: &[Step] = &[[&[1], &[1], &[1]]];

pub(super) const STRASSEN: &[Step] = &[
    [&[1, 4], &[1, 4], &[1, 4]],
    [&[3, 4], &[1], &[3, -4]],
    [&[1], &[2, -4], &[2, 4]],
    [&[4], &[3, -1], &[1, 3]],
    [&[1, 2], &[4], &[-1, 2]],
    [&[3, -1], &[1, 2], &[4]],
    [&[2, -4], &[3, 4], &[1]],
];

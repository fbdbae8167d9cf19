//! Reading sums of a factor's parts.

use std::ops::Range;

use super::scheme::Term;
use crate::simd::{LINE, Simd, for_vectors, prefetch};

/// A matrix of floats, which is read where it lies.
#[derive(Clone, Copy)]
pub(crate) struct Factor<'a> {
    pub values: &'a [f32],
    /// Floats from one stored row to the next.
    pub pitch: usize,
    /// Whether its stored rows are the factor's columns.
    pub is_transposed: bool,
    /// A scale and a shift for each stored column, and the least and the most value after those.
    pub norm: Option<([&'a [f32]; 2], [f32; 2])>,
}

impl<'a> Factor<'a> {
    pub(crate) fn new(values: &'a [f32], pitch: usize) -> Self {
        Self {
            values,
            pitch,
            is_transposed: false,
            norm: None,
        }
    }

    pub(crate) fn transposed(self) -> Self {
        Self {
            is_transposed: !self.is_transposed,
            ..self
        }
    }
}

/// A range that is cut into parts of one length. What lies beyond its end counts as zeros.
#[derive(Clone, Copy)]
pub(super) struct Parts {
    start: usize,
    end: usize,
    pub len: usize,
}

impl Parts {
    pub(super) fn new(range: Range<usize>, count: usize, unit: usize) -> Self {
        Self {
            len: range.len().div_ceil(count).next_multiple_of(unit),
            start: range.start,
            end: range.end,
        }
    }

    /// What the range has of these `places` in one of its parts.
    #[inline(always)]
    pub(super) fn clip(self, part: usize, places: &Range<usize>) -> Range<usize> {
        let at = |place: usize| (self.start + part * self.len + place.min(self.len)).min(self.end);
        at(places.start)..at(places.end)
    }
}

/// A sum of a factor's parts. Its blocks are in the rows and columns that are stored.
pub(super) struct Sum<'a> {
    pub factor: Factor<'a>,
    /// Along the factor's rows and columns.
    pub parts: [Parts; 2],
    pub terms: &'a [i8],
}

impl Sum<'_> {
    #[inline(always)]
    fn stored(&self, term: Term, [rows, columns]: &[Range<usize>; 2]) -> [Range<usize>; 2] {
        let down = usize::from(self.factor.is_transposed);
        [(down, rows), (1 - down, columns)]
            .map(|(axis, places)| self.parts[axis].clip(term.at()[axis], places))
    }

    /// Lists the cache lines that `block` is made from.
    pub(super) fn add_lines(&self, block: &[Range<usize>; 2], lines: &mut Vec<usize>) {
        for &term in self.terms {
            let Factor { values, pitch, .. } = self.factor;
            super::add_lines(
                values.as_ptr(),
                pitch,
                self.stored(Term(term), block),
                lines,
            );
        }
    }

    /// Writes the rows of `block`, `stride` floats apart. It prefetches `ahead` rows further on.
    pub(super) fn read<S: Simd>(
        &self,
        simd: S,
        block: &[Range<usize>; 2],
        (to, stride): (&mut [f32], usize),
        ahead: usize,
    ) {
        let (size, pitch) = ([block[0].len(), block[1].len()], self.factor.pitch);
        let to = &mut to[..(size[0] - 1) * stride + size[1]];
        for (index, term) in self.terms.iter().copied().map(Term).enumerate() {
            let [rows, columns] = self.stored(term, block);
            let is_short = [rows.len(), columns.len()] != size;
            if index == 0 && is_short {
                to.fill(0.0);
            }
            if rows.is_empty() || columns.is_empty() {
                continue;
            }
            let reach = rows.start * pitch + columns.start..(rows.end - 1) * pitch + columns.end;
            let norm = (self.factor.norm)
                .map(|(terms, bounds)| (terms.map(|it| &it[columns.clone()]), bounds));
            let from = Factor {
                values: &self.factor.values[reach],
                norm,
                ..self.factor
            };
            let (size, to) = ([rows.len(), columns.len()], (to.as_mut_ptr(), stride));
            let add = match (index > 0, norm.is_some()) {
                (false, false) => add::<S, false, false>,
                (false, true) => add::<S, false, true>,
                (true, false) => add::<S, true, false>,
                (true, true) => add::<S, true, true>,
            };
            // SAFETY: the factor, its norm and the target were each sliced to at least that size.
            unsafe { add(simd, (from, term.sign()), size, to, ahead) };
        }
    }
}

/// Adds `sign` times a matrix of `size` to the one at `to`, or else to zeros.
///
/// # Safety
/// Both matrices and any norm reach that far, and `from` has a norm if `IS_SCALED`.
unsafe fn add<S: Simd, const ACCUMULATES: bool, const IS_SCALED: bool>(
    simd: S,
    (from, sign): (Factor, f32),
    [rows, columns]: [usize; 2],
    (to, stride): (*mut f32, usize),
    ahead: usize,
) {
    let ([scale, shift], [least, most]) = from.norm.unwrap_or_default();
    simd.compile(
        #[inline(always)]
        // SAFETY: each vector lies in one of the rows, for which the caller vouches.
        move || unsafe {
            let (sign, ahead) = (simd.splat(sign), ahead * from.pitch);
            let (least, most) = (simd.splat(least), simd.splat(most));
            for row in 0..rows {
                let from = from.values.as_ptr().add(row * from.pitch);
                let to = to.add(row * stride);
                if ahead > 0 {
                    for line in 0..columns.div_ceil(LINE) {
                        prefetch(from.wrapping_add(ahead + line * LINE).addr());
                    }
                }
                for_vectors!(S, columns, |at, lanes| {
                    let mut value = simd.load_lanes(from.add(at), lanes);
                    if IS_SCALED {
                        // Rounded twice, as the norm's own passes do, so that all clamp alike.
                        value = simd.mul(value, simd.load_lanes(scale.as_ptr().add(at), lanes));
                        value = simd.add(value, simd.load_lanes(shift.as_ptr().add(at), lanes));
                        value = simd.clamp(value, least, most);
                    }
                    let sum = match ACCUMULATES {
                        true => simd.mul_add(sign, value, simd.load_lanes(to.add(at), lanes)),
                        false => simd.mul(sign, value),
                    };
                    simd.store_lanes(to.add(at), lanes, sum);
                });
            }
        },
    );
}

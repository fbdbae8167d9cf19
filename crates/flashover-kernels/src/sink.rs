//! What happens to a product's sums on their way to memory.

use std::ops::Range;

use crate::isa::with_simd;
use crate::lookahead::Span;
use crate::memory::Shared;
use crate::simd::{Simd, for_vectors};
use crate::tally::Tally;
use crate::with_type;
use crate::{Activation, Element, Isa};

/// Work that a convolution does on each output while it is still in a register:
/// `activation(sum * scale + bias + residual)`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epilogue<'a, E = f32> {
    /// One factor for each channel.
    pub scale: Option<&'a [f32]>,
    /// One term for each channel.
    pub bias: Option<&'a [f32]>,
    /// One term for each output.
    pub residual: Option<&'a [E]>,
    /// Applied last.
    pub activation: Activation,
}

/// An output matrix, addressed by the offset of a row and a column.
#[derive(Clone, Copy)]
pub(crate) struct Sink<'a> {
    /// The output and the residual, which are of bf16 in spite of their types if `is_narrow`.
    out: Shared,
    residual: Option<Shared>,
    pub is_narrow: bool,
    /// Whether what `out` holds is part of the sum.
    pub accumulate: bool,
    scale: Option<&'a [f32]>,
    bias: Option<&'a [f32]>,
    activation: Activation,
    tally: Option<&'a Tally>,
}

impl<'a> Sink<'a> {
    pub(crate) fn new<E: Element>(
        out: Shared<E>,
        epilogue: Epilogue<'a, E>,
        tally: Option<&'a Tally>,
    ) -> Self {
        Self {
            out: out.cast(),
            residual: epilogue.residual.map(|it| Shared::reading(it).cast()),
            is_narrow: E::HALF.is_some(),
            accumulate: false,
            scale: epilogue.scale,
            bias: epilogue.bias,
            activation: epilogue.activation,
            tally,
        }
    }

    pub(crate) fn plain<E: Element>(out: Shared<E>, accumulate: bool) -> Self {
        Self {
            accumulate,
            ..Self::new(out, Epilogue::default(), None)
        }
    }

    /// The same output, for sums that are not yet whole.
    pub(crate) fn unfinished(&self) -> Self {
        with_type!(self.is_narrow, |E| Self::plain(
            self.out.cast::<E>(),
            self.accumulate
        ))
    }

    /// Where the output begins, and the bytes of one of its values.
    #[inline(always)]
    pub(crate) fn address(&self) -> (usize, usize) {
        (self.out.at(0).addr(), if self.is_narrow { 2 } else { 4 })
    }

    /// The output, if it is of floats.
    pub(crate) fn floats(&self) -> Option<Shared> {
        (!self.is_narrow).then_some(self.out)
    }

    /// Where a block of rows and columns lies in the output and in the residual.
    pub(crate) fn spans(&self, stride: usize, block: [Range<usize>; 2]) -> [Span; 2] {
        let span = |of: Shared| {
            with_type!(self.is_narrow, |E| Span::block(
                of.cast::<E>().at(0),
                stride,
                block.clone()
            ))
        };
        [span(self.out), self.residual.map(span).unwrap_or_default()]
    }

    /// Does what [`Sink::put`] left, to a block that is still in the cache: an activation that is
    /// more than a clamp, and the tally.
    ///
    /// # Safety
    /// The block has been put, and no other thread touches it.
    pub(crate) unsafe fn finish(&self, isa: Isa, rows: &[usize], columns: Range<usize>) {
        // SAFETY: the caller vouches for the block, and `is_narrow` gives the output's type.
        with_type!(self.is_narrow, |E| unsafe {
            self.finish_as::<E>(isa, rows, columns)
        });
    }

    /// # Safety
    /// As for [`Sink::finish`], and `E` is the output's type.
    unsafe fn finish_as<E: Element>(&self, isa: Isa, rows: &[usize], columns: Range<usize>) {
        let (out, activation) = (self.out.cast::<E>(), self.activation);
        if activation.bounds().is_none() {
            isa.vectorize_math(
                #[inline(always)]
                |math| {
                    for run in rows.chunk_by(|row, next| row + columns.len() == *next) {
                        let first = run[0] + columns.start;
                        // SAFETY: the rows of a run adjoin, so the slice holds only values of the
                        // block.
                        activation.apply_here(math, unsafe {
                            out.slice(first..first + run.len() * columns.len())
                        });
                    }
                },
            );
        }
        if let Some(tally) = self.tally {
            // SAFETY: the block is written, and no other thread touches it.
            unsafe { tally.add(isa, out, rows, columns) };
        }
    }

    /// Puts `sums`, which has a row of these `columns` for each of `rows`.
    ///
    /// # Safety
    /// As for [`Sink::put`].
    pub(crate) unsafe fn put_all(
        &self,
        isa: Isa,
        rows: &[usize],
        columns: Range<usize>,
        sums: &[f32],
    ) {
        // SAFETY: the contract is the same.
        with_simd!(isa, |simd| unsafe {
            self.put_rows(simd, rows, columns, sums)
        });
    }

    /// # Safety
    /// As for [`Sink::put_all`].
    unsafe fn put_rows<S: Simd>(
        &self,
        simd: S,
        rows: &[usize],
        columns: Range<usize>,
        sums: &[f32],
    ) {
        let sink = *self;
        simd.compile(
            #[inline(always)]
            // SAFETY: each vector lies in its row of `sums`, and goes to the same columns of a row
            // that the caller vouches for.
            || unsafe {
                for (&row, sums) in rows.iter().zip(sums.chunks_exact(columns.len())) {
                    for_vectors!(S, sums.len(), |at, lanes| {
                        let sum = simd.load_lanes(sums.as_ptr().add(at), lanes);
                        sink.put(simd, [row], 1, (columns.start + at, lanes), [[sum]]);
                    });
                }
            },
        );
    }

    /// Finishes a tile of sums from `column` on, and stores its first `kept` rows. With `lanes`,
    /// the last vector of each row has only so many.
    ///
    /// # Safety
    /// The tile lies inside the output and the epilogue's slices, and no other thread touches it.
    /// That goes for the rows past `kept` too, which are read. To accumulate, it has been written.
    #[inline(always)]
    pub(crate) unsafe fn put<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        rows: [usize; R],
        kept: usize,
        (column, lanes): (usize, Option<usize>),
        mut sums: [[S::Vector; V]; R],
    ) {
        let lanes = |v: usize| lanes.filter(|_| v == V - 1);
        // One pass over the tile for each stage keeps the branches out of the unrolled loops.
        macro_rules! combine {
            ($op:ident, $from:expr, $rows:expr) => {
                for r in 0..R {
                    for v in 0..V {
                        let from = $from.add($rows[r] + column + v * S::LANES);
                        sums[r][v] = simd.$op(sums[r][v], simd.load_as(from, lanes(v)));
                    }
                }
            };
        }
        let Self {
            out, activation, ..
        } = *self;
        // SAFETY: every access is to the tile's own rows and columns, for which the caller vouches.
        // `is_narrow` gives the type of the output and of the residual.
        unsafe {
            if self.accumulate {
                with_type!(self.is_narrow, |E| combine!(
                    add,
                    out.cast::<E>().at(0),
                    rows
                ));
            }
            if let Some(scale) = self.scale {
                combine!(mul, scale.as_ptr(), [0; R]);
            }
            if let Some(bias) = self.bias {
                combine!(add, bias.as_ptr(), [0; R]);
            }
            if let Some(residual) = self.residual {
                with_type!(self.is_narrow, |E| combine!(
                    add,
                    residual.cast::<E>().at(0),
                    rows
                ));
            }
            if activation != Activation::Identity
                && let Some([least, most]) = activation.bounds()
            {
                let (least, most) = (simd.splat(least), simd.splat(most));
                for r in 0..R {
                    for v in 0..V {
                        sums[r][v] = simd.clamp(sums[r][v], least, most);
                    }
                }
            }
            with_type!(self.is_narrow, |E| for r in 0..R {
                if r < kept {
                    for v in 0..V {
                        let to = out.cast::<E>().at(rows[r] + column + v * S::LANES);
                        simd.store_as(to, lanes(v), sums[r][v]);
                    }
                }
            });
        }
    }
}

//! Bringing blocks of an [`Input`] into the cache, in the form that a product reads.

use std::ops::Range;

use super::{Algorithm, Input};
use crate::gemm::{Pairs, with_pairs};
use crate::isa::with_simd;
use crate::lookahead::Span;
use crate::memory::volume;
use crate::simd::{Simd, for_vectors};
use crate::{Half, Isa, Values};

/// An [`Input`] that is known to fit a shape.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub values: Values<'a>,
    pub pitch: usize,
    pub terms: Option<[&'a [f32]; 2]>,
    pub bounds: [f32; 2],
    pub rounding: Option<Half>,
    pixels: usize,
    pairing: Option<Pairing>,
}

/// Which values share a float as a pair of bf16. A value without a partner is paired with zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pairing {
    /// Each even channel and the next, so a pixel takes half as many floats.
    Channels,
    /// Each pixel, and the one that lies this many later.
    Pixels(usize),
}

/// Rows of a matrix in a buffer: the buffer, and the floats from row to row. What lies between the
/// rows may be overwritten.
pub(super) type Target<'a> = (&'a mut [f32], usize);

/// Evaluates `$body` with `$half` as a constant, so that each type gets loops of its own.
macro_rules! with_format {
    ($values:expr, |$half:ident| $body:expr) => {
        match $values.half() {
            None => {
                let $half = None;
                $body
            }
            Some(Half::Bf16) => {
                let $half = Some(Half::Bf16);
                $body
            }
            Some(Half::F16) => {
                let $half = Some(Half::F16);
                $body
            }
        }
    };
}

/// Whether `len` values hold every pixel of `shape`, `pitch` apart.
fn reaches(len: usize, pitch: usize, [images, height, width, channels]: [usize; 4]) -> bool {
    let last = volume([images, height, width]).checked_sub(1);
    let fits = |last| len.checked_sub(channels) >= Some(volume([last, pitch]));
    pitch >= channels && last.is_none_or(fits)
}

impl<'a> Source<'a> {
    pub(super) fn new(input: Input<'a>, shape: [usize; 4], algorithm: Algorithm) -> Self {
        let (pixels, channels) = (volume([shape[0], shape[1], shape[2]]), shape[3]);
        let Input {
            values,
            terms,
            bounds,
            rounding,
            ..
        } = input;
        assert!(terms.iter().flatten().all(|terms| terms.len() == channels));
        let (len, pitch) = (values.len(), input.pitch.unwrap_or(channels));
        let fits = match input.pitch {
            None => len == volume(shape),
            Some(_) => reaches(len, pitch, shape),
        };
        assert!(fits, "{len} values, {pitch} a pixel, for {shape:?}");
        let stays_whole = algorithm != Algorithm::Direct && rounding == Some(Half::Bf16);
        let is_rounded = rounding == values.half() && (terms.is_none() || stays_whole);
        Self {
            values,
            pitch,
            terms,
            bounds,
            rounding: rounding.filter(|_| !is_rounded),
            pixels,
            pairing: None,
        }
    }

    /// Whether every pixel of `shape` can be read from it.
    pub(super) fn holds(&self, shape: [usize; 4]) -> bool {
        reaches(self.values.len(), self.pitch, shape)
    }

    /// Pairs are made only with an [`Isa`] that multiplies them.
    pub(super) fn paired(self, pairing: Option<Pairing>) -> Self {
        Self { pairing, ..self }
    }

    /// The floats that `read` would write and their pitch, if they lie there already.
    pub(super) fn in_place(&self) -> Option<(&'a [f32], usize)> {
        match (self.values, self.terms, self.rounding, self.pairing) {
            (Values::Floats(values), None, None, None) => Some((values, self.pitch)),
            (Values::Packed(Half::Bf16, bits), None, None, Some(Pairing::Channels)) => {
                let pairs = pulp::bytemuck::try_cast_slice(bits).ok()?;
                self.pitch
                    .is_multiple_of(2)
                    .then_some((pairs, self.pitch / 2))
            }
            _ => None,
        }
    }

    /// Whether a [`Window`](super::window::Window) can do all its work in registers.
    pub(super) fn fits_registers(&self) -> bool {
        self.rounding.is_none() && self.values.half() != Some(Half::F16)
    }

    /// Where every `step`th of `pixels` has these `channels`, and where their partners have.
    pub(super) fn spans(
        &self,
        (pixels, step): (Range<usize>, usize),
        channels: &Range<usize>,
    ) -> impl Iterator<Item = Span> {
        let partners = match self.pairing {
            Some(Pairing::Pixels(gap)) => Some(pixels.start + gap),
            _ => None,
        };
        [Some(pixels.start), partners]
            .into_iter()
            .flatten()
            .map(move |first| {
                let first = first * self.pitch + channels.start;
                let block = [
                    0..pixels.len().div_ceil(step),
                    first..first + channels.len(),
                ];
                match self.values {
                    Values::Floats(values) => {
                        Span::block(values.as_ptr(), step * self.pitch, block)
                    }
                    Values::Packed(_, bits) => Span::block(bits.as_ptr(), step * self.pitch, block),
                }
            })
    }

    /// Writes some `channels` of every `step`th of `pixels` as the rows of `target`.
    pub(super) fn read(
        &self,
        isa: Isa,
        (pixels, step): (Range<usize>, usize),
        channels: Range<usize>,
        (to, stride): Target,
    ) {
        let count = if step == 1 {
            pixels.len()
        } else {
            pixels.len().div_ceil(step)
        };
        if count == 0 {
            return;
        }
        let rows = |first: usize, count: usize, stride: usize| {
            Rows::new(self, [first, step, count], channels.clone(), stride)
        };
        match self.pairing {
            None => {
                // Rounding is a second pass, which finds its values in the L1 cache.
                let group = self.rounding.map_or(count, |_| (4096 / stride).max(1));
                for done in (0..count).step_by(group) {
                    let rows = rows(pixels.start + done * step, group.min(count - done), stride);
                    let to = &mut to[done * stride..][..rows.reach()];
                    with_simd!(isa, |simd| rows.copy(simd, self.rounding, to));
                }
            }
            Some(Pairing::Channels) => {
                assert!(channels.len().is_multiple_of(2));
                let rows = rows(pixels.start, count, 2 * stride);
                with_pairs!(isa, |simd| rows
                    .narrow(simd, pulp::bytemuck::cast_slice_mut(to)));
            }
            Some(Pairing::Pixels(gap)) => {
                let partners = self.pixels.saturating_sub(pixels.start + gap);
                let paired = if partners >= pixels.len() {
                    count
                } else {
                    partners.div_ceil(step)
                };
                if paired > 0 {
                    let [first, second] =
                        [0, gap].map(|by| rows(pixels.start + by, paired, stride));
                    with_pairs!(isa, |simd| first.pair(simd, Some(second), to));
                }
                if paired < count {
                    let alone = rows(pixels.start + paired * step, count - paired, stride);
                    with_pairs!(isa, |simd| alone.pair(
                        simd,
                        None,
                        &mut to[paired * stride..]
                    ));
                }
            }
        }
    }
}

/// At least one row of a source's values.
#[derive(Clone, Copy)]
struct Rows<'a> {
    /// From the first value to the last.
    values: Values<'a>,
    terms: Option<[&'a [f32]; 2]>,
    bounds: [f32; 2],
    count: usize,
    len: usize,
    /// Values from row to row, in the source and in the target.
    strides: [usize; 2],
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn new(
        source: &Source<'a>,
        [pixel, step, count]: [usize; 3],
        channels: Range<usize>,
        stride: usize,
    ) -> Self {
        let (len, strides) = (channels.len(), [step * source.pitch, stride]);
        let first = pixel * source.pitch + channels.start;
        let reach = first..first + (count - 1) * strides[0] + len;
        let is_one_run = source.terms.is_none() && strides == [len; 2];
        Self {
            values: match source.values {
                Values::Floats(values) => Values::Floats(&values[reach]),
                Values::Packed(half, bits) => Values::Packed(half, &bits[reach]),
            },
            terms: (source.terms)
                .map(|[scale, shift]| [&scale[channels.clone()], &shift[channels]]),
            bounds: source.bounds,
            count: if is_one_run { 1 } else { count },
            len: if is_one_run { count * len } else { len },
            strides,
        }
    }

    /// Values from the target's first to its last.
    #[inline(always)]
    fn reach(self) -> usize {
        (self.count - 1) * self.strides[1] + self.len
    }

    /// # Safety
    /// The vector lies in one of the rows, and `half` is the format of the values.
    #[inline(always)]
    unsafe fn load<S: Simd>(
        self,
        simd: S,
        half: Option<Half>,
        [row, at]: [usize; 2],
        lanes: Option<usize>,
    ) -> S::Vector {
        let (from, offset) = (self.values.as_ptr(), row * self.strides[0] + at);
        // SAFETY: the values were sliced to the rows' reach, and the terms to one row's channels.
        unsafe {
            let value = match half {
                None => simd.load_lanes(from.cast::<f32>().add(offset), lanes),
                Some(half) => simd.load_half(half, from.cast::<u16>().add(offset), lanes),
            };
            let Some([scale, shift]) = self.terms else {
                return value;
            };
            let scaled = simd.mul(value, simd.load_lanes(scale.as_ptr().add(at), lanes));
            let shifted = simd.add(scaled, simd.load_lanes(shift.as_ptr().add(at), lanes));
            simd.clamp(
                shifted,
                simd.splat(self.bounds[0]),
                simd.splat(self.bounds[1]),
            )
        }
    }

    /// Gives `store` each vector's row, its place in that row, its lanes and its value.
    #[inline(always)]
    fn for_each<S: Simd>(
        self,
        simd: S,
        half: Option<Half>,
        store: impl Fn([usize; 2], Option<usize>, S::Vector),
    ) {
        for row in 0..self.count {
            for_vectors!(S, self.len, |at, lanes| {
                // SAFETY: the values and the terms were sliced to the rows' reach.
                store([row, at], lanes, unsafe {
                    self.load(simd, half, [row, at], lanes)
                });
            });
        }
    }

    fn copy<S: Simd>(self, simd: S, rounding: Option<Half>, to: &mut [f32]) {
        simd.compile(
            #[inline(always)]
            move || {
                let first = to[..self.reach()].as_mut_ptr();
                with_format!(self.values, |half| self.for_each(
                    simd,
                    half,
                    #[inline(always)]
                    // SAFETY: the target was sliced to the rows' reach.
                    |[row, at], lanes, value| unsafe {
                        simd.store_lanes(first.add(row * self.strides[1] + at), lanes, value);
                    },
                ));
                if let Some(half) = rounding {
                    half.round_here(to);
                }
            },
        );
    }

    fn narrow<S: Simd>(self, simd: S, to: &mut [u16]) {
        let first = to[..self.reach()].as_mut_ptr();
        simd.compile(
            #[inline(always)]
            move || {
                with_format!(self.values, |half| self.for_each(
                    simd,
                    half,
                    #[inline(always)]
                    // SAFETY: the target was sliced to the rows' reach.
                    |[row, at], lanes, value| unsafe {
                        simd.store_bf16(first.add(row * self.strides[1] + at), lanes, value);
                    },
                ));
            },
        );
    }

    /// `partners` are other rows of the same source, and as many.
    fn pair<S: Pairs>(self, simd: S, partners: Option<Self>, to: &mut [f32]) {
        let first = to[..self.reach()].as_mut_ptr();
        let partners = partners.map(|it| Self {
            values: it.values,
            ..self
        });
        simd.compile(
            #[inline(always)]
            move || {
                with_format!(self.values, |half| self.for_each(
                    simd,
                    half,
                    #[inline(always)]
                    // SAFETY: the target and the partners were each sliced to the rows' reach.
                    |[row, at], lanes, value| unsafe {
                        let partner = match partners {
                            Some(partners) => partners.load(simd, half, [row, at], lanes),
                            None => simd.splat(0.0),
                        };
                        let to = first.add(row * self.strides[1] + at);
                        simd.store_lanes(to, lanes, simd.pair(value, partner));
                    },
                ));
            },
        );
    }
}

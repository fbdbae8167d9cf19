//! Floats of 16 bits.
//!
//! The conversions are integer arithmetic without branches, so one body is vectorised everywhere.

use crate::Isa;
use crate::memory::{Shared, filled_by};
use crate::tasks::{self, Pieces};

/// A format of 16 bits. Values round to the nearest, ties to even, and overflow to infinity.
/// NaN stays NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    /// The range of f32, with 8 significant bits.
    Bf16,
    /// IEEE binary16: up to 65,504, with 11 significant bits.
    F16,
}

/// Evaluates `$body` with `$name` as a constant, so that each format gets loops of its own.
macro_rules! with_format {
    ($half:expr, |$name:ident| $body:expr) => {
        match $half {
            Half::Bf16 => {
                let $name = Half::Bf16;
                $body
            }
            Half::F16 => {
                let $name = Half::F16;
                $body
            }
        }
    };
}

/// The bits of f16's smallest normal value, 2^-14, as an f32.
const F16_NORMAL: u32 = (127 - 14) << 23;
/// What the exponent of an f32 exceeds an f16's by.
const REBIAS: u32 = (127 - 15) << 23;

impl Half {
    /// The bits of the nearest value, in the lower half.
    #[inline(always)]
    pub(crate) fn narrow(self, value: f32) -> u32 {
        let bits = value.to_bits();
        if self == Self::Bf16 {
            let nearest = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
            return if value.is_nan() {
                bits | 1 << 22
            } else {
                nearest
            } >> 16;
        }
        let size = value.abs().to_bits();
        // Beside a half, the last bit of an f32 is worth as much as a subnormal f16's.
        let subnormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let normal = (size + 0xfff + (size >> 13 & 1)).wrapping_sub(REBIAS) >> 13;
        let nearest = if size < F16_NORMAL {
            subnormal
        } else {
            normal.min(0x7c00)
        };
        (bits >> 16 & 0x8000) | if value.is_nan() { 0x7e00 } else { nearest }
    }

    /// The value of the bits in the lower half.
    #[inline(always)]
    pub(crate) fn widen(self, bits: u32) -> f32 {
        if self == Self::Bf16 {
            return f32::from_bits(bits << 16);
        }
        let size = (bits & 0x7fff) << 13;
        let subnormal = f32::from_bits(size + F16_NORMAL) - f32::from_bits(F16_NORMAL);
        let normal = size
            + if size < 0x7c00 << 13 {
                REBIAS
            } else {
                2 * REBIAS
            };
        let size = if size < 1 << 23 {
            subnormal.to_bits()
        } else {
            normal
        };
        f32::from_bits((bits & 0x8000) << 16 | size)
    }

    /// The bits of each of `values`.
    pub fn pack(self, isa: Isa, values: &[f32]) -> Vec<u16> {
        self.map(
            isa,
            values,
            #[inline(always)]
            |half, value| half.narrow(value) as u16,
        )
    }

    /// The value of each of `bits`.
    pub fn unpack(self, isa: Isa, bits: &[u16]) -> Vec<f32> {
        self.map(
            isa,
            bits,
            #[inline(always)]
            |half, bits| half.widen(bits.into()),
        )
    }

    /// For each of `values`, the nearest that the format has.
    pub fn rounded(self, isa: Isa, values: &[f32]) -> Vec<f32> {
        self.map(
            isa,
            values,
            #[inline(always)]
            |half, value| half.widen(half.narrow(value)),
        )
    }

    /// `convert` of each of `from`. It gets the format as a constant.
    fn map<A: Copy + Sync, B: Copy + Send>(
        self,
        isa: Isa,
        from: &[A],
        convert: impl Fn(Self, A) -> B + Sync,
    ) -> Vec<B> {
        let pieces = Pieces::within(from.len(), 64, 32 << 10);
        let fill = |out: Shared<B>| {
            tasks::for_each([pieces.count()], &|[piece]| {
                let piece = pieces.get(piece);
                // SAFETY: the pieces are disjoint parts of the output.
                let (out, from) = (unsafe { out.uninit(piece.clone()) }, &from[piece]);
                isa.vectorize(
                    #[inline(always)]
                    || {
                        with_format!(self, |half| {
                            for (out, &value) in out.iter_mut().zip(from) {
                                out.write(convert(half, value));
                            }
                        });
                    },
                );
            });
        };
        // SAFETY: the pieces cover the output.
        unsafe { filled_by(from.len(), fill) }
    }

    /// [`Half::rounded`] in place, on this thread.
    #[inline(always)]
    pub(crate) fn round_here(self, values: &mut [f32]) {
        with_format!(self, |half| {
            for value in values {
                *value = half.widen(half.narrow(*value));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use ::half::{bf16, f16};

    use super::*;
    use crate::testing::on_every_isa;

    fn nearest(half: Half, value: f32) -> u16 {
        match half {
            Half::Bf16 => bf16::from_f32(value).to_bits(),
            Half::F16 => f16::from_f32(value).to_bits(),
        }
    }

    fn value_of(half: Half, bits: u16) -> f32 {
        match half {
            Half::Bf16 => bf16::from_bits(bits).to_f32(),
            Half::F16 => f16::from_bits(bits).to_f32(),
        }
    }

    #[track_caller]
    fn assert_same(actual: &[f32], expected: &[f32]) {
        assert_eq!(actual.len(), expected.len());
        for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let both_nan = actual.is_nan() && expected.is_nan();
            let same = both_nan || actual.to_bits() == expected.to_bits();
            assert!(same, "at {index}: {actual:e} is not {expected:e}");
        }
    }

    #[test]
    fn every_pattern_unpacks_to_its_value() {
        let bits: Vec<_> = (0..=u16::MAX).chain(0..7).collect();
        for half in [Half::Bf16, Half::F16] {
            let expected: Vec<_> = bits.iter().map(|&bits| value_of(half, bits)).collect();
            on_every_isa(|isa| assert_same(&half.unpack(isa, &bits), &expected));
        }
    }

    #[test]
    fn every_tie_and_its_neighbours_round_to_the_nearest_even() {
        // A tie of either format is a multiple of 2^12, as are the infinities.
        let around = |tie: u32| [tie.wrapping_sub(1), tie, tie + 1].map(f32::from_bits);
        let values: Vec<_> = (0..1 << 20)
            .flat_map(|high| around(high << 12))
            .skip(3)
            .collect();
        for half in [Half::Bf16, Half::F16] {
            let rounded = values
                .iter()
                .map(|&value| value_of(half, nearest(half, value)));
            let expected: Vec<_> = rounded.collect();
            for isa in Isa::available() {
                let packed = half.pack(isa, &values);
                assert_same(&half.unpack(isa, &packed), &expected);
                assert_same(&half.rounded(isa, &values), &expected);
                let mut rounded = values.clone();
                half.round_here(&mut rounded);
                assert_same(&rounded, &expected);
            }
        }
    }
}

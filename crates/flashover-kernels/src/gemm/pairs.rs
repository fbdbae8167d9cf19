//! Products of bf16 values, two steps of the depth at a time.
//!
//! A pair takes the place of one float, in both factors, so tiles and panels stay as they are.

use super::panels;
use crate::Isa;
use crate::simd::Simd;

/// An instruction set that multiplies pairs.
pub(crate) trait Pairs: Simd {
    /// In each lane the nearest bf16 to `first`, and in the upper half that to `second`.
    fn pair(self, first: Self::Vector, second: Self::Vector) -> Self::Vector;

    /// `sum`, plus the products of both halves of each lane.
    fn dot_add(self, a: Self::Vector, b: Self::Vector, sum: Self::Vector) -> Self::Vector;
}

/// As `with_simd`, for an [`Isa`] that is known to [multiply bf16](Isa::multiplies_bf16).
macro_rules! with_pairs {
    ($isa:expr, |$simd:ident| $body:expr) => {
        match $isa.0 {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx512Bf16($simd) => $body,
            #[cfg(test)]
            $crate::isa::Token::LikeAvx512Bf16($simd) => $body,
            other => unreachable!("{other:?} does not multiply bf16"),
        }
    };
}
pub(crate) use with_pairs;

/// The instruction as Intel's manual gives it: the upper halves first, each product added with one
/// rounding, and subnormal values taken and left as zero.
#[cfg(test)]
impl Pairs for crate::simd::Portable<16, 4> {
    fn pair(self, first: [f32; 16], second: [f32; 16]) -> [f32; 16] {
        let bits = |value| crate::Half::Bf16.narrow(value);
        std::array::from_fn(|lane| f32::from_bits(bits(first[lane]) | bits(second[lane]) << 16))
    }

    fn dot_add(self, a: [f32; 16], b: [f32; 16], mut sum: [f32; 16]) -> [f32; 16] {
        let flushed = |value: f32| {
            if value.is_subnormal() {
                0f32.copysign(value)
            } else {
                value
            }
        };
        for shift in [16, 0] {
            for lane in 0..16 {
                let half = |pair: f32| {
                    f64::from(flushed(crate::Half::Bf16.widen(pair.to_bits() >> shift)))
                };
                let exact = half(a[lane]) * half(b[lane]) + f64::from(flushed(sum[lane]));
                sum[lane] = flushed(exact as f32);
            }
        }
        sum
    }
}

/// Turns the panels of a matrix of `size`, with an even depth, into those of its pairs of rows.
pub(crate) fn pair_panels(isa: Isa, from: &[f32], size: [usize; 2], to: &mut [f32]) {
    assert!(size[0].is_multiple_of(2));
    with_pairs!(isa, |simd| pair_with(simd, isa, from, size, to));
}

fn pair_with<S: Pairs>(simd: S, isa: Isa, from: &[f32], size: [usize; 2], to: &mut [f32]) {
    let [depth, columns] = size;
    simd.compile(
        #[inline(always)]
        || {
            for (columns, width) in panels(isa, columns) {
                let from = from[columns.start * depth..][..depth * width].chunks_exact(2 * width);
                let to = to[columns.start * depth / 2..].chunks_exact_mut(width);
                for (rows, to) in from.zip(to) {
                    for at in (0..width).step_by(S::LANES) {
                        // SAFETY: a panel's width is a whole number of vectors.
                        unsafe {
                            let first = rows.as_ptr().add(at);
                            let pairs = simd.pair(simd.load(first), simd.load(first.add(width)));
                            simd.store(to.as_mut_ptr().add(at), pairs);
                        }
                    }
                }
            }
        },
    );
}

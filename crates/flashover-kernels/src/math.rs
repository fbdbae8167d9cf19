//! Arithmetic without branches or calls, so that loops over it are vectorised.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use crate::simd::LINE;

/// The functions that are made of multiply-adds. [`Isa::vectorize_math`](crate::Isa) gives it as a
/// compile-time constant.
#[derive(Clone, Copy)]
pub(crate) struct Math {
    /// Without the instruction, `f32::mul_add` is a slow library call.
    pub is_fused: bool,
}

impl Math {
    #[inline(always)]
    fn mul_add(self, a: f32, b: f32, c: f32) -> f32 {
        if self.is_fused {
            a.mul_add(b, c)
        } else {
            a * b + c
        }
    }

    /// A polynomial from its lowest term on. Its halves do not wait for each other, and these loops
    /// are bound by latency.
    #[inline(always)]
    fn quartic(self, x: f32, [a, b, c, d, e]: [f32; 5]) -> f32 {
        let high = self.mul_add(x * x, e, self.mul_add(x, d, c));
        self.mul_add(x * x, high, self.mul_add(x, b, a))
    }

    /// `e^x` as a factor near 1 and a power of two, for `x` within ±88.
    #[inline(always)]
    fn exp_parts(self, x: f32) -> [f32; 2] {
        // Adding this rounds to an integer, and leaves that integer's exponent in the low bits.
        const ROUND: f32 = 12_582_912.0 + 127.0;
        // ln 2 in two parts, the first with so few bits that its multiples are exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        // Of `(e^r - 1) / r`, for the least relative error of `e^r` within ±ln 2 / 2.
        const TERMS: [f32; 5] = [
            0.999_999_7,
            0.499_991_5,
            0.166_676_36,
            0.041_897_93,
            0.008_290_315,
        ];
        let shifted = self.mul_add(x, LOG2_E, ROUND);
        let power = shifted - ROUND;
        let r = self.mul_add(power, -LN_2[1], self.mul_add(power, -LN_2[0], x));
        let near_one = self.mul_add(r, self.quartic(r, TERMS), 1.0);
        [near_one, f32::from_bits(shifted.to_bits() << 23)]
    }

    /// `e^x` to about 2e-7, for `x` up to 88. Below `e^-60` it is 0, so that no later product is
    /// subnormal and slow.
    #[inline(always)]
    pub(crate) fn exp(self, x: f32) -> f32 {
        let [near_one, scale] = self.exp_parts(x);
        if x < -60.0 { 0.0 } else { near_one * scale }
    }

    /// Kept away from subnormal values, like [`Math::exp`].
    #[inline(always)]
    pub(crate) fn sigmoid(self, x: f32) -> f32 {
        let [near_one, scale] = self.exp_parts(clamp(-x, -60.0, 60.0));
        (if x < -60.0 { 0.0 } else { 1.0 }) / self.mul_add(near_one, scale, 1.0)
    }

    /// The standard normal CDF at `x`, to about 2e-7, and its density there.
    #[inline(always)]
    pub(crate) fn normal(self, x: f32) -> (f32, f32) {
        // Half of the error function's terms in Abramowitz and Stegun, 7.1.26.
        const TERMS: [f32; 5] = [
            0.127_414_8,
            -0.142_248_36,
            0.710_706_9,
            -0.726_576_03,
            0.530_702_7,
        ];
        let t = 1.0 / self.mul_add(0.327_591_1 * FRAC_1_SQRT_2, x.abs(), 1.0);
        let bell = self.exp(-0.5 * x * x);
        let tail = self.quartic(t, TERMS) * (t * bell);
        (if x < 0.0 { tail } else { 1.0 - tail }, 0.398_942_3 * bell)
    }
}

/// `value` within the bounds, keeping NaN.
#[inline(always)]
pub(crate) fn clamp(value: f32, least: f32, most: f32) -> f32 {
    let value = if value < least { least } else { value };
    if value > most { most } else { value }
}

/// The sum of `term` over two slices of one length.
#[inline(always)]
pub(crate) fn sum_of(left: &[f32], right: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((left, left_rest), (right, right_rest)) =
        (left.as_chunks::<LINE>(), right.as_chunks::<LINE>());
    let mut sums = [0.0; LINE];
    for (left, right) in left.iter().zip(right) {
        for lane in 0..LINE {
            sums[lane] += term(left[lane], right[lane]);
        }
    }
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            sums[lane] += sums[lane + width];
        }
    }
    for (&left, &right) in left_rest.iter().zip(right_rest) {
        sums[0] += term(left, right);
    }
    sums[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: [Math; 2] = [Math { is_fused: false }, Math { is_fused: true }];

    #[test]
    fn exp_and_sigmoid_are_accurate_over_their_range() {
        for math in BOTH {
            for x in (-5990..8790).map(|i| i as f32 / 100.0) {
                let exact = f64::from(x).exp();
                assert!((f64::from(math.exp(x)) / exact - 1.0).abs() < 4e-7, "{x}");
                let error = f64::from(math.sigmoid(x)) * (1.0 + exact) / exact - 1.0;
                assert!(error.abs() < 4e-7, "{x}");
            }
            for low in [-100.0, -1e30, f32::NEG_INFINITY] {
                assert_eq!(
                    [math.exp(low), math.sigmoid(low), math.normal(low).0],
                    [0.0; 3]
                );
                assert_eq!([math.sigmoid(-low), math.normal(-low).0], [1.0; 2]);
            }
            assert!(math.exp(f32::NAN).is_nan() && math.sigmoid(f32::NAN).is_nan());
        }
    }

    #[test]
    fn the_normal_cdf_is_the_integral_of_its_density() {
        let density = |x: f64| (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt();
        let mut share = 0.0;
        for x in (-8000..8000).map(|i| f64::from(i) / 1000.0) {
            for (below, here) in BOTH.map(|math| math.normal(x as f32)) {
                assert!((f64::from(below) - share).abs() < 4e-7, "{x}");
                assert!((f64::from(here) - density(x)).abs() < 2e-7, "{x}");
            }
            share += density(x + 0.0005) / 1000.0;
        }
    }
}

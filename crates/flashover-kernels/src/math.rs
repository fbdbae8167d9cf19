//! Arithmetic without branches or calls, so that loops over it are vectorised.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use crate::simd::LINE;

/// `e^x` to about 2e-7. Below `e^-60` it is 0, so that no later product is subnormal and slow.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    // Adding this rounds to an integer, and leaves that integer in the low bits.
    const ROUND: f32 = 12_582_912.0;
    // ln 2 in two parts, the first with so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let bounded = if x > 88.0 { 88.0 } else { x };
    let shifted = bounded * LOG2_E + ROUND;
    let power = shifted - ROUND;
    let r = bounded - power * LN_2[0] - power * LN_2[1];
    let tail = 1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)));
    let near_one = 1.0 + r * (1.0 + r * (0.5 + r * tail));
    let scale = f32::from_bits((shifted.to_bits() << 23).wrapping_add(1f32.to_bits()));
    if x < -60.0 { 0.0 } else { near_one * scale }
}

/// Kept away from subnormal values, like [`exp`].
#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The standard normal distribution's share below `x`, to about 2e-7, and its density there.
#[inline(always)]
pub(crate) fn normal(x: f32) -> (f32, f32) {
    // The error function as in Abramowitz and Stegun, 7.1.26.
    let t = 1.0 / (1.0 + 0.327_591_1 * FRAC_1_SQRT_2 * x.abs());
    let inner = 1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4);
    let bell = exp(-0.5 * x * x);
    let tail = 0.5 * t * (0.254_829_6 + t * (-0.284_496_72 + t * inner)) * bell;
    (if x < 0.0 { tail } else { 1.0 - tail }, 0.398_942_3 * bell)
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

    #[test]
    fn exp_is_accurate_over_its_range() {
        for x in (-5990..8790).map(|i| i as f32 / 100.0) {
            assert!(
                (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7,
                "{x}"
            );
        }
        assert_eq!([exp(-100.0), exp(f32::NEG_INFINITY)], [0.0; 2]);
        assert!(exp(f32::NAN).is_nan());
    }

    #[test]
    fn the_normal_share_is_the_integral_of_its_density() {
        let density = |x: f64| (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt();
        let mut share = 0.0;
        for x in (-8000..8000).map(|i| f64::from(i) / 1000.0) {
            let (below, here) = normal(x as f32);
            assert!((f64::from(below) - share).abs() < 4e-7, "{x}");
            assert!((f64::from(here) - density(x)).abs() < 2e-7, "{x}");
            share += density(x + 0.0005) / 1000.0;
        }
    }
}

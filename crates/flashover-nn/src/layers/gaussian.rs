//! Normal values by the Box–Muller transform, without branches or calls so that it is vectorised.
//!
//! Every operation is one that IEEE 754 defines, so each instruction set gives the same bits.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_PI_2, LN_2};

use flashover_kernels::Isa;
use rand::Rng;

use crate::random::Generator;

const PAIRS: usize = 64;
/// Turns an `i32` into a share from -1 to 1.
const PER_I32: f32 = 1.0 / (1u32 << 31) as f32;

/// Draws `values` with mean 0 and the standard deviation `std`.
pub(super) fn fill_normal(isa: Isa, values: &mut [f32], std: f32, rng: &mut Generator) {
    isa.vectorize(
        #[inline(always)]
        || {
            let (mut lows, mut highs) = ([0; PAIRS], [0; PAIRS]);
            let mut drawn = [[0.0; PAIRS]; 2];
            for values in values.chunks_mut(2 * PAIRS) {
                for (low, high) in lows.iter_mut().zip(&mut highs) {
                    let bits = rng.next_u64();
                    (*low, *high) = (bits as u32, (bits >> 32) as i32);
                }
                for i in 0..PAIRS {
                    let [x, y] = pair(lows[i], highs[i]);
                    (drawn[0][i], drawn[1][i]) = (std * x, std * y);
                }
                values.copy_from_slice(&drawn.as_flattened()[..values.len()]);
            }
        },
    );
}

/// `low` gives a radius and a sign, and `high` an angle within ±90°.
#[inline(always)]
fn pair(low: u32, high: i32) -> [f32; 2] {
    let share = ((low >> 1) | 1) as i32 as f32 * PER_I32;
    let radius = (-2.0 * ln(share)).sqrt();
    let signed = f32::from_bits(radius.to_bits() ^ (low << 31));
    let angle = high as f32 * (PER_I32 * FRAC_PI_2);
    // Taylor's series, nested: each term is the last times -angle² over two more factors.
    let term = |factors: f32, rest: f32| 1.0 - angle * angle * factors.recip() * rest;
    let sine = term(6.0, term(20.0, term(42.0, term(72.0, term(110.0, 1.0)))));
    let cosine = term(2.0, term(12.0, term(30.0, term(56.0, term(90.0, 1.0)))));
    [radius * angle * sine, signed * cosine]
}

/// The logarithm of a positive normal number.
#[inline(always)]
fn ln(x: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let near_one = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    let s = (near_one - 1.0) / (near_one + 1.0);
    let z = s * s;
    let series = 2.0 + z * (2.0 / 3.0 + z * (2.0 / 5.0 + z * (2.0 / 7.0)));
    exponent as f32 * LN_2 + s * series
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn drawn(isa: Isa, len: usize) -> Vec<f32> {
        let mut values = vec![f32::NAN; len];
        fill_normal(isa, &mut values, 2.0, &mut Generator::seed_from_u64(1));
        values
    }

    #[test]
    fn a_pair_is_box_and_mullers() {
        let mut rng = Generator::seed_from_u64(1);
        let edges = [0, 1, u64::MAX, 1 << 63, u64::MAX >> 1];
        for bits in (0..100_000).map(|_| rng.next_u64()).chain(edges) {
            let share = f64::from(((bits as u32 >> 1) | 1) as f32) / 2f64.powi(31);
            let angle = f64::from((bits >> 32) as i32) / 2f64.powi(32) * std::f64::consts::PI;
            let (radius, sign) = ((-2.0 * share.ln()).sqrt(), [1.0, -1.0][bits as usize & 1]);
            let expected = [radius * angle.sin(), sign * radius * angle.cos()];
            for (found, expected) in pair(bits as u32, (bits >> 32) as i32)
                .into_iter()
                .zip(expected)
            {
                assert!((f64::from(found) - expected).abs() < 1e-5, "{bits:x}");
            }
        }
    }

    #[test]
    fn values_are_normal_into_the_tails() {
        let values = drawn(Isa::active(), 1_000_001);
        let tails = [
            (0.0, 0.5),
            (1.0, 0.158_655),
            (2.0, 0.022_750),
            (3.5, 2.326e-4),
        ];
        for (deviations, share) in tails {
            for sign in [-1.0, 1.0] {
                let beyond = values.iter().filter(|&&x| sign * x > 2.0 * deviations);
                let (found, expected) = (beyond.count() as f64, share * 1e6);
                assert!((found - expected).abs() < 4.0 * expected.sqrt(), "{found}");
            }
        }
    }

    #[test]
    fn every_instruction_set_draws_the_same_values() {
        for isa in Isa::available() {
            assert_eq!(drawn(isa, 1001), drawn(Isa::active(), 1001));
        }
    }
}

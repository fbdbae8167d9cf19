//! What the kernels' tests share.

use proptest::test_runner::{Config, RngSeed};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::Isa;

pub(crate) fn on_threads(threads: usize, work: impl FnOnce() + Send) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    pool.unwrap().install(work);
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Uniform in `-1..1`.
pub(crate) fn random(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    (0..len).map(|_| rng.random_range(-1.0..1.0)).collect()
}

pub(crate) fn on_every_isa(mut check: impl FnMut(Isa)) {
    for isa in Isa::under_test() {
        // Shown only when a test fails.
        println!("{isa:?}");
        check(isa);
    }
}

/// Within 2e-5 of the largest expected value. NaN fails.
#[track_caller]
pub(crate) fn assert_close(actual: &[f32], expected: &[f64]) {
    assert_eq!(actual.len(), expected.len());
    let tolerance = 2e-5
        * expected
            .iter()
            .fold(1e-2, |most, value| value.abs().max(most));
    for (index, (&actual, expected)) in actual.iter().zip(expected).enumerate() {
        let error = (f64::from(actual) - expected).abs();
        assert!(error <= tolerance, "at {index}: {actual} is not {expected}");
    }
}

pub(crate) fn to_f64(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

/// The gradient at `point` of the sum of `function`'s values weighted by `upstream`.
pub(crate) fn numeric_gradient(
    point: &[f64],
    upstream: &[f32],
    function: impl Fn(&[f64]) -> Vec<f64>,
) -> Vec<f64> {
    let moved = |index: usize, step: f64| -> f64 {
        let mut point = point.to_vec();
        point[index] += step;
        let terms = function(&point).into_iter().zip(upstream);
        terms
            .map(|(value, &weight)| value * f64::from(weight))
            .sum()
    };
    let slope = |index| (moved(index, 1e-6) - moved(index, -1e-6)) / 2e-6;
    (0..point.len()).map(slope).collect()
}

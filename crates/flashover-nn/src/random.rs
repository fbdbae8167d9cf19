//! Random numbers that are a function of the seed and of the place in a run.
//!
//! Each thread has its own sequence of generators. [`seed`] starts the one that initialises
//! weights, and a trainer starts another before each batch, so no draw depends on earlier batches.

use std::cell::Cell;

use burn::tensor::{Device, Tensor, TensorData};
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, StandardNormal, StandardUniform};

/// What [`next_rng`] returns. Draw from it with `flashover::data::rand::RngExt`.
pub type Generator = rand_xoshiro::Xoshiro256PlusPlus;

thread_local! {
    // 32 bits are short to type, and survive JSON readers that hold numbers as doubles.
    static SEED: Cell<u64> = Cell::new(rand::random::<u32>().into());
    static NEXT_KEY: Cell<u64> = Cell::new(mix(current_seed()));
}

/// Seeds this thread. Call it before building a model, whose weights then follow from `seed`.
///
/// It also seeds the generator behind Burn's own layers on the CPU, which all threads share.
pub fn seed(seed: u64) {
    seek(seed, &[], &Device::flex());
}

/// The seed of this thread. One is drawn if none was set: a new thread does not inherit it.
pub fn current_seed() -> u64 {
    SEED.get()
}

/// Starts the sequence that belongs to `seed` and `place`, and seeds Burn's `device` likewise.
#[doc(hidden)]
pub fn seek(seed: u64, place: &[u64], device: &Device) {
    let key = place.iter().fold(mix(seed), |key, part| mix(key ^ part));
    SEED.set(seed);
    NEXT_KEY.set(key);
    device.seed(key);
}

/// Runs `work` from the seed 0, and leaves this thread's sequence as it was.
pub(crate) fn with_fixed_seed<T>(work: impl FnOnce() -> T) -> T {
    let (seed, key) = (SEED.replace(0), NEXT_KEY.replace(mix(0)));
    let outcome = work();
    SEED.set(seed);
    NEXT_KEY.set(key);
    outcome
}

/// The next generator of this thread's sequence.
pub fn next_rng() -> Generator {
    Generator::seed_from_u64(NEXT_KEY.replace(mix(NEXT_KEY.get())))
}

/// A tensor of values with mean 0 and variance 1.
pub fn normal<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    sample(shape, StandardNormal, device)
}

/// A tensor of values from 0 up to 1.
pub fn uniform<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    sample(shape, StandardUniform, device)
}

fn sample<const D: usize>(
    shape: [usize; D],
    distribution: impl Distribution<f32>,
    device: &Device,
) -> Tensor<D> {
    let values = next_rng().sample_iter(distribution);
    let values: Vec<f32> = values.take(shape.iter().product()).collect();
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// One step of SplitMix64: every bit of the input reaches every bit of the output.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

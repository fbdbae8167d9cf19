//! Generators that are a function of their place in a run.

use rand::SeedableRng;

/// The generator handed to data sets and transforms. Draw from it with [`rand::RngExt`].
pub type SampleRng = rand_xoshiro::Xoshiro256PlusPlus;

/// What a generator is for, so that equal indices in different roles give unrelated numbers.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Order,
    Sample,
    Batch,
}

pub(crate) fn generator(stream: Stream, seed: u64, epoch: usize, index: usize) -> SampleRng {
    let parts = [stream as u64, seed, epoch as u64, index as u64];
    SampleRng::seed_from_u64(parts.into_iter().fold(0, |key, part| mix(key ^ part)))
}

/// A hash that is the same in every release and on every platform, since it decides splits.
pub(crate) fn stable_hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes
        .into_iter()
        .fold(0, |key, byte| mix(key ^ u64::from(byte)))
}

/// One step of SplitMix64: every bit of the input reaches every bit of the output.
fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

//! The types that can be summed.

use std::ops::Add;

use half::bf16;

pub(crate) trait Number: Copy + Send + Sync + 'static {
    /// What a sum is computed in.
    type Wide: Copy + Add<Output = Self::Wide>;

    fn widen(self) -> Self::Wide;

    fn narrow(wide: Self::Wide) -> Self;

    /// Little-endian, whatever the host.
    fn encode(values: &[Self]) -> Vec<u8>;

    fn decode(bytes: &[u8]) -> Vec<Self>;
}

macro_rules! number {
    ($type:ty, $wide:ty, $narrow:expr) => {
        impl Number for $type {
            type Wide = $wide;

            fn widen(self) -> $wide {
                self.into()
            }

            fn narrow(wide: $wide) -> Self {
                $narrow(wide)
            }

            fn encode(values: &[Self]) -> Vec<u8> {
                let words: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
                words.into_flattened()
            }

            fn decode(bytes: &[u8]) -> Vec<Self> {
                let words = bytes.as_chunks().0.iter();
                words.map(|&word| Self::from_le_bytes(word)).collect()
            }
        }
    };
}

number!(f32, f32, f32::from);
number!(f64, f64, f64::from);
number!(bf16, f32, bf16::from_f32);

/// Adds `terms` to `sums`, one by one.
#[cfg(any(feature = "gloo", feature = "mpi"))]
pub(crate) fn add_to<T: Number>(sums: &mut [T], terms: &[T]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum = T::narrow(sum.widen() + term.widen());
    }
}

/// The sums of one or more equally long `rows`, added in their order and rounded once.
pub(crate) fn sum<T: Number>(rows: &[&[T]]) -> Vec<T> {
    /// So many partial sums stay in the first cache.
    const BLOCK: usize = 2048;
    let mut sums = Vec::with_capacity(rows[0].len());
    let mut block = Vec::with_capacity(BLOCK);
    for (index, first) in rows[0].chunks(BLOCK).enumerate() {
        block.extend(first.iter().map(|term| term.widen()));
        for row in &rows[1..] {
            for (sum, term) in block.iter_mut().zip(&row[index * BLOCK..]) {
                *sum = *sum + term.widen();
            }
        }
        sums.extend(block.drain(..).map(T::narrow));
    }
    sums
}

//! Cutting batches along time.

use burn::tensor::{Bool, Float, Int, Tensor};

/// A batch whose second dimension is time: a tensor, or a pair or triple of them.
pub trait Sequence: Sized {
    /// Cuts it into pieces of `steps` time steps. The last may be shorter.
    fn split_time(&self, steps: usize) -> Vec<Self>;
}

macro_rules! tensor_sequences {
    ($($kind:ty),*) => {$(
        impl<const D: usize> Sequence for Tensor<D, $kind> {
            fn split_time(&self, steps: usize) -> Vec<Self> {
                self.clone().split(steps, 1)
            }
        }
    )*};
}

tensor_sequences!(Float, Int, Bool);

impl<A: Sequence, B: Sequence> Sequence for (A, B) {
    fn split_time(&self, steps: usize) -> Vec<Self> {
        zip(self.0.split_time(steps), self.1.split_time(steps)).collect()
    }
}

impl<A: Sequence, B: Sequence, C: Sequence> Sequence for (A, B, C) {
    fn split_time(&self, steps: usize) -> Vec<Self> {
        let pairs = zip(self.0.split_time(steps), self.1.split_time(steps)).collect();
        zip(pairs, self.2.split_time(steps))
            .map(|((a, b), c)| (a, b, c))
            .collect()
    }
}

fn zip<A, B>(left: Vec<A>, right: Vec<B>) -> impl Iterator<Item = (A, B)> {
    assert_eq!(
        left.len(),
        right.len(),
        "the parts of a batch differ in length along time"
    );
    left.into_iter().zip(right)
}

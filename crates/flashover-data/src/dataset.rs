//! What a loader reads from.

use std::sync::Arc;

use crate::{BoxError, SampleRng};

/// Items that can be read by index, from several threads at once.
pub trait Dataset: Send + Sync + 'static {
    /// One sample.
    type Item: Send + 'static;

    /// The number of samples.
    fn len(&self) -> usize;

    /// Reads the sample at `index`, which is below [`len`](Self::len).
    ///
    /// `rng` depends only on the seed, the epoch and `index`. Draw every random choice from it, and
    /// a run repeats whatever the number of workers and wherever it was resumed.
    fn item(&self, index: usize, rng: &mut SampleRng) -> Result<Self::Item, BoxError>;

    /// What a loader calls. Samples that depend on the `epoch`, which counts from 0, override it.
    fn item_in_epoch(
        &self,
        index: usize,
        epoch: usize,
        rng: &mut SampleRng,
    ) -> Result<Self::Item, BoxError> {
        let _ = epoch;
        self.item(index, rng)
    }

    /// Whether there are no samples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T: Clone + Send + Sync + 'static> Dataset for Vec<T> {
    type Item = T;

    fn len(&self) -> usize {
        self.as_slice().len()
    }

    fn item(&self, index: usize, _: &mut SampleRng) -> Result<T, BoxError> {
        Ok(self[index].clone())
    }
}

impl<D: Dataset + ?Sized> Dataset for Arc<D> {
    type Item = D::Item;

    fn len(&self) -> usize {
        D::len(self)
    }

    fn item(&self, index: usize, rng: &mut SampleRng) -> Result<D::Item, BoxError> {
        D::item(self, index, rng)
    }

    fn item_in_epoch(
        &self,
        index: usize,
        epoch: usize,
        rng: &mut SampleRng,
    ) -> Result<D::Item, BoxError> {
        D::item_in_epoch(self, index, epoch, rng)
    }
}

//! How replicas come to agree on an update.

use std::fmt::Debug;

use flashover_dist::{Collective, bf16};
use flashover_nn::state::Weights;

use super::Bucket;
use crate::Result;

const VALUES_IN_A_MEBIBYTE: usize = 1 << 18;

/// What replicas do with their gradients. The default is [`DataParallel`].
///
/// All replicas of a process share it, and every rank's must make the same calls on `ranks`.
#[allow(unused_variables)]
pub trait Strategy: Debug + Send + Sync {
    /// Replaces this replica's `bucket` with the gradients that it is to step on: as a rule, the
    /// sum over all `ranks`.
    ///
    /// It runs on a thread of its own while the backward pass goes on, once for each bucket of
    /// each optimizer step. Buckets come in the same order on every rank.
    fn reduce(&self, bucket: &mut Bucket, ranks: &dyn Collective) -> Result<()>;

    /// About how many values a bucket holds (25 MiB of them).
    fn bucket_len(&self) -> usize {
        25 * VALUES_IN_A_MEBIBYTE
    }

    /// Whether [`reduce`](Self::reduce) is a plain sum (false by default). If so, NCCL replaces it
    /// between CUDA cards, and weights that differ between ranks at an epoch's end are replaced
    /// with rank 0's, with a warning.
    fn only_sums(&self) -> bool {
        false
    }

    /// Follows each optimizer step, of which the run has now finished so many `steps`. A strategy
    /// whose replicas drift apart can bring their `weights` together here.
    fn after_step(
        &self,
        weights: &mut dyn Weights,
        steps: u64,
        ranks: &dyn Collective,
    ) -> Result<()> {
        Ok(())
    }
}

/// Sums the gradients over all ranks, so that they all take the same step, as PyTorch's DDP does.
#[derive(Clone, Debug)]
#[must_use]
pub struct DataParallel {
    bucket_mib: usize,
    in_bf16: bool,
}

impl DataParallel {
    /// In `f32`, and in buckets of 25 MiB.
    pub fn new() -> Self {
        Self {
            bucket_mib: 25,
            in_bf16: false,
        }
    }

    /// The size of a bucket. Smaller ones leave earlier, and each pays the network's latency.
    pub fn bucket_mib(self, bucket_mib: usize) -> Self {
        Self { bucket_mib, ..self }
    }

    /// Whether gradients are sent and summed in `bf16`, which halves their bytes. Sums through NCCL
    /// ignore it.
    pub fn bf16(self, in_bf16: bool) -> Self {
        Self { in_bf16, ..self }
    }
}

impl Default for DataParallel {
    fn default() -> Self {
        Self::new()
    }
}

impl Strategy for DataParallel {
    fn reduce(&self, bucket: &mut Bucket, ranks: &dyn Collective) -> Result<()> {
        let values = bucket.values_mut();
        if !self.in_bf16 {
            return Ok(ranks.all_reduce(values.into())?);
        }
        let mut halves: Vec<_> = values.iter().copied().map(bf16::from_f32).collect();
        ranks.all_reduce((&mut halves[..]).into())?;
        (values.iter_mut().zip(halves)).for_each(|(value, half)| *value = half.to_f32());
        Ok(())
    }

    fn bucket_len(&self) -> usize {
        self.bucket_mib.saturating_mul(VALUES_IN_A_MEBIBYTE)
    }

    fn only_sums(&self) -> bool {
        true
    }
}

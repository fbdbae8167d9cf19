//! What every engine does.

use std::sync::Arc;

use half::bf16;

use crate::{Error, Result};

/// One rank's end of a channel between all ranks.
///
/// Every rank makes the same calls in the same order, one at a time. After an error the values
/// are unspecified, and the channel is of no more use.
pub trait Collective: Send + Sync {
    /// This rank's number, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn world_size(&self) -> usize;

    /// What carries the data, such as `threads`, `tcp`, `gloo`, `mpi` or `threads+tcp`.
    fn name(&self) -> String;

    /// Replaces each value with its sum over the ranks, which all give as many of one type.
    ///
    /// Every rank gets the same bits, and the same from run to run.
    fn all_reduce(&self, values: Values<'_>) -> Result<()>;

    /// Replaces `bytes`, which are as long on every rank, with those of rank `root`.
    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<()>;

    /// Every rank's bytes, in the order of the ranks. Their lengths may differ.
    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>>;

    /// Another channel between the same ranks, which another thread may use at the same time.
    ///
    /// Every rank calls this too.
    fn duplicate(&self) -> Result<Arc<dyn Collective>>;

    /// Says that this rank has failed, so that the others need not wait for the timeout.
    ///
    /// Their pending and later calls fail, on duplicates too. Any thread may call this at any
    /// time. It waits for no other rank, and does not end the process.
    fn abort(&self);
}

/// Numbers to be summed in place.
#[derive(Debug)]
#[non_exhaustive]
pub enum Values<'a> {
    /// Single precision.
    F32(&'a mut [f32]),
    /// Double precision.
    F64(&'a mut [f64]),
    /// Brain floats. Between processes each partial sum is rounded.
    Bf16(&'a mut [bf16]),
}

impl<'a> From<&'a mut [f32]> for Values<'a> {
    fn from(values: &'a mut [f32]) -> Self {
        Self::F32(values)
    }
}

impl<'a> From<&'a mut [f64]> for Values<'a> {
    fn from(values: &'a mut [f64]) -> Self {
        Self::F64(values)
    }
}

impl<'a> From<&'a mut [bf16]> for Values<'a> {
    fn from(values: &'a mut [bf16]) -> Self {
        Self::Bf16(values)
    }
}

pub(crate) fn check_root(root: usize, world_size: usize) -> Result<()> {
    if root < world_size {
        return Ok(());
    }
    Err(Error::failure(format!(
        "cannot broadcast from rank {root}: there are {world_size} ranks"
    )))
}

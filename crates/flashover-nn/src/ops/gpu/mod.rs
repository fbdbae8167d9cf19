//! The operations on a GPU, written in Burn's own, which Burn fuses and tunes.
//!
//! The operation's front has checked the shapes. Nothing here reads from the device. An operation
//! that is one expression of Burn's has no file here: its front gives that to [`composed`].

mod activation;
mod attention;
mod conv;
mod images;
mod loss;
mod node;
mod norm;
mod pool;
#[cfg(test)]
mod tests;

use burn::tensor::{FloatDType, Tensor};

use crate::precision::Precision;
pub(crate) use activation::activate;
pub(crate) use attention::attend;
pub(crate) use conv::{convolve, linear};
pub use images::UploadedImages;
pub(crate) use loss::{cross_entropy, one_hot};
pub(crate) use node::composed;
pub(crate) use norm::{Moments, Source, batch_norm, layer_norm};
pub(crate) use pool::{adaptive_pool, sliding_pool};

/// An operand of a product, or a tensor to keep for the backward pass, in the current precision.
///
/// Fusion never writes a wide tensor that is only narrowed, so casts between operations are free.
fn narrow<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    tensor.cast(Precision::current().dtype())
}

fn widen<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    tensor.cast(FloatDType::F32)
}

/// The sum of each channel, in the shape `[1, …, 1, C]`.
fn channel_sums<const D: usize>(tensor: Tensor<D>) -> Tensor<D> {
    let mut shape = [1; D];
    shape[D - 1] = tensor.dims()[D - 1];
    // In one stage there would be only as many threads as channels.
    let by_pixel = if D > 2 { tensor.sum_dim(0) } else { tensor };
    let rows = by_pixel.reshape([-1, shape[D - 1] as isize]);
    rows.sum_dim(0).reshape(shape)
}

fn flat<const D: usize>(tensor: Tensor<D>) -> Tensor<1> {
    tensor.reshape([-1])
}

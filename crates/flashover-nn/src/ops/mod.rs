//! Differentiable operations on Flashover's own kernels, or on a GPU.
//!
//! They take `f32` tensors, and images are `[N, H, W, C]`. As with Burn's operations,
//! tensors whose shapes do not fit are a bug in the caller: they panic, naming the shapes.

mod activation;
mod attention;
mod channels;
pub(crate) mod conv;
mod dense;
pub(crate) mod derived;
mod fork;
mod function;
mod gate;
pub(crate) mod gpu;
mod images;
mod kept;
mod loss;
pub(crate) mod narrow;
pub(crate) mod norm;
mod pending;
pub(crate) mod pool;
pub(crate) mod span;
pub(crate) mod stack;
mod widening;

pub use activation::activate;
pub use channels::{concat_channels, select_channels, shuffle_channels};
pub use conv::linear;
pub(crate) use dense::{Dense, is_on_cpu};
pub use flashover_kernels::Activation;
pub use gate::add;
pub use gpu::UploadedImages;
pub use images::{normalize_images, to_channels_first, to_channels_last};
pub use loss::{cross_entropy, soft_cross_entropy};

// For Flashover's own models. Any release may change these.
#[doc(hidden)]
pub use {
    attention::{Attention, Scores},
    fork::fork,
    gate::gate,
    narrow::widened,
    pending::Pending,
};

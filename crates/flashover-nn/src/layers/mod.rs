//! Layers with PyTorch's arithmetic, initialisation and parameter names, on `[N, H, W, C]`.
//!
//! They run the kernels behind [`ops`](crate::ops), and panic like them on shapes that do not fit.
#![allow(
    clippy::new_ret_no_self,
    reason = "`Conv2d::new(..).init(device)` reads as the layer that it makes"
)]

mod buffer;
mod conv;
mod conv_norm;
mod dropout;
mod features;
mod gaussian;
mod init;
mod layer_norm;
mod linear;
mod norm;
mod pair;
mod pool;

pub use buffer::Buffer;
pub use conv::{Conv2d, Conv2dBuilder};
pub use conv_norm::{ConvNorm, conv_norm};
pub use dropout::Dropout;
#[doc(hidden)]
pub use features::Features;
pub use init::Init;
pub use layer_norm::{LayerNorm, LayerNormBuilder};
pub use linear::{Linear, LinearBuilder};
pub use norm::{BatchNorm2d, BatchNorm2dBuilder};
pub use pair::Pair;
pub use pool::{AdaptiveAvgPool2d, AdaptiveMaxPool2d, AvgPool2d, MaxPool2d, global_average_pool};

//! Layers with PyTorch's arithmetic, initialisation and parameter names, on `[N, H, W, C]`.
//!
//! Each can be [traced](crate::graph), with `x.apply(&layer)`. Its own `forward` takes a tensor and
//! runs at once, beside Burn's layers, and panics on shapes that do not fit.
#![allow(
    clippy::new_ret_no_self,
    reason = "`Conv2d::new(..).init(device)` reads as the layer that it makes"
)]

mod any_module;
mod attention;
mod buffer;
mod conv;
mod conv_norm;
mod conv_transpose;
mod dropout;
mod embedding;
mod gaussian;
mod group_norm;
mod init;
mod layer_norm;
mod linear;
mod norm;
mod pair;
mod pool;
mod sequential;
mod upsample;

#[doc(hidden)]
pub use any_module::AnyModule;
pub use attention::{Attention, SelfAttention, Windows};
pub use buffer::Buffer;
pub use conv::{Conv2d, Conv2dBuilder};
pub use conv_norm::{ConvNorm, conv_norm};
pub use conv_transpose::{ConvTranspose2d, ConvTranspose2dBuilder};
pub use dropout::{DropPath, Dropout};
pub use embedding::{Embedding, EmbeddingBuilder};
pub use group_norm::{GroupNorm, GroupNormBuilder};
pub use init::Init;
pub use layer_norm::{LayerNorm, LayerNormBuilder};
pub use linear::{Linear, LinearBuilder, PackedWeight};
pub use norm::{BatchNorm2d, BatchNorm2dBuilder};
pub use pair::Pair;
pub use pool::{AdaptiveAvgPool2d, AdaptiveMaxPool2d, AvgPool2d, MaxPool2d, global_average_pool};
pub use sequential::Sequential;
pub use upsample::Upsample;

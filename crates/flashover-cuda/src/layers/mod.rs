//! Layers as methods of [`Builder`](crate::Builder), each with its backward pass.
//!
//! Images are `[N, H, W, C]`. Products give the builder's type, and most other layers keep their
//! input's. Kernels compute in `f32`, whatever they read and write.

mod attention;
mod conv;
mod elementwise;
mod layer_norm;
mod layout;
mod linear;
mod lookup;
mod norm;
mod pool;
mod rearrange;
mod reduce;

pub use attention::Windows;
pub use conv::Convolution;
pub use elementwise::{Activation, Affine};
pub use norm::{BatchNorm, Norm, Statistics};
pub use pool::Taps;

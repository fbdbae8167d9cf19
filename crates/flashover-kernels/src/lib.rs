//! Flashover's CPU kernels: threaded, vectorised, and written over plain slices.
//!
//! This crate is internal to Flashover, and any release may change it. Depend on `flashover`.
//!
//! Activations are contiguous `[N, H, W, C]`. Each kernel takes the [`Isa`] to run with and
//! spreads its work over the current rayon pool. Results depend on the instruction set and the
//! size of the pool, never on scheduling. A slice whose length does not fit its shape is a bug in
//! the caller, and panics.

// Only x86-64 runs the code for pairs of bf16.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code, unused_variables))]
#![allow(
    clippy::needless_range_loop,
    reason = "counted loops over equal lengths are what the compiler unrolls and vectorises"
)]

mod activation;
mod attention;
mod best_fit;
mod channels;
mod conv;
mod element;
mod gate;
mod gemm;
mod group_norm;
mod half;
mod isa;
mod layer_norm;
mod lookahead;
mod loss;
mod math;
mod memory;
mod norm;
pub mod optim;
mod peak;
mod pool;
mod rearrange;
mod resize;
mod simd;
mod sink;
mod strassen;
mod tally;
mod tasks;
#[cfg(test)]
mod testing;

pub use ::half::bf16;
pub use activation::Activation;
pub use attention::{Attention, AttentionGrads, AttentionInput};
pub use best_fit::BestFit;
pub use channels::{add_rows, channel_sums, normalize_pixels};
pub use conv::{Conv, Input, Prepared};
pub use element::{Element, Values, cast};
pub use gate::Gate;
pub use group_norm::GroupNorm;
pub use half::Half;
pub use isa::{Isa, UnknownIsa};
pub use layer_norm::LayerNorm;
pub use loss::{Targets, cross_entropy};
pub use norm::{Expansion, ExpansionGrads, JointBatch, MomentGrad, Moments, Norm, NormGrads};
pub use peak::peak_flops;
pub use pool::{Pool, Sliding};
pub use rearrange::{Channels, concatenate, insert_channels, shuffle_channels};
pub use resize::{Filter, Resize};
pub use sink::Epilogue;

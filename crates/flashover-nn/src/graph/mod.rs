//! Models as ordinary code that runs as one graph.
//!
//! A [`Forward`] pass on [`Value`]s computes nothing: it records a graph. [`run`] then fuses
//! neighbouring operations, plans the backward pass and the memory, and gives a tensor. To Burn's
//! autodiff the whole model is one operation. The built-in models are written in this way.
//!
//! ```
//! use burn::prelude::*;
//! use flashover_nn::graph::{self, Forward, Value};
//! use flashover_nn::layers::{BatchNorm2d, Conv2d};
//!
//! #[derive(Module, Debug)]
//! struct Residual {
//!     conv: Conv2d,
//!     norm: BatchNorm2d,
//! }
//!
//! impl Forward for Residual {
//!     fn forward(&self, x: Value) -> Value {
//!         (x.apply(&self.conv).apply(&self.norm) + x).relu()
//!     }
//! }
//!
//! let device = Device::flex();
//! let conv = Conv2d::new(8, 8).kernel(3).padding(1).init(&device);
//! let block = Residual { conv, norm: BatchNorm2d::new(8).init(&device) };
//! let output: Tensor<4> = graph::run(&block, Tensor::<4>::ones([2, 5, 5, 8], &device))?;
//! # assert_eq!(output.dims(), [2, 5, 5, 8]);
//! # Ok::<(), flashover_nn::Error>(())
//! ```
//!
//! Every call traces anew, so a `forward` may branch on shapes and on its module's fields. It
//! cannot read values. For several inputs or outputs, see [`Value::lift`] and [`evaluate`].

mod autodiff;
mod cost;
pub(crate) mod cpu;
pub(crate) mod cuda;
pub(crate) mod derived;
mod evaluate;
mod gpu;
mod ir;
mod onnx;
pub(crate) mod op;
mod passes;
mod runtime;
mod shapes;
mod trace;
mod value;

use burn::tensor::Tensor;
use burn::tensor::kind::Basic;

use crate::Result;
pub use evaluate::{Evaluated, evaluate};
pub use flashover_kernels::Filter;
pub use onnx::Onnx;
pub use value::Value;

/// A module whose forward pass can be traced. Call it with [`Value::apply`] or [`run`].
pub trait Forward {
    /// Records the pass.
    fn forward(&self, x: Value) -> Value;
}

/// `None` is the identity.
impl<T: Forward> Forward for Option<T> {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        match self {
            Some(module) => x.apply(module),
            None => x,
        }
    }
}

/// One after the other.
impl<T: Forward> Forward for Vec<T> {
    #[track_caller]
    fn forward(&self, mut x: Value) -> Value {
        for module in self {
            x = x.apply(module);
        }
        x
    }
}

/// Traces `model` on `input`, which holds floats or an embedding's indices, and runs the graph.
///
/// If the model cannot be traced, the error names the cause and the line.
#[track_caller]
pub fn run<const I: usize, const O: usize, K: Basic>(
    model: &impl Forward,
    input: Tensor<I, K>,
) -> Result<Tensor<O>> {
    Value::input(input).apply(model).evaluate()
}

/// An eager operation is a graph of its own. As with Burn's operations, a shape mismatch panics.
#[track_caller]
pub(crate) fn eager<const D: usize>(output: Value) -> Tensor<D> {
    match output.evaluate() {
        Ok(tensor) => tensor,
        Err(error) => panic!("{error}"),
    }
}

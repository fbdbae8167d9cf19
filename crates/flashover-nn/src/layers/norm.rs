//! The batch-norm layer.

use burn::module::{Flag, Module, Param};
use burn::tensor::{Device, Int, Tensor};
use flashover_kernels::{Activation, Norm};

use super::buffer::Buffer;
use crate::graph::derived::Derived;
use crate::graph::op::{BatchNorm, Op, State, Statistics};
use crate::graph::{Forward, Value, eager};

/// Batch norm over `[N, H, W, C]`.
///
/// It uses the batch's statistics, and updates its running ones, unless the module is frozen or
/// [`valid`](Module::valid). A batch with one value a channel has no variance, so there too it uses
/// the running statistics, where PyTorch raises an error.
#[derive(Module, Debug)]
pub struct BatchNorm2d {
    weight: Param<Tensor<1>>,
    bias: Param<Tensor<1>>,
    running_mean: Buffer<Tensor<1>>,
    running_var: Buffer<Tensor<1>>,
    num_batches_tracked: Buffer<Tensor<1, Int>>,
    training: Param<Flag>,
    momentum: f64,
    epsilon: f64,
    #[module(skip)]
    fixed: Derived<Norm>,
}

/// The options of a [`BatchNorm2d`], with PyTorch's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct BatchNorm2dBuilder {
    channels: usize,
    momentum: f64,
    epsilon: f64,
}

impl BatchNorm2d {
    /// Starts a norm over this many channels.
    pub fn new(channels: usize) -> BatchNorm2dBuilder {
        BatchNorm2dBuilder {
            channels,
            momentum: 0.1,
            epsilon: 1e-5,
        }
    }

    /// Applies the layer. After a convolution, [`conv_norm`](super::conv_norm) is faster.
    #[track_caller]
    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.forward_activated(input, Activation::Identity)
    }

    /// Applies the layer and `activation` in one pass.
    #[track_caller]
    pub fn forward_activated(&self, input: Tensor<4>, activation: Activation) -> Tensor<4> {
        eager(Value::input(input).apply(self).activate(activation))
    }
}

impl Forward for BatchNorm2d {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        let norm = BatchNorm {
            statistics: State::new(Statistics {
                mean: self.running_mean.share(),
                variance: self.running_var.share(),
                batches: self.num_batches_tracked.share(),
                momentum: self.momentum,
                epsilon: self.epsilon,
                fixed: self.fixed.share(),
            }),
            uses_batch: self.training.is_enabled() && x.shape().num_elements() > 0,
            activation: Activation::Identity,
        };
        let (weight, bias) = (x.parameter(&self.weight), x.parameter(&self.bias));
        x.record(Op::BatchNorm(norm), &[Some(&weight), Some(&bias)])
    }
}

impl BatchNorm2dBuilder {
    /// The share of each batch in the running statistics.
    pub fn momentum(mut self, momentum: f64) -> Self {
        self.momentum = momentum;
        self
    }

    /// What is added to the variance.
    pub fn eps(mut self, eps: f64) -> Self {
        self.epsilon = eps;
        self
    }

    /// Makes the layer.
    pub fn init(&self, device: &Device) -> BatchNorm2d {
        let filled = |value: f32| Tensor::full([self.channels], value, device);
        let count = Tensor::zeros([1], device);
        BatchNorm2d {
            weight: Param::from_tensor(filled(1.0)),
            bias: Param::from_tensor(filled(0.0)),
            running_mean: Buffer::new(filled(0.0).without_autodiff()),
            running_var: Buffer::new(filled(1.0).without_autodiff()),
            num_batches_tracked: Buffer::new(count.without_autodiff()),
            training: Param::from_bool(true),
            momentum: self.momentum,
            epsilon: self.epsilon,
            fixed: Derived::default(),
        }
    }
}

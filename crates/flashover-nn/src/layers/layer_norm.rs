//! The layer-norm layer.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};

use crate::graph::op::Op;
use crate::graph::{Forward, Value, eager};

/// Layer norm over the last axis.
#[derive(Module, Debug)]
pub struct LayerNorm {
    weight: Param<Tensor<1>>,
    bias: Param<Tensor<1>>,
    epsilon: f64,
}

/// The options of a [`LayerNorm`], with PyTorch's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct LayerNormBuilder {
    channels: usize,
    epsilon: f64,
}

impl LayerNorm {
    /// Starts a norm over this many channels.
    pub fn new(channels: usize) -> LayerNormBuilder {
        LayerNormBuilder {
            channels,
            epsilon: 1e-5,
        }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward<const D: usize>(&self, input: Tensor<D>) -> Tensor<D> {
        eager(Value::input(input).apply(self))
    }
}

impl Forward for LayerNorm {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        let (weight, bias) = (x.parameter(&self.weight), x.parameter(&self.bias));
        let epsilon = self.epsilon as f32;
        x.record(Op::LayerNorm { epsilon }, &[Some(&weight), Some(&bias)])
    }
}

impl LayerNormBuilder {
    /// What is added to the variance.
    pub fn eps(mut self, eps: f64) -> Self {
        self.epsilon = eps;
        self
    }

    /// Makes the layer.
    pub fn init(&self, device: &Device) -> LayerNorm {
        LayerNorm {
            weight: Param::from_tensor(Tensor::ones([self.channels], device)),
            bias: Param::from_tensor(Tensor::zeros([self.channels], device)),
            epsilon: self.epsilon,
        }
    }
}

//! The group-norm layer.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};

use crate::graph::op::Op;
use crate::graph::{Forward, Value, eager};

/// Group norm over `[N, H, W, C]`: each image and group of channels has statistics of its own.
#[derive(Module, Debug)]
pub struct GroupNorm {
    weight: Param<Tensor<1>>,
    bias: Param<Tensor<1>>,
    groups: usize,
    epsilon: f64,
}

/// The options of a [`GroupNorm`], with PyTorch's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupNormBuilder {
    groups: usize,
    channels: usize,
    epsilon: f64,
}

impl GroupNorm {
    /// Starts a norm over so many `groups` of `channels`.
    ///
    /// # Panics
    /// If the groups do not divide the channels.
    pub fn new(groups: usize, channels: usize) -> GroupNormBuilder {
        assert!(
            channels > 0 && channels.is_multiple_of(groups),
            "a group norm cannot have {channels} channels in {groups} groups"
        );
        GroupNormBuilder {
            groups,
            channels,
            epsilon: 1e-5,
        }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        eager(Value::input(input).apply(self))
    }
}

impl Forward for GroupNorm {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        let (weight, bias) = (x.parameter(&self.weight), x.parameter(&self.bias));
        let (groups, epsilon) = (self.groups, self.epsilon as f32);
        let op = Op::GroupNorm { groups, epsilon };
        x.record(op, &[Some(&weight), Some(&bias)])
    }
}

impl GroupNormBuilder {
    /// What is added to the variance.
    pub fn eps(mut self, eps: f64) -> Self {
        self.epsilon = eps;
        self
    }

    /// Makes the layer.
    pub fn init(&self, device: &Device) -> GroupNorm {
        GroupNorm {
            weight: Param::from_tensor(Tensor::ones([self.channels], device)),
            bias: Param::from_tensor(Tensor::zeros([self.channels], device)),
            groups: self.groups,
            epsilon: self.epsilon,
        }
    }
}

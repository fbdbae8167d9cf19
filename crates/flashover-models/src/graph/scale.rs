//! Layers that weigh a branch on its way into a residual sum.

use burn::module::{Flag, Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_nn::random;

/// Stochastic depth: while training, drops a residual branch for whole images.
#[derive(Module, Debug)]
pub(crate) struct DropPath {
    probability: f32,
    training: Param<Flag>,
}

impl DropPath {
    pub(crate) fn new(probability: f32) -> Self {
        Self {
            probability,
            training: Param::from_bool(true),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.training.is_enabled() || self.probability == 0.0
    }

    /// `[images, 1]`
    pub(super) fn factors(&self, images: usize, device: &Device) -> Option<Tensor<2>> {
        let kept = || random::uniform([images, 1], device).greater_equal_elem(self.probability);
        (!self.is_idle()).then(|| kept().float() / (1.0 - self.probability))
    }
}

/// A learned factor for each channel.
#[derive(Module, Debug)]
pub(crate) struct LayerScale {
    layer_scale: Param<Tensor<3>>,
}

impl LayerScale {
    pub(crate) fn new(channels: usize, start: f32, device: &Device) -> Self {
        Self {
            layer_scale: Param::from_tensor(Tensor::full([channels, 1, 1], start, device)),
        }
    }

    /// `[1, channels]`
    pub(super) fn factors(&self) -> Tensor<2> {
        self.layer_scale.val().reshape([1, -1])
    }
}

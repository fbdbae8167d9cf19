//! Pieces that several families share.

use burn::tensor::{Device, Tensor};
use flashover_nn::layers::{
    AdaptiveAvgPool2d, BatchNorm2d, Conv2d, Conv2dBuilder, Init, LayerNorm, Linear,
};
use flashover_nn::ops::{Activation, to_channels_first};

use super::{Layer, Wiring, chain, function, group, list, numbered};

/// Makes layers with one family's initialisation and norm settings.
#[derive(Clone, Copy)]
pub(crate) struct Kit<'a> {
    pub device: &'a Device,
    pub classes: usize,
    pub image_size: usize,
    pub conv_init: Init,
    pub linear_init: Init,
    pub bias_init: Init,
    pub epsilon: f64,
    pub momentum: f64,
}

/// A convolution without a bias, padded to keep the size at stride 1.
#[derive(Clone, Copy)]
pub(crate) struct ConvUnit {
    pub channels: [usize; 2],
    pub kernel: usize,
    pub stride: usize,
    pub groups: usize,
}

impl ConvUnit {
    pub(crate) fn new(ins: usize, outs: usize, kernel: usize) -> Self {
        Self {
            channels: [ins, outs],
            kernel,
            stride: 1,
            groups: 1,
        }
    }

    pub(crate) fn depthwise(channels: usize, kernel: usize) -> Self {
        Self::new(channels, channels, kernel).groups(channels)
    }

    pub(crate) fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    pub(crate) fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub(crate) fn changes_shape(self) -> bool {
        self.stride > 1 || self.channels[0] != self.channels[1]
    }

    pub(crate) fn with_bias(self) -> Conv2dBuilder {
        let Self {
            channels: [ins, outs],
            kernel,
            stride,
            groups,
        } = self;
        Conv2d::new(ins, outs)
            .kernel(kernel)
            .stride(stride)
            .padding(kernel / 2)
            .groups(groups)
    }
}

impl From<ConvUnit> for Conv2dBuilder {
    fn from(unit: ConvUnit) -> Self {
        unit.with_bias().bias(false)
    }
}

impl<'a> Kit<'a> {
    /// With PyTorch's defaults.
    pub(crate) fn new(classes: usize, image_size: usize, device: &'a Device) -> Self {
        let [conv_init, linear_init, bias_init] = [Init::Default; 3];
        Self {
            device,
            classes,
            image_size,
            conv_init,
            linear_init,
            bias_init,
            epsilon: 1e-5,
            momentum: 0.1,
        }
    }

    pub(crate) fn init(self, conv_init: Init, linear_init: Init, bias_init: Init) -> Self {
        Self {
            conv_init,
            linear_init,
            bias_init,
            ..self
        }
    }

    pub(crate) fn norms(self, epsilon: f64, momentum: f64) -> Self {
        Self {
            epsilon,
            momentum,
            ..self
        }
    }

    pub(crate) fn conv(self, conv: impl Into<Conv2dBuilder>) -> Layer {
        let conv = conv
            .into()
            .weight_init(self.conv_init)
            .bias_init(self.bias_init);
        conv.init(self.device).into()
    }

    pub(crate) fn linear(self, ins: usize, outs: usize) -> Layer {
        let linear = Linear::new(ins, outs).weight_init(self.linear_init);
        linear.bias_init(self.bias_init).init(self.device).into()
    }

    pub(crate) fn linear_without_bias(self, ins: usize, outs: usize) -> Layer {
        let linear = Linear::new(ins, outs).weight_init(self.linear_init);
        linear.bias(false).init(self.device).into()
    }

    pub(crate) fn batch_norm(self, channels: usize) -> Layer {
        let norm = BatchNorm2d::new(channels)
            .eps(self.epsilon)
            .momentum(self.momentum);
        norm.init(self.device).into()
    }

    pub(crate) fn layer_norm(self, channels: usize) -> Layer {
        LayerNorm::new(channels)
            .eps(self.epsilon)
            .init(self.device)
            .into()
    }

    /// A convolution, its norm, and the activation if there is one.
    pub(crate) fn normed(self, unit: ConvUnit, activation: Activation) -> Vec<Layer> {
        let mut layers = vec![self.conv(unit), self.batch_norm(unit.channels[1])];
        layers.extend((activation != Activation::Identity).then(|| activation.into()));
        layers
    }

    /// The same as one layer, like torchvision's `Conv2dNormActivation`.
    pub(crate) fn unit(self, unit: ConvUnit, activation: Activation) -> Layer {
        numbered(self.normed(unit, activation))
    }

    pub(crate) fn squeeze_excite(
        self,
        [channels, squeezed]: [usize; 2],
        [activation, gate]: [Activation; 2],
    ) -> Layer {
        let factors = chain![
            _ = global_pool(),
            fc1 = self.conv(Conv2d::new(channels, squeezed)),
            _ = activation,
            fc2 = self.conv(Conv2d::new(squeezed, channels)),
            _ = gate,
        ];
        group(Wiring::Gate, vec![factors])
    }

    /// A transformer's feed-forward net. The gap is where torchvision has a dropout that is off.
    pub(crate) fn mlp(self, channels: usize) -> Layer {
        let (up, down) = (
            self.linear(channels, 4 * channels),
            self.linear(4 * channels, channels),
        );
        numbered(list![up, Activation::Gelu, chain![], down])
    }
}

pub(crate) fn global_pool() -> Layer {
    AdaptiveAvgPool2d::new(1).into()
}

/// All of an image as features, in PyTorch's order.
pub(crate) fn flatten() -> Layer {
    function(|x| to_channels_first(x).reshape([0, 1, 1, -1]))
}

/// Adds zeros below and to the right, up to a multiple of `side`.
pub(crate) fn pad_to(x: Tensor<4>, side: usize) -> Tensor<4> {
    let shape @ [images, height, width, channels] = x.dims();
    let padded = [
        images,
        height.next_multiple_of(side),
        width.next_multiple_of(side),
        channels,
    ];
    if padded == shape {
        return x;
    }
    Tensor::zeros(padded, &x.device()).slice_assign(shape.map(|len| 0..len), x)
}

/// The multiple of `unit` nearest to `channels`, or the next if that loses more than a tenth.
pub(crate) fn divisible(channels: f64, unit: usize) -> usize {
    let nearest = ((channels + unit as f64 / 2.0) as usize / unit * unit).max(unit);
    if (nearest as f64) < 0.9 * channels {
        nearest + unit
    } else {
        nearest
    }
}

/// Gives 0 first, and then one `steps`-th of `most` more at each call.
pub(crate) fn rising(most: f32, steps: usize) -> impl FnMut() -> f32 {
    let mut index = 0..;
    move || most * index.next().unwrap_or(steps) as f32 / steps as f32
}

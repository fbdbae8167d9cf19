//! Making layers with a family's settings.

use flashover_nn::random;

use super::prelude::*;

/// Makes layers with one family's initialisation and norm settings.
#[derive(Clone, Copy)]
pub(crate) struct Layers<'a> {
    pub spec: Spec<'a>,
    conv_init: Init,
    linear_init: Init,
    bias_init: Init,
    epsilon: f64,
    momentum: f64,
}

/// A convolution without a bias, padded to keep the size at stride 1.
#[derive(Clone, Copy)]
pub(crate) struct ConvShape {
    pub ins: usize,
    pub outs: usize,
    pub kernel: usize,
    pub stride: usize,
    groups: usize,
}

impl ConvShape {
    pub(crate) fn new(ins: usize, outs: usize, kernel: usize) -> Self {
        Self {
            ins,
            outs,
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
        self.stride > 1 || self.ins != self.outs
    }

    pub(crate) fn with_bias(self) -> Conv2dBuilder {
        let conv = Conv2d::new(self.ins, self.outs).groups(self.groups);
        conv.kernel(self.kernel)
            .stride(self.stride)
            .padding(self.kernel / 2)
    }
}

impl From<ConvShape> for Conv2dBuilder {
    fn from(shape: ConvShape) -> Self {
        shape.with_bias().bias(false)
    }
}

/// A convolution that makes one pixel of each square of this `side`.
pub(crate) fn patches(ins: usize, outs: usize, side: usize) -> Conv2dBuilder {
    Conv2d::new(ins, outs).kernel(side).stride(side)
}

impl<'a> Layers<'a> {
    /// With PyTorch's defaults.
    pub(crate) fn new(spec: Spec<'a>) -> Self {
        Self {
            spec,
            conv_init: Init::Default,
            linear_init: Init::Default,
            bias_init: Init::Default,
            epsilon: 1e-5,
            momentum: 0.1,
        }
    }

    pub(crate) fn init(self, conv_init: Init, linear_init: Init, bias_init: Init) -> Self {
        (Self { conv_init, ..self })
            .linear_init(linear_init)
            .bias_init(bias_init)
    }

    pub(crate) fn linear_init(self, linear_init: Init) -> Self {
        Self {
            linear_init,
            ..self
        }
    }

    pub(crate) fn bias_init(self, bias_init: Init) -> Self {
        Self { bias_init, ..self }
    }

    pub(crate) fn eps(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    pub(crate) fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    pub(crate) fn conv(self, conv: impl Into<Conv2dBuilder>) -> Conv2d {
        let conv = conv.into().weight_init(self.conv_init);
        conv.bias_init(self.bias_init).init(self.spec.device)
    }

    pub(crate) fn linear(self, ins: usize, outs: usize) -> Linear {
        let linear = Linear::new(ins, outs).weight_init(self.linear_init);
        linear.bias_init(self.bias_init).init(self.spec.device)
    }

    pub(crate) fn linear_without_bias(self, ins: usize, outs: usize) -> Linear {
        let linear = Linear::new(ins, outs).weight_init(self.linear_init);
        linear.bias(false).init(self.spec.device)
    }

    /// From so many `features` to the classes.
    pub(crate) fn head(self, features: usize) -> Linear {
        self.linear(features, self.spec.classes)
    }

    pub(crate) fn batch_norm(self, channels: usize) -> BatchNorm2d {
        let norm = BatchNorm2d::new(channels).eps(self.epsilon);
        norm.momentum(self.momentum).init(self.spec.device)
    }

    pub(crate) fn layer_norm(self, channels: usize) -> LayerNorm {
        LayerNorm::new(channels)
            .eps(self.epsilon)
            .init(self.spec.device)
    }

    pub(crate) fn filled<const D: usize>(self, shape: [usize; D], value: f32) -> Param<Tensor<D>> {
        Param::from_tensor(Tensor::full(shape, value, self.spec.device))
    }

    pub(crate) fn normal<const D: usize>(self, shape: [usize; D], std: f32) -> Param<Tensor<D>> {
        Param::from_tensor(random::normal(shape, self.spec.device) * std)
    }

    /// A convolution, its norm and an activation, like torchvision's `Conv2dNormActivation`.
    pub(crate) fn unit(self, conv: ConvShape, activation: Activation) -> Sequential {
        self.extend(Sequential::new(), conv, activation)
    }

    /// The same three as further members of `layers`.
    pub(crate) fn extend(
        self,
        layers: Sequential,
        conv: ConvShape,
        activation: Activation,
    ) -> Sequential {
        let layers = layers.with(self.conv(conv));
        layers
            .with(self.batch_norm(conv.outs))
            .activation(activation)
    }

    /// Likewise, with `names` for the convolution and the norm.
    pub(crate) fn add_unit(
        self,
        layers: Sequential,
        names: [&str; 2],
        conv: ConvShape,
        activation: Activation,
    ) -> Sequential {
        let layers = layers.with_named(names[0], self.conv(conv));
        (layers.with_named(names[1], self.batch_norm(conv.outs))).activation(activation)
    }

    pub(crate) fn squeeze_excite(
        self,
        [channels, squeezed]: [usize; 2],
        activations: [Activation; 2],
    ) -> SqueezeExcite {
        SqueezeExcite {
            fc1: self.conv(Conv2d::new(channels, squeezed)),
            fc2: self.conv(Conv2d::new(squeezed, channels)),
            activations,
        }
    }

    /// A transformer's feed-forward net. The gap is where torchvision has a dropout that is off.
    pub(crate) fn mlp(self, channels: usize) -> Sequential {
        let up = Sequential::new().with(self.linear(channels, 4 * channels));
        up.activation(Gelu)
            .skip()
            .with(self.linear(4 * channels, channels))
    }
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

/// Each call gives the next block's stochastic depth. It rises from 0 to `most` in so many `steps`.
pub(crate) fn drop_path_rates(most: f32, steps: usize) -> impl FnMut() -> f32 {
    let mut index = 0..;
    move || most * index.next().unwrap_or(steps) as f32 / steps.max(1) as f32
}

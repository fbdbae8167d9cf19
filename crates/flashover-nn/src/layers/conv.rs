//! The convolution layer.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_kernels::{Conv, Prepared};

use super::init::Fans;
use super::{Init, Pair};
use crate::graph::derived::Derived;
use crate::graph::op::{Convolution, Op, Output, State, Window};
use crate::graph::{Forward, Value, eager};

/// A convolution over `[N, H, W, C]`.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use flashover_nn::layers::Conv2d;
///
/// let device = Device::flex();
/// let conv = Conv2d::new(3, 16).kernel(3).stride(2).padding(1).init(&device);
/// assert_eq!(conv.forward(Tensor::ones([1, 8, 8, 3], &device)).dims(), [1, 4, 4, 16]);
/// ```
#[derive(Module, Debug)]
pub struct Conv2d {
    /// `[height, width, in / groups, out]` in memory, and PyTorch's order in a state dict.
    weight: Param<Tensor<4>>,
    bias: Option<Param<Tensor<1>>>,
    #[module(skip)]
    window: Window,
    #[module(skip)]
    prepared: Derived<Prepared>,
}

/// The options of a [`Conv2d`], with PyTorch's defaults and a 1×1 kernel.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conv2dBuilder {
    geometry: Conv,
    bias: bool,
    weight_init: Init,
    bias_init: Init,
}

impl Conv2d {
    /// Starts a convolution between these numbers of channels.
    pub fn new(in_channels: usize, out_channels: usize) -> Conv2dBuilder {
        Conv2dBuilder {
            geometry: Conv::new([0, 0, 0, in_channels], out_channels, 1),
            bias: true,
            weight_init: Init::default(),
            bias_init: Init::default(),
        }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        eager(Value::input(input).apply(self))
    }
}

impl Forward for Conv2d {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        let conv = Convolution {
            window: self.window,
            prepared: State::new(self.prepared.share()),
            input_norm: None,
            output: Output::Plain,
        };
        let weight = x.parameter(&self.weight);
        let bias = self.bias.as_ref().map(|bias| x.parameter(bias));
        x.record(Op::Conv(conv), &[Some(&weight), bias.as_ref()])
    }
}

impl Conv2dBuilder {
    /// The size of the kernel.
    pub fn kernel(mut self, size: impl Into<Pair>) -> Self {
        self.geometry.kernel = size.into().positive("kernel");
        self
    }

    /// Input pixels from one output to the next.
    pub fn stride(mut self, stride: impl Into<Pair>) -> Self {
        self.geometry.stride = stride.into().positive("stride");
        self
    }

    /// Zeros on both sides.
    pub fn padding(mut self, padding: impl Into<Pair>) -> Self {
        self.geometry.padding = padding.into().0;
        self
    }

    /// Input pixels from one tap to the next.
    pub fn dilation(mut self, dilation: impl Into<Pair>) -> Self {
        self.geometry.dilation = dilation.into().positive("dilation");
        self
    }

    /// Independent slices of the channels. It divides both numbers of channels.
    pub fn groups(mut self, groups: usize) -> Self {
        self.geometry.groups = groups;
        self
    }

    /// Whether the layer has a bias.
    pub fn bias(mut self, bias: bool) -> Self {
        self.bias = bias;
        self
    }

    /// How the weights are drawn.
    pub fn weight_init(mut self, init: Init) -> Self {
        self.weight_init = init;
        self
    }

    /// How the bias is drawn.
    pub fn bias_init(mut self, init: Init) -> Self {
        self.bias_init = init;
        self
    }

    /// Makes the layer.
    ///
    /// # Panics
    /// If a number of channels is 0, or the groups do not divide it.
    pub fn init(&self, device: &Device) -> Conv2d {
        let (weight, bias) = self.parameters(self.geometry.out_channels, device);
        Conv2d {
            weight,
            bias,
            window: self.window(),
            prepared: Derived::default(),
        }
    }

    pub(super) fn window(&self) -> Window {
        Window {
            stride: self.geometry.stride,
            padding: self.geometry.padding,
            dilation: self.geometry.dilation,
            groups: self.geometry.groups,
        }
    }

    /// The weight, and a bias of so many values if there is to be one.
    pub(super) fn parameters(
        &self,
        biases: usize,
        device: &Device,
    ) -> (Param<Tensor<4>>, Option<Param<Tensor<1>>>) {
        let groups = self.geometry.groups;
        for channels in [self.geometry.input[3], self.geometry.out_channels] {
            let fits = channels > 0 && channels.is_multiple_of(groups);
            assert!(
                fits,
                "a convolution cannot have {channels} channels in {groups} groups"
            );
        }
        let shape @ [height, width, ins, outs] = self.geometry.weight();
        let fans = Fans {
            fan_in: height * width * ins,
            fan_out: height * width * outs,
        };
        let weight = (self.weight_init.draw(shape, fans, device))
            .save_mapper(|weight| weight.permute([3, 2, 0, 1]))
            .load_mapper(|weight| super::init::rearranged(weight, [2, 3, 1, 0]));
        let bias = self
            .bias
            .then(|| self.bias_init.draw([biases], fans, device));
        (weight, bias)
    }
}

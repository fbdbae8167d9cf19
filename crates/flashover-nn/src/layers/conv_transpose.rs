//! The transposed convolution.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};

use super::{Conv2d, Conv2dBuilder, Init, Pair};
use crate::graph::op::{Op, Window};
use crate::graph::{Forward, Value, eager};

/// A transposed convolution over `[N, H, W, C]`, which makes images larger.
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use flashover_nn::layers::ConvTranspose2d;
///
/// let device = Device::flex();
/// let up = ConvTranspose2d::new(8, 4).kernel(2).stride(2).init(&device);
/// assert_eq!(up.forward(Tensor::ones([1, 5, 5, 8], &device)).dims(), [1, 10, 10, 4]);
/// ```
#[derive(Module, Debug)]
pub struct ConvTranspose2d {
    /// `[height, width, out / groups, in]` in memory, and PyTorch's order in a state dict.
    weight: Param<Tensor<4>>,
    bias: Option<Param<Tensor<1>>>,
    #[module(skip)]
    window: Window,
    output_padding: [usize; 2],
}

/// The options of a [`ConvTranspose2d`], with PyTorch's defaults and a 1×1 kernel.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvTranspose2dBuilder {
    /// The convolution that leads from its output to its input.
    reverse: Conv2dBuilder,
    out_channels: usize,
    output_padding: [usize; 2],
}

impl ConvTranspose2d {
    /// Starts a layer between these numbers of channels.
    pub fn new(in_channels: usize, out_channels: usize) -> ConvTranspose2dBuilder {
        ConvTranspose2dBuilder {
            reverse: Conv2d::new(out_channels, in_channels),
            out_channels,
            output_padding: [0; 2],
        }
    }

    /// Applies the layer.
    #[track_caller]
    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        eager(Value::input(input).apply(self))
    }
}

impl Forward for ConvTranspose2d {
    #[track_caller]
    fn forward(&self, x: Value) -> Value {
        let (window, input, kernel) = (self.window, x.dims::<4>(), self.weight.dims());
        let size = [0, 1].map(|axis| {
            let reach = window.dilation[axis] * (kernel[axis] - 1) + 1 + self.output_padding[axis];
            let steps = input[axis + 1].checked_sub(1);
            let whole = steps.map_or(0, |steps| steps * window.stride[axis] + reach);
            whole.saturating_sub(2 * window.padding[axis])
        });
        let weight = x.parameter(&self.weight);
        let output = x.record(Op::ConvTranspose { window, size }, &[Some(&weight)]);
        match &self.bias {
            Some(bias) => output + x.parameter(bias),
            None => output,
        }
    }
}

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.reverse = self.reverse.$name($name);
            self
        }
    )*};
}

impl ConvTranspose2dBuilder {
    options! {
        /// The size of the kernel.
        kernel: impl Into<Pair>;
        /// Output pixels from one input to the next.
        stride: impl Into<Pair>;
        /// Pixels that are cut from both sides of the output.
        padding: impl Into<Pair>;
        /// Output pixels from one tap to the next.
        dilation: impl Into<Pair>;
        /// Independent slices of the channels. It divides both numbers of channels.
        groups: usize;
        /// Whether the layer has a bias.
        bias: bool;
        /// How the weights are drawn.
        weight_init: Init;
        /// How the bias is drawn.
        bias_init: Init;
    }

    /// Further pixels below and to the right of the output, fewer than the stride.
    pub fn output_padding(mut self, padding: impl Into<Pair>) -> Self {
        self.output_padding = padding.into().0;
        self
    }

    /// Makes the layer.
    ///
    /// # Panics
    /// If a number of channels is 0, the groups do not divide it, or the output padding is too large.
    pub fn init(&self, device: &Device) -> ConvTranspose2d {
        let (window, output_padding) = (self.reverse.window(), self.output_padding);
        assert!(
            (0..2).all(|axis| output_padding[axis] < window.stride[axis]),
            "an output padding of {output_padding:?} is not below the stride, {:?}",
            window.stride
        );
        let (weight, bias) = self.reverse.parameters(self.out_channels, device);
        ConvTranspose2d {
            weight,
            bias,
            window,
            output_padding,
        }
    }
}

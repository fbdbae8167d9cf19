//! The convolution layer.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use flashover_kernels::{Conv, Prepared};

use super::init::Fans;
use super::{AvgPool2d, Init, Pair};
use crate::ops::Pending;
use crate::ops::conv::Convolution;
use crate::ops::derived::Derived;
use crate::summary;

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
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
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
    pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        self.forward_pending(input.into())
    }

    /// [`forward`](Self::forward), which takes on what is left to do of a norm.
    #[doc(hidden)]
    pub fn forward_pending(&self, input: Pending) -> Tensor<4> {
        self.on(input).run()
    }

    /// Applies the layer and then `pool`. A 1×1 convolution gives the same for less after the pool.
    #[doc(hidden)]
    pub fn forward_pooled(&self, input: Pending, pool: &AvgPool2d) -> Tensor<4> {
        let mut convolution = self.on(input);
        let Conv {
            kernel,
            stride,
            padding,
            ..
        } = convolution.geometry;
        if [kernel, stride, padding] != [[1; 2], [1; 2], [0; 2]] || pool.has_padding() {
            return pool.forward(convolution.run());
        }
        convolution.input = pool.forward(convolution.input.into_stored()).into();
        convolution.geometry.input = convolution.input.shape;
        convolution.run()
    }

    pub(super) fn on(&self, input: Pending) -> Convolution {
        let (weight, shape) = (self.weight.val(), input.shape);
        let [height, width, ins, outs] = weight.dims();
        let geometry = Conv {
            kernel: [height, width],
            stride: self.stride,
            padding: self.padding,
            dilation: self.dilation,
            groups: self.groups,
            ..Conv::new(shape, outs, 1)
        };
        let (channels, output) = (ins * self.groups, geometry.output());
        assert!(
            shape[3] == channels && !output[1..3].contains(&0),
            "a {height}×{width} convolution of {channels} channels cannot take {shape:?} as [N, H, W, C]"
        );
        summary::observe(self.weight.id, &output, geometry.macs() as u64);
        let bias = self.bias.as_ref().map(Param::val);
        Convolution {
            id: self.weight.id,
            geometry,
            // A function takes four tensors at most.
            input: if bias.is_some() {
                input.written()
            } else {
                input
            },
            weight,
            bias,
            prepared: self.prepared.share(),
            measured: None,
        }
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
        let Conv {
            input,
            out_channels,
            stride,
            padding,
            dilation,
            groups,
            ..
        } = self.geometry;
        for channels in [input[3], out_channels] {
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
        let weight = self.weight_init.draw(shape, fans, device);
        Conv2d {
            weight: weight
                .save_mapper(|weight| weight.permute([3, 2, 0, 1]))
                .load_mapper(|weight| super::init::rearranged(weight, [2, 3, 1, 0])),
            bias: self.bias.then(|| self.bias_init.draw([outs], fans, device)),
            stride,
            padding,
            dilation,
            groups,
            prepared: Derived::default(),
        }
    }
}

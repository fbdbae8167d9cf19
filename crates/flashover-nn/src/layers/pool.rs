//! Pooling layers.

use burn::module::Module;
use burn::tensor::Tensor;
use flashover_kernels::Sliding;

use super::Pair;
use crate::graph::op::{PoolWindows, Reduction};
use crate::graph::{Forward, Value, eager};

/// The largest value of each window that slides over `[N, H, W, C]`.
#[derive(Module, Debug)]
#[must_use]
pub struct MaxPool2d {
    #[module(skip)]
    axes: [Sliding; 2],
}

/// The average of each window that slides over `[N, H, W, C]`.
#[derive(Module, Debug)]
#[must_use]
pub struct AvgPool2d {
    #[module(skip)]
    axes: [Sliding; 2],
}

macro_rules! sliding_pool {
    ($layer:ident, $reduction:ident) => {
        impl $layer {
            /// Windows of this size that do not overlap.
            pub fn new(kernel: impl Into<Pair>) -> Self {
                let axes = kernel.into().positive("kernel").map(|kernel| Sliding {
                    kernel,
                    stride: kernel,
                    padding: 0,
                    dilation: 1,
                    ceil_mode: false,
                    count_padding: true,
                });
                Self { axes }
            }

            /// Input pixels from one window to the next.
            pub fn stride(mut self, stride: impl Into<Pair>) -> Self {
                [self.axes[0].stride, self.axes[1].stride] = stride.into().positive("stride");
                self
            }

            /// Padding on both sides, at most half the kernel.
            pub fn padding(mut self, padding: impl Into<Pair>) -> Self {
                for (axis, padding) in self.axes.iter_mut().zip(padding.into().0) {
                    let kernel = axis.kernel;
                    assert!(
                        padding <= kernel / 2,
                        "a pool of {kernel} cannot pad by {padding}"
                    );
                    axis.padding = padding;
                }
                self
            }

            /// Whether to keep a last window that hangs over the edge.
            pub fn ceil_mode(mut self, ceil_mode: bool) -> Self {
                [self.axes[0].ceil_mode, self.axes[1].ceil_mode] = [ceil_mode; 2];
                self
            }

            /// Applies the layer.
            #[track_caller]
            pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
                eager(Value::input(input).apply(self))
            }
        }

        impl Forward for $layer {
            #[track_caller]
            fn forward(&self, x: Value) -> Value {
                x.pool(PoolWindows::Sliding(self.axes), Reduction::$reduction)
            }
        }
    };
}

sliding_pool!(MaxPool2d, Max);
sliding_pool!(AvgPool2d, Average);

impl MaxPool2d {
    /// Input pixels from one tap to the next.
    pub fn dilation(mut self, dilation: impl Into<Pair>) -> Self {
        [self.axes[0].dilation, self.axes[1].dilation] = dilation.into().positive("dilation");
        self
    }
}

impl AvgPool2d {
    /// Whether padding counts towards the divisor, as it does by default.
    pub fn count_include_pad(mut self, count: bool) -> Self {
        [self.axes[0].count_padding, self.axes[1].count_padding] = [count; 2];
        self
    }
}

macro_rules! adaptive_pool {
    ($(#[$doc:meta])* $layer:ident, $reduction:ident) => {
        $(#[$doc])*
        #[derive(Module, Debug)]
        pub struct $layer {
            size: [usize; 2],
        }

        impl $layer {
            /// A pool whose output has this size.
            pub fn new(size: impl Into<Pair>) -> Self {
                let size = size.into().positive("size");
                Self { size }
            }

            /// Applies the layer.
            #[track_caller]
            pub fn forward(&self, input: Tensor<4>) -> Tensor<4> {
                eager(Value::input(input).apply(self))
            }
        }

        impl Forward for $layer {
            #[track_caller]
            fn forward(&self, x: Value) -> Value {
                x.pool(PoolWindows::Adaptive(self.size), Reduction::$reduction)
            }
        }
    };
}

adaptive_pool! {
    /// The largest values of windows that bring `[N, H, W, C]` to a fixed height and width.
    AdaptiveMaxPool2d, Max
}
adaptive_pool! {
    /// The averages of windows that bring `[N, H, W, C]` to a fixed height and width.
    AdaptiveAvgPool2d, Average
}

/// The average of each channel of each image: `[N, H, W, C]` to `[N, C]`.
#[track_caller]
pub fn global_average_pool(input: Tensor<4>) -> Tensor<2> {
    eager(Value::input(input).global_average_pool())
}

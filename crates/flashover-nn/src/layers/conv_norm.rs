//! A convolution, its norm, a residual and an activation, in as few passes as there can be.

use burn::tensor::Tensor;

use super::{BatchNorm2d, Conv2d};
use crate::graph::{Value, eager, evaluate};
use crate::ops::Activation;

/// Starts `norm(conv(input))`. A [traced](crate::graph) model needs no such call, and is faster.
///
/// While training, the convolution measures the statistics, and the norm, the residual and the
/// activation are one pass. Where no gradient is needed and the norm's statistics are fixed, they
/// are all folded into the convolution.
///
/// ```
/// # use burn::tensor::{Device, Tensor};
/// # use flashover_nn::layers::{BatchNorm2d, Conv2d, conv_norm};
/// # use flashover_nn::ops::Activation::Relu;
/// # let device = Device::flex();
/// # let [conv1, conv2] = [(); 2].map(|()| Conv2d::new(4, 4).init(&device));
/// # let [bn1, bn2] = [(); 2].map(|()| BatchNorm2d::new(4).init(&device));
/// # let x = Tensor::ones([2, 3, 3, 4], &device);
/// let (x, shortcut) = conv_norm(x, &conv1, &bn1).activate_with_shortcut(Relu);
/// let x = conv_norm(x, &conv2, &bn2).plus(shortcut).activate(Relu);
/// # assert_eq!(x.dims(), [2, 3, 3, 4]);
/// ```
#[track_caller]
pub fn conv_norm<'a>(input: Tensor<4>, conv: &Conv2d, norm: &'a BatchNorm2d) -> ConvNorm<'a> {
    let input = Value::input(input);
    ConvNorm {
        convolved: input.apply(conv),
        input,
        norm,
        residual: None,
    }
}

/// What [`conv_norm`] starts. Nothing is computed until an activation is chosen.
#[must_use]
pub struct ConvNorm<'a> {
    input: Value,
    convolved: Value,
    norm: &'a BatchNorm2d,
    residual: Option<Value>,
}

impl ConvNorm<'_> {
    /// Adds `residual` after the norm.
    #[track_caller]
    pub fn plus(mut self, residual: Tensor<4>) -> Self {
        let residual = self.input.lift(residual);
        self.residual = Some(match self.residual {
            Some(earlier) => earlier + residual,
            None => residual,
        });
        self
    }

    /// The result, after `activation`.
    #[track_caller]
    pub fn activate(self, activation: Activation) -> Tensor<4> {
        eager(self.output(activation))
    }

    /// [`activate`](Self::activate), and the input again for the shortcut of a residual block.
    ///
    /// That is faster than a clone of the input, because the gradients of the two paths are added
    /// inside the convolution.
    #[track_caller]
    pub fn activate_with_shortcut(self, activation: Activation) -> (Tensor<4>, Tensor<4>) {
        let (output, input) = (self.output(activation), &self.input);
        match evaluate([&output, input]).and_then(|it| Ok((it.get(&output)?, it.get(input)?))) {
            Ok(both) => both,
            Err(error) => panic!("{error}"),
        }
    }

    #[track_caller]
    fn output(&self, activation: Activation) -> Value {
        let normed = self.convolved.apply(self.norm);
        match &self.residual {
            Some(residual) => (normed + residual).activate(activation),
            None => normed.activate(activation),
        }
    }
}
